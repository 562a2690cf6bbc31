"""scikit-learn's parameters, in our terms."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np

from nearvote_client.wire import Array

from ..features.encoder import Geometry

_METRICS = frozendict(
    euclidean="euclidean",
    l2="euclidean",
    seuclidean="euclidean",
    sqeuclidean="euclidean",
    manhattan="manhattan",
    l1="manhattan",
    cityblock="manhattan",
    chebyshev="chebyshev",
    infinity="chebyshev",
    minkowski="minkowski",
    p="minkowski",
    cosine="cosine",
    hamming="hamming",
)
"""Our metric for each of scikit-learn's names."""
_METRIC_PARAMS = frozendict(minkowski=("p", "w"), p=("p", "w"), seuclidean=("V",))
"""What `metric_params` may hold."""
_ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")


def check_count(n_neighbors: Any) -> int:
    """Return `n_neighbors` as an int, if it is a whole number of 1 or more."""
    if not isinstance(n_neighbors, Integral):
        raise TypeError(f"n_neighbors must be an integer, not {n_neighbors!r}")
    if int(n_neighbors) < 1:
        raise ValueError(f"n_neighbors must be 1 or more, not {n_neighbors}")
    return int(n_neighbors)


def geometry_of(parameters: dict[str, Any], n_features: int) -> Geometry:
    """Return the geometry that gives the distances that an estimator's `parameters` ask for."""
    if parameters["algorithm"] not in _ALGORITHMS:
        raise ValueError(f"algorithm has no effect, but must be one of {', '.join(_ALGORITHMS)}")
    name = parameters["metric"]
    if not isinstance(name, str) or name not in _METRICS:
        raise ValueError(
            f"nearvote has no metric {name!r}; choose one of {', '.join(sorted(_METRICS))}"
        )
    metric = _METRICS[name]
    metric_params = parameters["metric_params"] or {}
    for key in metric_params:
        if key not in _METRIC_PARAMS.get(name, ()):
            raise ValueError(f"the metric {name!r} takes no {key!r} in metric_params")

    if "p" in metric_params and parameters["p"] is not None:
        warnings.warn(
            "p is also in metric_params, and that one is used", SyntaxWarning, stacklevel=4
        )
    given_p = metric_params.get("p", parameters["p"]) if metric == "minkowski" else 2
    if not isinstance(given_p, Real):
        raise ValueError(f"p must be a number, not {given_p!r}")
    p = float(given_p)

    if name == "seuclidean":
        # Σ (x − q)² / V is Σ ((x − q) / √V)².
        with np.errstate(divide="ignore"):
            factors = 1 / _roots(metric_params.get("V"), p, n_features)
    elif metric_params.get("w") is not None:
        # Σ w |x − q|^p is Σ |(x − q) w^(1/p)|^p.
        factors = _roots(metric_params["w"], p, n_features)
    else:
        return Geometry(metric, p, scale="none")
    weights = {str(column): factor for column, factor in enumerate(factors)}
    return Geometry(metric, p, scale="none", feature_weights=weights)


def _roots(given: Any, p: float, n_features: int) -> Array:
    """Return the p-th roots (n_features,) of w or V. Even if p is infinite, that of 0 is 0."""
    if np.shape(given) != (n_features,) or not (np.asarray(given) >= 0).all():
        raise ValueError(
            "w, or for seuclidean V, must be in metric_params,"
            f" with {n_features} numbers of 0 or more"
        )
    with np.errstate(divide="ignore"):
        return np.where(np.asarray(given) > 0, np.float_power(given, 1 / p), 0)
