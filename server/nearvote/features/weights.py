"""The weights that a user gives to features."""

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.tables import match_names
from nearvote_client.wire import Array
from nearvote_kernels import Metric

from .schema import Schema


def check_weight(name: str, weight: float, metric: Metric) -> None:
    """Raise an error unless a feature may have this weight under the metric."""
    if not (weight == 0 or 1e-9 <= weight <= 1e9):
        raise InvalidInputError(
            f"the weight of {name!r} must be 0, or from 1e-9 to 1e9, not {weight}"
        )
    if not metric.is_norm and weight not in (0, 1):
        raise InvalidInputError(
            f"{metric.name} counts differences, so a feature's weight must be 0 or 1"
        )


def column_weights(given: dict[str, float], schema: Schema) -> Array:
    """Return a weight (n_features,) for each value, and then one for each category.

    `given` names a feature, or counts from 0 among the columns that the fit was given.
    """
    weights = np.ones(schema.n_features)
    if not given:
        return weights
    places = _places(schema)
    if "" in schema.features:
        names_in_order = list(places)
    else:
        names_in_order = [feature.name for feature in schema.columns]
    matched = match_names(given, places)
    for key, weight in given.items():
        if key in matched:
            name = matched[key]
        elif key.isdecimal() and int(key) < len(names_in_order):
            name = names_in_order[int(key)]
        else:
            raise InvalidInputError(f"there is a weight for {key!r}, which is not a feature")
        if name in places:  # A column that the fit ignores has no place.
            weights[places[name]] = weight
    if not weights.any():
        raise InvalidInputError("every feature has a weight of 0")
    return weights


def _places(schema: Schema) -> dict[str, slice | int]:
    """Return where each feature lies among the weights. A bare matrix's are named "0" and up."""
    if "" in schema.features:
        return {str(column): column for column in range(schema.n_values)}
    places: dict[str, slice | int] = dict(schema.spans)
    for place, feature in enumerate(schema.categories, start=schema.n_values):
        places[feature.name] = place
    return places
