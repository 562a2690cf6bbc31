"""Weights, votes and averages. Arrays are (queries, k), nearest first; an absent neighbour is infinitely far.

Each query's sums run in an order of its own, so its answer does not depend on its batch.
"""

from typing import NamedTuple

import numpy as np

from nearvote_client.wire import Array

from .settings import Settings

_EQUAL = 1e-12


class Vote(NamedTuple):
    winners: Array
    tied: Array
    classes: Array
    """(queries, width), rising. With many classes, a query has columns only for those of its neighbours."""
    scores: Array

    def probabilities(self, n_classes: int) -> Array:
        queries, columns = np.nonzero(self.scores)
        dense = np.zeros((len(self.scores), n_classes))
        totals = self.scores.cumsum(axis=1)[:, -1]  # In order, so that empty columns change no bit.
        dense[queries, self.classes[queries, columns]] = self.scores[queries, columns] / totals[queries]
        return dense


def weigh(distances: Array, settings: Settings) -> Array:
    """Weights relative to the nearest neighbour's, so that they cannot all overflow or underflow."""
    present, nearest = distances < np.inf, distances[:, :1]
    if settings.weights == "uniform":
        return present.astype(np.float64)
    with np.errstate(all="ignore"):
        if settings.weights == "distance":
            weights = nearest / distances
        else:
            width = settings.bandwidth or np.where(present, distances, 0).max(axis=1, keepdims=True)
            weights = np.exp(-0.5 * ((distances - nearest) / width) * ((distances + nearest) / width))
    return np.where(present, np.where(distances == nearest, 1.0, weights), 0.0)


def classify(classes: Array, n_classes: int, weights: Array, distances: Array, ties: str) -> Vote:
    """`classes` are positions in the sorted list of classes."""
    n_queries, k = classes.shape
    each = np.arange(n_queries)[:, None]
    if n_classes <= max(k, 16):
        columns, column_classes = classes, np.broadcast_to(np.arange(n_classes), (n_queries, n_classes))
    else:
        order = np.argsort(classes, axis=1)
        rising = classes[each, order]
        columns, column_classes = np.empty_like(classes), np.zeros_like(classes)
        columns[each, order] = (np.diff(rising, axis=1, prepend=rising[:, :1]) > 0).cumsum(axis=1)
        column_classes[each, columns] = classes

    def total(amounts: Array) -> Array:
        slots = (each * column_classes.shape[1] + columns).ravel()
        return np.bincount(slots, amounts.ravel(), column_classes.size).reshape(column_classes.shape)

    scores = total(weights)
    leading = scores >= scores.max(axis=1, keepdims=True) * (1 - _EQUAL)
    if ties == "first":
        chosen = leading.argmax(axis=1)
    elif ties == "nearest":
        chosen = columns[each[:, 0], leading[each, columns].argmax(axis=1)]
    else:
        summed = np.where(leading, total(np.where(weights > 0, distances, 0)), np.inf)
        chosen = (summed <= summed.min(axis=1, keepdims=True) * (1 + _EQUAL)).argmax(axis=1)
    tied = (leading.sum(axis=1) > 1) & (weights[:, 0] > 0)
    return Vote(column_classes[each[:, 0], chosen], tied, column_classes, scores)


def regress(values: Array, weights: Array, aggregate: str) -> Array:
    """NaN for a query with no neighbours."""
    if aggregate == "mean":
        with np.errstate(invalid="ignore"):
            return np.asarray((values * weights).sum(axis=1) / weights.sum(axis=1))
    each, order = np.arange(len(values)), np.argsort(values, axis=1, kind="stable")
    running = weights[each[:, None], order].cumsum(axis=1)
    half = running[:, -1:] / 2
    # Where the weight splits evenly between two values, take their midpoint, as the plain median does.
    lower, upper = (
        (running >= half * (1 - _EQUAL)).argmax(axis=1),
        (running > half * (1 + _EQUAL)).argmax(axis=1),
    )
    return np.where(half[:, 0] > 0, (values[each, order[each, lower]] + values[each, order[each, upper]]) / 2, np.nan)
