"""Every metric, defined once.

A metric's *key* folds one term per column, `term((x - q) * factor)`. Neighbours are ranked by key,
and `output` turns a key into the distance that users see.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .rows import Array


@dataclass(frozen=True)
class Metric:
    """How one metric is computed, in NumPy, in CUDA and in Faiss."""

    name: str
    term: Callable[[Array], Array]
    """What each weighted difference adds to the key."""
    output: Callable[[Array, int], Array]
    """Turns (keys, number of features) into distances."""
    cuda_term: str
    """`term` of the double `t`; if the metric is not portable, to within 2 ** -30."""
    cuda_screen_term: str
    """`term` of the float `t`, to within `screen_error`."""
    faiss_metric: str | None
    """The name of Faiss's constant for the metric, or None if Faiss cannot screen for it."""
    degree: float = 1.0
    """Scaling every difference by s scales the key by s ** degree."""
    fold: np.ufunc = np.add
    """How two terms are combined."""
    is_norm: bool = True
    """Whether key ** (1 / degree) is a norm of the differences."""
    unit_vectors: bool = False
    """Whether rows are scaled to length 1 before they are compared."""
    portable: bool = True
    """Whether `term` has the same bits on every device."""
    skips_missing: bool = False
    """Whether the key is a mean over the columns that both rows have. `term` of NaN is then 0."""

    def __reduce__(self) -> tuple[Callable[[str, float], "Metric"], tuple[str, float]]:
        return metric_named, (self.name, self.degree)

    @property
    def is_squared(self) -> bool:
        return self.degree == 2

    def screen_error(self, n_values: int) -> float:
        """Return the largest relative error of a key that is folded in float32, in any order."""
        rounding_error = (n_values + 8) * 2.0**-23
        power_error = 0 if self.portable else 2.0**-12
        return rounding_error + power_error

    def mismatch_costs(self, code_factors: Array) -> Array:
        """Return what a mismatch in each category column adds to the key, as (n_codes,)."""
        term = self.term(code_factors)
        if self.is_norm and not self.skips_missing:
            # Two different categories would differ in two one-hot columns.
            return np.asarray(self.fold(term, term))
        return np.asarray(term)


def _sum_of_squares(name: str, output: Callable[[Array, int], Array], unit_vectors: bool) -> Metric:
    return Metric(
        name=name,
        term=np.square,
        output=output,
        cuda_term="__dmul_rn(t, t)",
        cuda_screen_term="t * t",
        faiss_metric="METRIC_L2",
        degree=2.0,
        unit_vectors=unit_vectors,
    )


def _absolute_differences(name: str, fold: np.ufunc, faiss_metric: str) -> Metric:
    return Metric(
        name=name,
        term=np.abs,
        output=lambda keys, _: keys,
        cuda_term="fabs(t)",
        cuda_screen_term="fabsf(t)",
        faiss_metric=faiss_metric,
        fold=fold,
    )


def _minkowski(p: float) -> Metric:
    return Metric(
        name="minkowski",
        term=lambda t: np.power(np.abs(t), p),
        output=lambda keys, _: np.power(keys, 1 / p),
        cuda_term="exp2(degree * log2(fabs(t)))",
        cuda_screen_term="__powf(fabsf(t), degree)",
        faiss_metric="METRIC_Lp",
        degree=p,
        portable=False,
    )


_FIXED = {
    metric.name: metric
    for metric in (
        _sum_of_squares("euclidean", lambda keys, _: np.sqrt(keys), unit_vectors=False),
        # For unit vectors, ‖u − v‖² = 2 − 2 u·v, which is twice the cosine distance.
        _sum_of_squares("cosine", lambda keys, _: keys / 2, unit_vectors=True),
        _absolute_differences("manhattan", np.add, "METRIC_L1"),
        _absolute_differences("chebyshev", np.maximum, "METRIC_Linf"),
        Metric(
            name="gower",
            term=lambda t: np.fmax(np.abs(t), 0),
            output=lambda keys, _: keys,
            cuda_term="fmax(fabs(t), 0.0)",
            cuda_screen_term="fmaxf(fabsf(t), 0.0f)",
            faiss_metric=None,
            skips_missing=True,
        ),
        Metric(
            name="hamming",
            term=lambda t: (t != 0).astype(np.float64),
            output=lambda keys, n_features: keys / n_features,
            cuda_term="t != 0 ? 1.0 : 0.0",
            cuda_screen_term="t != 0 ? 1.0f : 0.0f",
            faiss_metric=None,
            is_norm=False,
        ),
    )
}
"""The metrics that take no parameter."""

_NAMED_POWERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}

METRIC_NAMES = (*_FIXED, "minkowski")
MAX_P = 32.0
"""Higher powers of ordinary differences underflow float64, and near rows would tie at zero."""


def metric_named(name: str, p: float = 2.0) -> Metric:
    """Return the metric of this name, or raise `ValueError`. Only Minkowski reads `p`."""
    if name == "minkowski":
        if p in _NAMED_POWERS:
            return _FIXED[_NAMED_POWERS[p]]
        if not 1 < p <= MAX_P:
            raise ValueError(f"minkowski needs p from 1 to {MAX_P:g}, or infinity; got p={p}")
        return _minkowski(float(p))
    if name not in _FIXED:
        raise ValueError(f"unknown metric {name!r}; choose one of {', '.join(METRIC_NAMES)}")
    return _FIXED[name]
