"""Weights, votes and averages. Arrays are (queries, k), nearest first; an absent neighbour is infinitely far.

Each query's sums run in an order of its own, so its answer does not depend on its batch.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearvote_client.wire import Array

from .settings import Settings

EQUAL = 1e-12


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
        dense[queries, self.classes[queries, columns]] = (
            self.scores[queries, columns] / totals[queries]
        )
        return dense

    def probability_of(self, classes: Array) -> Array:
        """Of one class for each query."""
        return np.asarray(
            (self.scores * (self.classes == classes[:, None])).sum(axis=1) / self.scores.sum(axis=1)
        )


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
            weights = np.exp(
                -0.5 * ((distances - nearest) / width) * ((distances + nearest) / width)
            )
    return np.where(present, np.where(distances == nearest, 1.0, weights), 0.0)


class Ballot:
    """The neighbours' classes, as positions in the sorted list of classes. Any first few of them may vote."""

    def __init__(self, classes: Array, n_classes: int, distances: Array, ties: str) -> None:
        n_queries, k = classes.shape
        self._each, self._distances, self._ties = np.arange(n_queries), distances, ties
        if n_classes <= max(k, 16):
            self._columns, self._classes = (
                classes,
                np.arange(n_classes)[None].repeat(n_queries, axis=0),
            )
            return
        each, order = self._each[:, None], np.argsort(classes, axis=1)
        rising = classes[each, order]
        self._columns, self._classes = np.empty_like(classes), np.zeros_like(classes)
        self._columns[each, order] = (np.diff(rising, axis=1, prepend=rising[:, :1]) > 0).cumsum(
            axis=1
        )
        self._classes[each, self._columns] = classes

    def vote(self, weights: Array) -> Vote:
        return self._elect(self._total(weights), weights)

    def vote_at_each(self, ks: Sequence[int], weights: Array) -> Iterator[Vote]:
        """`vote(weights[:, :k])` for rising ks, from running sums. A vote lasts only until the next."""
        totals = np.zeros(
            self._classes.shape[::-1]
        )  # Classes first, so that reductions run over long vectors.
        slots, amounts = (
            np.ascontiguousarray(self._columns.T) * len(weights) + self._each,
            weights.T.copy(),
        )
        for first, k in pairwise([0, *ks]):
            for neighbor in range(first, k):
                totals.reshape(-1)[slots[neighbor]] += amounts[neighbor]
            yield self._elect(totals.T, weights[:, :k])

    def _total(self, amounts: Array) -> Array:
        slots = (
            self._each[:, None] * self._classes.shape[1] + self._columns[:, : amounts.shape[1]]
        ).ravel()
        return np.bincount(slots, amounts.ravel(), self._classes.size).reshape(self._classes.shape)

    def _elect(self, scores: Array, weights: Array) -> Vote:
        each, k = self._each, weights.shape[1]
        leading = scores >= scores.max(axis=1, keepdims=True) * (1 - EQUAL)
        if self._ties == "first":
            chosen = leading.argmax(axis=1)
        elif self._ties == "nearest":
            chosen = self._columns[
                each, leading[each[:, None], self._columns[:, :k]].argmax(axis=1)
            ]
        else:
            summed = np.where(
                leading, self._total(np.where(weights > 0, self._distances[:, :k], 0)), np.inf
            )
            chosen = (summed <= summed.min(axis=1, keepdims=True) * (1 + EQUAL)).argmax(axis=1)
        tied = (leading.sum(axis=1) > 1) & (weights[:, 0] > 0)
        return Vote(self._classes[each, chosen], tied, self._classes, scores)


def running_means(values: Array, weights: Array) -> Array:
    """The mean of the first 1, 2, ... neighbours."""
    with np.errstate(invalid="ignore"):
        return np.asarray((values * weights).cumsum(axis=1) / weights.cumsum(axis=1))


def regress(values: Array, weights: Array, aggregate: str) -> Array:
    """NaN for a query with no neighbours."""
    return (
        running_means(values, weights)[:, -1]
        if aggregate == "mean"
        else quantiles(values, weights, [0.5])[:, 0]
    )


def quantiles(values: Array, weights: Array, levels: Sequence[float]) -> Array:
    """(queries, levels). Where a level falls exactly between two values it is their midpoint, as a median is."""
    each, order = np.arange(len(values))[:, None], np.argsort(values, axis=1, kind="stable")
    rising, running = values[each, order], weights[each, order].cumsum(axis=1)
    total, found = running[:, -1:], np.empty((len(values), len(levels)))
    for column, level in enumerate(levels):
        lower = ((running >= total * level * (1 - EQUAL)) & (running > 0)).argmax(axis=1)
        upper = ((running > total * level * (1 + EQUAL)) | (running == total)).argmax(axis=1)
        found[:, column] = (rising[each[:, 0], lower] + rising[each[:, 0], upper]) / 2
    return np.where(total > 0, found, np.nan)
