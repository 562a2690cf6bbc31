"""scikit-learn's parameters, in our terms."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..features.encoder import Geometry

_METRICS = {
    name: name for name in ("euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming")
}
_METRICS |= {
    "l2": "euclidean",
    "seuclidean": "euclidean",
    "sqeuclidean": "euclidean",
    "p": "minkowski",
}
_METRICS |= {"l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}
_EXTRAS = {"minkowski": {"p", "w"}, "p": {"p", "w"}, "seuclidean": {"V"}}
_ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")


def check_count(n_neighbors: Any) -> int:
    if not isinstance(n_neighbors, Integral):
        raise TypeError(f"n_neighbors must be an integer, not {n_neighbors!r}")
    if int(n_neighbors) < 1:
        raise ValueError(f"n_neighbors must be 1 or more, not {n_neighbors}")
    return int(n_neighbors)


def geometry_of(parameters: dict[str, Any], n_features: int) -> Geometry:
    metric, extras, p = parameters["metric"], parameters["metric_params"] or {}, parameters["p"]
    if parameters["algorithm"] not in _ALGORITHMS:
        raise ValueError(f"algorithm has no effect, but must be one of {', '.join(_ALGORITHMS)}")
    if not isinstance(metric, str) or metric not in _METRICS:
        raise ValueError(
            f"nearvote has no metric {metric!r}; choose one of {', '.join(sorted(_METRICS))}"
        )
    for name in extras.keys() - _EXTRAS.get(metric, set()):
        raise ValueError(f"the metric {metric!r} takes no {name!r} in metric_params")
    if "p" in extras and p is not None:
        warnings.warn(
            "p is also in metric_params, and that one is used", SyntaxWarning, stacklevel=4
        )
    p = extras.get("p", p) if _METRICS[metric] == "minkowski" else 2
    if not isinstance(p, Real):
        raise ValueError(f"p must be a number, not {p!r}")
    given: Any = extras.get("V" if metric == "seuclidean" else "w")
    if metric != "seuclidean" and extras.get("w") is None:
        return Geometry(_METRICS[metric], float(p), "none")
    if np.shape(given) != (n_features,) or not (np.asarray(given) >= 0).all():
        raise ValueError(
            f"w, or for seuclidean V, must be in metric_params, with {n_features} numbers of 0 or more"
        )
    with np.errstate(divide="ignore"):
        factors = np.where(np.asarray(given) > 0, np.float_power(given, 1 / float(p)), 0)
        factors = 1 / factors if metric == "seuclidean" else factors
    return Geometry(
        _METRICS[metric],
        float(p),
        "none",
        feature_weights={str(i): f for i, f in enumerate(factors)},
    )
