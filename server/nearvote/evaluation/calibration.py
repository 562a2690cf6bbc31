"""Conformal intervals, class sets and novelty, from how the model does on rows left out in turn."""

import logging
import math
import threading
from collections import OrderedDict

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array

from ..prediction.predictor import Predictor
from ..prediction.settings import Settings
from ..prediction.vote import EQUAL
from ..snapshot.snapshot import Search, Snapshot
from .validation import Cases, Validation

SAMPLE = 5000
_STALE = 0.02
"""Once this share of the rows has changed, a calibration is refreshed in the background."""
_TOO_STALE = 0.1
"""Once this share has, it is refreshed before it is used."""
_MOST_KEPT = 16

_log = logging.getLogger("nearvote.models")


class Calibration:
    """The sorted errors and neighbour distances of a sample of a model's rows."""

    def __init__(self, snapshot: Snapshot, settings: Settings, search: Search) -> None:
        self._space = snapshot.definition.space
        self._n_rows = snapshot.n_rows
        self._n_changed = snapshot.n_changed

        cases = Cases(snapshot, Validation(sample=SAMPLE))
        targets = snapshot.definition.targets
        mean_distances = np.empty(len(cases))
        misses = np.zeros((len(targets), len(cases)))
        spreads = np.zeros_like(misses)
        for block in cases.search(snapshot, min(settings.k, cases.most_neighbors), search):
            rows = block.rows
            mean_distances[rows] = block.distances.mean(axis=1)
            for column, target in enumerate(targets):
                predictor = snapshot.predictor(column, block.found, block.distances, settings)
                truth = cases.targets[column][rows]
                if predictor.classes:
                    actual = predictor.classes.positions_of(target.encode(truth, learn=False))
                    misses[column, rows] = 1 - predictor.vote.probability_of(actual)
                else:
                    misses[column, rows] = np.abs(truth - predictor.estimates)
                    spreads[column, rows] = predictor.spreads()

        self._mean_distances = np.sort(mean_distances)
        self._floors: dict[str, float] = {}
        self._scores: dict[str, Array] = {}
        for column, target in enumerate(targets):
            # An interval widens where the neighbours disagree. The floor keeps a few that agree
            # by chance from closing it.
            floor = float(spreads[column].mean()) or 1.0
            self._floors[target.name] = floor
            self._scores[target.name] = np.sort(misses[column] / (spreads[column] + floor))

    def staleness(self, snapshot: Snapshot) -> float:
        """Return the share of the rows that differ in a snapshot, or infinity in another space."""
        if snapshot.definition.space is not self._space:
            return math.inf
        return abs(snapshot.n_changed - self._n_changed) / self._n_rows

    def novelty(self, distances: Array) -> Array:
        """Return the share of sampled rows with a smaller mean distance to their neighbours.

        `distances` is (n_queries, k). The result is (n_queries,), from 0 to 1.
        It is NaN for a query with no neighbours.
        """
        means = distances.mean(axis=1)
        shares = np.searchsorted(self._mean_distances, means) / len(self._mean_distances)
        return np.where(means < np.inf, shares, np.nan)

    def cover(self, target: str, predictor: Predictor, coverage: float) -> Array:
        """Return predictions that are wide enough to hold the truth this often.

        They are (n_queries, n_classes) booleans, or the (n_queries, 2) ends of intervals.
        """
        scores = self._scores[target]
        rank = math.ceil((len(scores) + 1) * coverage * (1 - EQUAL))
        if rank > len(scores):
            most = len(scores) / (len(scores) + 1)
            raise InvalidInputError(
                f"{len(scores):,} rows can vouch for a coverage of at most {most:.4f}"
            )
        threshold = scores[rank - 1]
        if predictor.classes:
            probabilities = predictor.vote.probabilities(len(predictor.classes.labels))
            sets = 1 - probabilities <= threshold + EQUAL
            sets[np.arange(len(sets)), predictor.vote.winners] = True
            return np.asarray(sets)
        reach = threshold * (predictor.spreads() + self._floors[target]) * (1 + EQUAL)
        return np.stack([predictor.estimates - reach, predictor.estimates + reach], axis=1)


class Calibrations:
    """One model's calibrations, for each of the settings that have been asked for lately."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Calibration] = OrderedDict()
        self._working = threading.Lock()

    def get(
        self, snapshot: Snapshot, settings: Settings, search: Search, background_search: Search
    ) -> Calibration:
        """Return a calibration that is fresh enough for a snapshot, making one if need be."""
        kept = self._kept.get(repr(settings))
        if kept is None or kept.staleness(snapshot) > _TOO_STALE:
            with self._working:
                return self._refresh(snapshot, settings, search)
        if kept.staleness(snapshot) > _STALE and self._working.acquire(blocking=False):
            arguments = (snapshot, settings, background_search)
            threading.Thread(target=self._refresh_and_release, args=arguments, daemon=True).start()
        return kept

    def _refresh_and_release(self, snapshot: Snapshot, settings: Settings, search: Search) -> None:
        try:
            self._refresh(snapshot, settings, search)
        except Exception as error:
            _log.warning("a calibration was not refreshed: %s", type(error).__name__)
        finally:
            self._working.release()

    def _refresh(self, snapshot: Snapshot, settings: Settings, search: Search) -> Calibration:
        key = repr(settings)
        kept = self._kept.get(key)
        if kept is None or kept.staleness(snapshot) > _STALE:
            kept = Calibration(snapshot, settings, search)
            self._kept[key] = kept
            self._kept.move_to_end(key)
        if len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        return kept
