"""The settings that a model stores and a query may override, and the choice of task."""

import math
from dataclasses import dataclass

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array
from nearvote_kernels import MAX_K

_CHOICES = {
    "weights": ("uniform", "distance", "gaussian"),
    "ties": ("first", "nearest", "summed"),
    "aggregate": ("mean", "median"),
}
TASKS = ("classify", "regress")
WEIGHT_RANGE = 1e-30, 1e30
"""Of a row or a class. Within it, no vote overflows."""


@dataclass(frozen=True)
class Settings:
    k: int = 5
    weights: str = "uniform"
    bandwidth: float = 0.0
    """0 stands for each query's k-th distance."""
    ties: str = "first"
    aggregate: str = "mean"
    class_weights: str | dict[str, float] = "none"
    """Or "balanced", or by the spelling of the label."""

    def __post_init__(self) -> None:
        if not 1 <= self.k <= MAX_K:
            raise InvalidInputError(f"k must be from 1 to {MAX_K:,}, not {self.k}")
        if not 0 <= self.bandwidth < math.inf:
            raise InvalidInputError(
                f"the bandwidth must be a positive number, not {self.bandwidth}"
            )
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InvalidInputError(
                    f"unknown {name} {value!r}; choose one of {', '.join(choices)}"
                )
        for label, weight in (
            self.class_weights.items() if isinstance(self.class_weights, dict) else ()
        ):
            if not WEIGHT_RANGE[0] <= weight <= WEIGHT_RANGE[1]:
                raise InvalidInputError(
                    f"the weight of the class {label!r} must be above 0, not {weight}"
                )


def infer_task(name: str, values: Array) -> str:
    if values.dtype.kind not in "if":
        return "classify"
    if values.dtype.kind == "f" and (values != np.floor(values)).any():
        return "regress"
    n_distinct = len(np.unique(values))
    if n_distinct <= 20 and len(values) >= 5 * n_distinct:
        return "classify"
    raise InvalidInputError(
        f"the target {name!r} has {n_distinct:,} distinct whole numbers in {len(values):,} rows, which could be"
        ' classes or amounts: set task to "classify" or "regress"'
    )
