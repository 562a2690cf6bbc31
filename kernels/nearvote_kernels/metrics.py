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
    name: str
    term: Callable[[Array], Array]
    output: Callable[[Array, int], Array]
    """Distances from (keys, number of features)."""
    cuda_term: str
    """`term` of the double `t`; if the metric is not portable, to within 2 ** -30."""
    cuda_screen_term: str
    """`term` of the float `t`, to within `screen_error`."""
    faiss_metric: str | None
    degree: float = 1.0
    """Scaling every difference by s scales the key by s ** degree."""
    fold: np.ufunc = np.add
    is_norm: bool = True
    """Whether key ** (1 / degree) is a norm of the differences."""
    unit_vectors: bool = False
    portable: bool = True
    """Whether `term` has the same bits on every device."""
    skips_missing: bool = False
    """Whether the key is a mean over the columns that both rows have. `term` then turns NaN into 0."""

    def __reduce__(self) -> tuple[Callable[[str, float], "Metric"], tuple[str, float]]:
        return metric_named, (self.name, self.degree)

    @property
    def is_squared(self) -> bool:
        return self.degree == 2

    def screen_error(self, n_values: int) -> float:
        """Relative error of a key folded in float32, in any order."""
        return (n_values + 8) * 2.0**-23 + (0 if self.portable else 2.0**-12)

    def mismatch_costs(self, code_factors: Array) -> Array:
        """What a category mismatch adds: under a norm, as much as two one-hot columns would."""
        term = self.term(code_factors)
        return np.asarray(
            self.fold(term, term) if self.is_norm and not self.skips_missing else term
        )


def _squares(name: str, output: Callable[[Array, int], Array], unit_vectors: bool) -> Metric:
    return Metric(
        name,
        np.square,
        output,
        "__dmul_rn(t, t)",
        "t * t",
        "METRIC_L2",
        2.0,
        unit_vectors=unit_vectors,
    )


def _minkowski(p: float) -> Metric:
    return Metric(
        "minkowski",
        lambda t: np.power(np.abs(t), p),
        lambda keys, _: np.power(keys, 1 / p),
        "exp2(degree * log2(fabs(t)))",
        "__powf(fabsf(t), degree)",
        "METRIC_Lp",
        p,
        portable=False,
    )


_FIXED = {
    metric.name: metric
    for metric in (
        _squares("euclidean", lambda keys, _: np.sqrt(keys), unit_vectors=False),
        _squares("cosine", lambda keys, _: keys / 2, unit_vectors=True),
        Metric("manhattan", np.abs, lambda keys, _: keys, "fabs(t)", "fabsf(t)", "METRIC_L1"),
        Metric(
            "chebyshev",
            np.abs,
            lambda keys, _: keys,
            "fabs(t)",
            "fabsf(t)",
            "METRIC_Linf",
            fold=np.maximum,
        ),
        Metric(
            "gower",
            lambda t: np.fmax(np.abs(t), 0),
            lambda keys, _: keys,
            "fmax(fabs(t), 0.0)",
            "fmaxf(fabsf(t), 0.0f)",
            None,
            skips_missing=True,
        ),
        Metric(
            "hamming",
            lambda t: (t != 0).astype(np.float64),
            lambda keys, n_features: keys / n_features,
            "t != 0 ? 1.0 : 0.0",
            "t != 0 ? 1.0f : 0.0f",
            None,
            is_norm=False,
        ),
    )
}
METRIC_NAMES = (*_FIXED, "minkowski")
MAX_P = 32.0
"""Higher powers of ordinary differences underflow float64, and near rows would tie at zero."""


def metric_named(name: str, p: float = 2.0) -> Metric:
    """Look a metric up. Only Minkowski reads `p`."""
    if name == "minkowski":
        if special := {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}.get(p):
            return _FIXED[special]
        if not 1 < p <= MAX_P:
            raise ValueError(f"minkowski needs p from 1 to {MAX_P:g}, or infinity; got p={p}")
        return _minkowski(float(p))
    if name not in _FIXED:
        raise ValueError(f"unknown metric {name!r}; choose one of {', '.join(METRIC_NAMES)}")
    return _FIXED[name]
