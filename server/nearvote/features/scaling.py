"""Scaling, learned as a factor for each value. The rows themselves are never changed."""

from collections.abc import Iterator

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array
from nearvote_kernels.space import CACHED_VALUES, LARGEST_VALUE

SCALES = ("auto", "standard", "minmax", "robust", "none")


def check_scale(scale: str) -> None:
    """Raise an error unless `scale` is one of `SCALES`."""
    if scale not in SCALES:
        raise InvalidInputError(f"unknown scale {scale!r}; choose one of {', '.join(SCALES)}")


def learn_scaling(values: Array, scale: str, is_plain: Array) -> tuple[Array, Array]:
    """Return the factors and the origin, each (n_values,), that scale `values` (n_rows, n_values).

    The values must be finite, though "minmax" skips NaN. "auto" standardises only the columns for
    which `is_plain` is true, and leaves vectors alone. Only cosine depends on the origin.
    """
    check_scale(scale)
    n_values = len(is_plain)
    is_scaled = is_plain if scale == "auto" else np.full(n_values, scale != "none")
    factors = np.ones(n_values)
    origin = np.zeros(n_values)
    if not is_scaled.any():
        return factors, origin

    low, high = _extremes(values)
    if scale == "minmax":
        centre = low
        spread = high - low
    else:
        centre, spread = _mean_and_deviation(values, low, high)
    if scale == "robust":
        lower, centre, upper = _quartiles(values)
        # A column that is mostly one value keeps its standard deviation.
        spread = np.where(upper > lower, upper - lower, spread)
    varies = is_scaled & (high > low)
    factors[varies] = 1 / spread[varies].clip(2 / LARGEST_VALUE, LARGEST_VALUE / 2)
    origin[is_scaled] = centre[is_scaled]
    return factors, origin


def _transposed_blocks(values: Array) -> Iterator[Array]:
    """Yield float64 blocks (n_values, n_block_rows), whose reductions run over long vectors."""
    step = max(64, CACHED_VALUES // values.shape[1])
    for start in range(0, len(values), step):
        yield np.array(values[start : start + step].T, np.float64, order="C")


def _extremes(values: Array) -> tuple[Array, Array]:
    """Return each column's least and greatest value, skipping NaN."""
    low = np.full(values.shape[1], np.inf)
    high = np.full(values.shape[1], -np.inf)
    for block in _transposed_blocks(values):
        low = np.fmin(low, np.fmin.reduce(block, axis=1))
        high = np.fmax(high, np.fmax.reduce(block, axis=1))
    return low, high


def _mean_and_deviation(values: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, given its extremes."""
    n_rows = len(values)
    total = sum((block - low[:, None]).sum(axis=1) for block in _transposed_blocks(values))
    mean = low + total / n_rows
    # Dividing by a power of two is exact, and keeps the squares in range.
    _, exponents = np.frexp(high - low)
    unit = np.ldexp(1.0, exponents)
    squares = sum(
        np.square((block - mean[:, None]) / unit[:, None]).sum(axis=1)
        for block in _transposed_blocks(values)
    )
    return mean, np.sqrt(squares / n_rows) * unit


def _quartiles(values: Array) -> Array:
    """Return the three quartiles (3, n_values) of each column."""
    levels = [0.25, 0.5, 0.75]
    return np.transpose([np.quantile(column.astype(np.float64), levels) for column in values.T])
