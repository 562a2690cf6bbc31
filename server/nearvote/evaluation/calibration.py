"""Conformal intervals, class sets and novelty, from how the model does on its own rows when each is left out."""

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
_STALE, _TOO_STALE = 0.02, 0.1
"""Shares of the rows that have changed: to refresh in the background, and to refresh before answering."""
_MOST_KEPT = 16

_log = logging.getLogger("nearvote.models")


class Calibration:
    def __init__(self, snapshot: Snapshot, settings: Settings, search: Search) -> None:
        cases, targets = Cases(snapshot, Validation(sample=SAMPLE)), snapshot.definition.targets
        self._space, self._n_rows, self._n_changed = (
            snapshot.definition.space,
            snapshot.n_rows,
            snapshot.n_changed,
        )
        reaches, (misses, spreads) = np.empty(len(cases)), np.zeros((2, len(targets), len(cases)))
        for rows, found, distances, _ in cases.search(
            snapshot, min(settings.k, cases.most_neighbors), search
        ):
            reaches[rows] = distances.mean(axis=1)
            for column, target in enumerate(targets):
                predictor, truth = (
                    snapshot.predictor(column, found, distances, settings),
                    cases.targets[column][rows],
                )
                if predictor.classes:
                    own = predictor.classes.positions_of(target.encode(truth, learn=False))
                    misses[column, rows] = 1 - predictor.vote.probability_of(own)
                else:
                    misses[column, rows], spreads[column, rows] = (
                        np.abs(truth - predictor.estimates),
                        predictor.spreads(),
                    )
        self._reaches = np.sort(reaches)
        # An interval widens where the neighbours disagree. The floor keeps a few that agree by chance from closing it.
        self._floors = {
            target.name: float(spreads[c].mean()) or 1.0 for c, target in enumerate(targets)
        }
        self._scores = {
            t.name: np.sort(misses[c] / (spreads[c] + self._floors[t.name]))
            for c, t in enumerate(targets)
        }

    def staleness(self, snapshot: Snapshot) -> float:
        if snapshot.definition.space is not self._space:
            return math.inf
        return abs(snapshot.n_changed - self._n_changed) / self._n_rows

    def novelty(self, distances: Array) -> Array:
        """NaN for a query with no neighbours."""
        reaches = distances.mean(axis=1)
        return np.where(
            reaches < np.inf, np.searchsorted(self._reaches, reaches) / len(self._reaches), np.nan
        )

    def cover(self, name: str, predictor: Predictor, coverage: float) -> Array:
        """Booleans for each class, or the two ends of an interval."""
        scores = self._scores[name]
        if (rank := math.ceil((len(scores) + 1) * coverage * (1 - EQUAL))) > len(scores):
            most = len(scores) / (len(scores) + 1)
            raise InvalidInputError(
                f"{len(scores):,} rows can vouch for a coverage of at most {most:.4f}"
            )
        if predictor.classes:
            sets = (
                1 - predictor.vote.probabilities(len(predictor.classes.labels))
                <= scores[rank - 1] + EQUAL
            )
            sets[np.arange(len(sets)), predictor.vote.winners] = True
            return np.asarray(sets)
        reach = scores[rank - 1] * (predictor.spreads() + self._floors[name]) * (1 + EQUAL)
        return np.stack([predictor.estimates - reach, predictor.estimates + reach], axis=1)


class Calibrations:
    """One model's, for each of the settings that have been asked for lately."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Calibration] = OrderedDict()
        self._working = threading.Lock()

    def get(
        self, snapshot: Snapshot, settings: Settings, search: Search, in_background: Search
    ) -> Calibration:
        kept = self._kept.get(repr(settings))
        if kept is None or kept.staleness(snapshot) > _TOO_STALE:
            with self._working:
                return self._refreshed(snapshot, settings, search)
        if kept.staleness(snapshot) > _STALE and self._working.acquire(blocking=False):
            threading.Thread(
                target=self._refresh, args=(snapshot, settings, in_background), daemon=True
            ).start()
        return kept

    def _refresh(self, snapshot: Snapshot, settings: Settings, search: Search) -> None:
        try:
            self._refreshed(snapshot, settings, search)
        except Exception as error:
            _log.warning("a calibration was not refreshed: %s", type(error).__name__)
        finally:
            self._working.release()

    def _refreshed(self, snapshot: Snapshot, settings: Settings, search: Search) -> Calibration:
        kept = self._kept.get(key := repr(settings))
        if kept is None or kept.staleness(snapshot) > _STALE:
            kept = self._kept[key] = Calibration(snapshot, settings, search)
            self._kept.move_to_end(key)
        if len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        return kept
