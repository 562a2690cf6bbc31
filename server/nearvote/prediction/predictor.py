"""Predicts one target of some queries, from their neighbours."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from nearvote_client.wire import Array

from .classes import Classes
from .settings import Settings
from .vote import Ballot, Vote, regress, running_means, weigh


class Predictor:
    """With `classes` it has a `vote`, and without them `estimates`.

    `values`, `distances` and `row_weights` are (n_queries, k), nearest first. The values are the
    neighbours' positions among the classes, or their numbers.
    """

    def __init__(
        self,
        values: Array,
        distances: Array,
        settings: Settings,
        classes: Classes | None = None,
        row_weights: Array | None = None,
    ) -> None:
        self.values = values
        self.distances = distances
        self.classes = classes
        self._settings = settings
        self._multipliers: Array | float = 1.0
        if classes:
            self._multipliers = classes.weights_at(values, settings.class_weights)
        if row_weights is not None:
            self._multipliers = self._multipliers * row_weights

    def _weigh(self, k: int) -> Array:
        weights = weigh(self.distances[:, :k], self._settings)
        if isinstance(self._multipliers, float):
            return weights
        return np.asarray(weights * self._multipliers[:, :k])

    @cached_property
    def weights(self) -> Array:
        """(n_queries, k): each neighbour's say, from its distance, its class and its row."""
        return self._weigh(self.distances.shape[1])

    def _ballot(self) -> Ballot:
        assert self.classes is not None
        return Ballot(self.values, len(self.classes.labels), self.distances, self._settings.ties)

    @cached_property
    def vote(self) -> Vote:
        return self._ballot().vote(self.weights)

    @cached_property
    def estimates(self) -> Array:
        """(n_queries,)."""
        return regress(self.values, self.weights, self._settings.aggregate)

    def spreads(self) -> Array:
        """Return how far each query's neighbours lie from its estimate, on average."""
        return regress(np.abs(self.values - self.estimates[:, None]), self.weights, "mean")

    def at_each(self, ks: Sequence[int]) -> Iterator[Vote | Array]:
        """Yield the vote or the estimates of the first k neighbours alone, for rising ks."""
        settings = self._settings
        # A Gaussian with no bandwidth is as wide as the k-th distance.
        weights_depend_on_k = settings.weights == "gaussian" and not settings.bandwidth
        if self.classes and weights_depend_on_k:
            ballot = self._ballot()
            yield from (ballot.vote(self._weigh(k)) for k in ks)
        elif self.classes:
            yield from self._ballot().vote_at_each(ks, self.weights)
        elif settings.aggregate == "mean" and not weights_depend_on_k:
            means = running_means(self.values, self.weights)
            yield from (means[:, k - 1] for k in ks)
        else:
            for k in ks:
                weights = self._weigh(k) if weights_depend_on_k else self.weights[:, :k]
                yield regress(self.values[:, :k], weights, settings.aggregate)
