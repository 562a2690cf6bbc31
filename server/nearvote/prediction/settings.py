"""The settings that a model stores and a query may override.

A setting is a field of `Settings` in service.proto, and a field of the class below. The client's
lists are generated from the first, and the command line's options are made from the second.
"""

# The command line reads this module for its help, which should not wait for NumPy and gRPC.
__lazy_modules__ = ["nearvote_client.errors", "nearvote_kernels"]

import math
from dataclasses import dataclass, field, fields
from typing import Any

from nearvote_client.errors import InvalidInputError
from nearvote_kernels import MAX_K

WEIGHT_RANGE = (1e-30, 1e30)
"""The bounds on the weight of a row or a class. Within them, no vote overflows."""


def _setting(default: Any, description: str, choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"description": description, "choices": choices})


@dataclass(frozen=True)
class Settings:
    k: int = _setting(5, "How many neighbours vote.")
    weights: str = _setting(
        "uniform", "How a vote falls with distance.", ("uniform", "distance", "gaussian")
    )
    bandwidth: float = _setting(0.0, "The Gaussian's width; 0 is each query's k-th distance.")
    ties: str = _setting("first", "Which of equal classes wins.", ("first", "nearest", "summed"))
    aggregate: str = _setting("mean", "How regression averages.", ("mean", "median"))
    class_weights: str | dict[str, float] = _setting("none", "balanced, none, or LABEL=WEIGHT,...")

    def __post_init__(self) -> None:
        if not 1 <= self.k <= MAX_K:
            raise InvalidInputError(f"k must be from 1 to {MAX_K:,}, not {self.k}")
        if not 0 <= self.bandwidth < math.inf:
            raise InvalidInputError(
                f"the bandwidth must be a positive number, not {self.bandwidth}"
            )
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if value not in choices:
                raise InvalidInputError(
                    f"unknown {name} {value!r}; choose one of {', '.join(choices)}"
                )
        if isinstance(self.class_weights, dict):
            low, high = WEIGHT_RANGE
            for label, weight in self.class_weights.items():
                if not low <= weight <= high:
                    raise InvalidInputError(
                        f"the weight of the class {label!r} must be above 0, not {weight}"
                    )


_CHOICES = {
    setting.name: setting.metadata["choices"]
    for setting in fields(Settings)
    if setting.metadata["choices"]
}
