"""Weights, votes and averages.

Arrays are (n_queries, k), nearest first. An absent neighbour is infinitely far.
Each query's sums run in an order of its own, so its answer does not depend on its batch.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearvote_client.wire import Array

from .settings import Settings

EQUAL = 1e-12
"""Two totals that differ by less than this share are tied."""
_FEW_CLASSES = 16


class Vote(NamedTuple):
    """The outcome of a ballot. Classes are positions in the sorted list of labels."""

    winners: Array
    """(n_queries,)."""
    tied: Array
    """(n_queries,)."""
    classes: Array
    """(n_queries, width), rising. Of many classes, a query has only those of its neighbours."""
    scores: Array
    """(n_queries, width): the total weight for each of `classes`."""

    def probabilities(self, n_classes: int) -> Array:
        """Return each class's share of the vote, as (n_queries, n_classes)."""
        queries, columns = np.nonzero(self.scores)
        totals = self.scores.cumsum(axis=1)[:, -1]  # In order, so that empty columns change no bit.
        shares = self.scores[queries, columns] / totals[queries]
        dense = np.zeros((len(self.scores), n_classes))
        dense[queries, self.classes[queries, columns]] = shares
        return dense

    def probability_of(self, classes: Array) -> Array:
        """Return the share of the vote of one class for each query, as (n_queries,)."""
        own_scores = self.scores * (self.classes == classes[:, None])
        return np.asarray(own_scores.sum(axis=1) / self.scores.sum(axis=1))


def weigh(distances: Array, settings: Settings) -> Array:
    """Return each neighbour's weight, or 0 for an absent one.

    Weights are relative to the nearest neighbour's, so they cannot all overflow or underflow.
    """
    is_present = distances < np.inf
    if settings.weights == "uniform":
        return is_present.astype(np.float64)
    nearest = distances[:, :1]
    with np.errstate(all="ignore"):
        if settings.weights == "distance":
            weights = nearest / distances
        else:
            furthest = np.where(is_present, distances, 0).max(axis=1, keepdims=True)
            width = settings.bandwidth or furthest
            # This is (d² − nearest²) / width², factored so that no square overflows.
            difference = (distances - nearest) / width
            total = (distances + nearest) / width
            weights = np.exp(-0.5 * difference * total)
    weights = np.where(distances == nearest, 1.0, weights)
    return np.where(is_present, weights, 0.0)


class Ballot:
    """The neighbours' classes, as positions in the sorted labels. Any first few of them may vote.

    Votes are totalled in an (n_queries, width) table. With few classes it has a column for each.
    With many, each query has a column for each class among its own neighbours.
    """

    def __init__(self, classes: Array, n_classes: int, distances: Array, ties: str) -> None:
        n_queries, k = classes.shape
        self._queries = np.arange(n_queries)
        self._distances = distances
        self._ties = ties
        self._columns = classes
        """(n_queries, k): the column that each neighbour votes in."""
        if n_classes <= max(k, _FEW_CLASSES):
            self._classes = np.arange(n_classes)[None].repeat(n_queries, axis=0)
            """(n_queries, width): the class of each column."""
            return
        queries = self._queries[:, None]
        order = np.argsort(classes, axis=1)
        rising = classes[queries, order]
        starts_a_class = np.diff(rising, axis=1, prepend=rising[:, :1]) > 0
        self._columns = np.empty_like(classes)
        self._columns[queries, order] = starts_a_class.cumsum(axis=1)
        self._classes = np.zeros_like(classes)
        self._classes[queries, self._columns] = classes

    def vote(self, weights: Array) -> Vote:
        """Let as many neighbours vote as `weights` has columns."""
        return self._elect(self._total(weights), weights)

    def vote_at_each(self, ks: Sequence[int], weights: Array) -> Iterator[Vote]:
        """Yield `vote(weights[:, :k])` for rising ks. Each vote is valid only until the next."""
        # The classes come first, so that reductions run over long vectors.
        totals = np.zeros(self._classes.shape[::-1])
        slots = np.ascontiguousarray(self._columns.T) * len(weights) + self._queries
        amounts = weights.T.copy()
        for first, k in pairwise([0, *ks]):
            for neighbor in range(first, k):
                totals.reshape(-1)[slots[neighbor]] += amounts[neighbor]
            yield self._elect(totals.T, weights[:, :k])

    def _total(self, amounts: Array) -> Array:
        """Sum the neighbours' (n_queries, k) amounts by class, giving (n_queries, width)."""
        width = self._classes.shape[1]
        slots = self._queries[:, None] * width + self._columns[:, : amounts.shape[1]]
        totals = np.bincount(slots.ravel(), amounts.ravel(), self._classes.size)
        return totals.reshape(self._classes.shape)

    def _elect(self, scores: Array, weights: Array) -> Vote:
        queries = self._queries
        k = weights.shape[1]
        is_leading = scores >= scores.max(axis=1, keepdims=True) * (1 - EQUAL)
        if self._ties == "first":
            chosen = is_leading.argmax(axis=1)
        elif self._ties == "nearest":
            nearest_leader = is_leading[queries[:, None], self._columns[:, :k]].argmax(axis=1)
            chosen = self._columns[queries, nearest_leader]
        else:
            summed = self._total(np.where(weights > 0, self._distances[:, :k], 0))
            summed = np.where(is_leading, summed, np.inf)
            chosen = (summed <= summed.min(axis=1, keepdims=True) * (1 + EQUAL)).argmax(axis=1)
        tied = (is_leading.sum(axis=1) > 1) & (weights[:, 0] > 0)
        return Vote(self._classes[queries, chosen], tied, self._classes, scores)


def running_means(values: Array, weights: Array) -> Array:
    """Return the weighted means of the first 1, 2, ... k neighbours, as (n_queries, k)."""
    with np.errstate(invalid="ignore"):
        return np.asarray((values * weights).cumsum(axis=1) / weights.cumsum(axis=1))


def regress(values: Array, weights: Array, aggregate: str) -> Array:
    """Return each query's weighted mean or median. It is NaN for a query with no neighbours."""
    if aggregate == "mean":
        return running_means(values, weights)[:, -1]
    return quantiles(values, weights, [0.5])[:, 0]


def quantiles(values: Array, weights: Array, levels: Sequence[float]) -> Array:
    """Return the weighted quantiles of each query's values, as (n_queries, n_levels).

    Where a level falls exactly between two values it is their midpoint, as a median is.
    """
    queries = np.arange(len(values))
    order = np.argsort(values, axis=1, kind="stable")
    rising = values[queries[:, None], order]
    running = weights[queries[:, None], order].cumsum(axis=1)
    total = running[:, -1:]
    found = np.empty((len(values), len(levels)))
    for column, level in enumerate(levels):
        lower = ((running >= total * level * (1 - EQUAL)) & (running > 0)).argmax(axis=1)
        upper = ((running > total * level * (1 + EQUAL)) | (running == total)).argmax(axis=1)
        found[:, column] = (rising[queries, lower] + rising[queries, upper]) / 2
    return np.where(total > 0, found, np.nan)
