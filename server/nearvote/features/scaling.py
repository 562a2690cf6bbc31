"""Scaling, learned as a factor for each value. The rows themselves are never changed."""

from collections.abc import Callable, Iterator

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array
from nearvote_kernels.space import CACHED_VALUES, LARGEST_VALUE

SCALES = ("auto", "standard", "minmax", "robust", "none")


def check_scale(scale: str) -> None:
    if scale not in SCALES:
        raise InvalidInputError(f"unknown scale {scale!r}; choose one of {', '.join(SCALES)}")


def learn_scaling(values: Array, scale: str, is_plain: Array) -> tuple[Array, Array]:
    """(factors, origin) of finite values; minmax also skips NaN. Only cosine depends on the origin."""
    check_scale(scale)
    scaled = is_plain if scale == "auto" else np.full(len(is_plain), scale != "none")
    factors, origin = np.ones(len(scaled)), np.zeros(len(scaled))
    if not scaled.any():
        return factors, origin

    def blocks() -> Iterator[Array]:
        """Transposed, so that the reductions run over long vectors however narrow the table is."""
        step = max(64, CACHED_VALUES // len(scaled))
        for start in range(0, len(values), step):
            yield np.array(values[start : start + step].T, np.float64, order="C")

    low, high = np.full(len(scaled), np.inf), np.full(len(scaled), -np.inf)
    for block in blocks():
        low, high = (
            np.fmin(low, np.fmin.reduce(block, axis=1)),
            np.fmax(high, np.fmax.reduce(block, axis=1)),
        )
    centre, spread = (
        (low, high - low) if scale == "minmax" else _moments(blocks, low, high, len(values))
    )
    if scale == "robust":
        quartiles = [
            np.quantile(column.astype(np.float64), [0.25, 0.5, 0.75]) for column in values.T
        ]
        lower, centre, upper = np.transpose(quartiles)
        spread = np.where(upper > lower, upper - lower, spread)
    varies = scaled & (high > low)
    factors[varies] = 1 / spread[varies].clip(2 / LARGEST_VALUE, LARGEST_VALUE / 2)
    origin[scaled] = centre[scaled]
    return factors, origin


def _moments(
    blocks: Callable[[], Iterator[Array]], low: Array, high: Array, n_rows: int
) -> tuple[Array, Array]:
    """Mean and standard deviation. Dividing by a power of two is exact, and keeps the squares in range."""
    size = np.ldexp(1.0, np.frexp(high - low)[1])
    mean = low + sum((block - low[:, None]).sum(axis=1) for block in blocks()) / n_rows
    squares = sum(
        np.square((block - mean[:, None]) / size[:, None]).sum(axis=1) for block in blocks()
    )
    return mean, np.sqrt(squares / n_rows) * size
