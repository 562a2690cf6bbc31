"""Some queries' neighbours, polled about one target."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nearvote_client.wire import Array

from .classes import Classes
from .settings import Settings
from .vote import Ballot, Vote, regress, running_means, weigh


class Predictor:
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
        self._multipliers: Any = 1.0
        if classes:
            self._multipliers = classes.weights_at(values, settings.class_weights)
        if row_weights is not None:
            self._multipliers = self._multipliers * row_weights

    def _weigh(self, k: int) -> Array:
        weights = weigh(self.distances[:, :k], self._settings)
        return (
            weights
            if isinstance(self._multipliers, float)
            else np.asarray(weights * self._multipliers[:, :k])
        )

    @cached_property
    def weights(self) -> Array:
        return self._weigh(self.distances.shape[1])

    @cached_property
    def _ballot(self) -> Ballot:
        assert self.classes is not None
        return Ballot(self.values, len(self.classes.labels), self.distances, self._settings.ties)

    @cached_property
    def vote(self) -> Vote:
        return self._ballot.vote(self.weights)

    @cached_property
    def estimates(self) -> Array:
        return regress(self.values, self.weights, self._settings.aggregate)

    def spreads(self) -> Array:
        """How far the neighbours' values lie from the estimate, on average."""
        return regress(np.abs(self.values - self.estimates[:, None]), self.weights, "mean")

    def at_each(self, ks: Sequence[int]) -> Iterator[Vote | Array]:
        """The vote or the estimates that the first k neighbours alone would give, for rising ks."""
        settings = self._settings
        depends_on_k = settings.weights == "gaussian" and not settings.bandwidth
        weights = (self._weigh(k) if depends_on_k else self.weights[:, :k] for k in ks)
        if self.classes:
            return (
                map(self._ballot.vote, weights)
                if depends_on_k
                else self._ballot.vote_at_each(ks, self.weights)
            )
        if depends_on_k or settings.aggregate != "mean":
            return (
                regress(self.values[:, : own.shape[1]], own, settings.aggregate) for own in weights
            )
        means = running_means(self.values, self.weights)
        return (means[:, k - 1] for k in ks)
