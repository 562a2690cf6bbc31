"""The classes that a target has among the live rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nearvote_client.arrays import spell
from nearvote_client.wire import Array


def _none() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Classes:
    tags: Array = field(default_factory=_none)
    """(n_classes,), rising."""
    counts: Array = field(default_factory=_none)
    """The live rows with each tag."""
    positions: Array = field(default_factory=_none)
    """Where each tag's label is in `labels`."""
    labels: Array = field(default_factory=_none)
    """In sorted order."""

    def changed(self, added: Array, removed: Array, decode: Callable[[Array], Array]) -> "Classes":
        """Return the classes once rows with these tags have come and gone."""
        new, new_counts = np.unique(added, return_counts=True)
        tags = np.union1d(self.tags, new)
        counts = -np.bincount(np.searchsorted(tags, removed), minlength=len(tags))
        counts[np.searchsorted(tags, self.tags)] += self.counts
        counts[np.searchsorted(tags, new)] += new_counts
        tags = tags[counts > 0]
        counts = counts[counts > 0]
        if len(tags) and np.array_equal(tags, self.tags):
            return Classes(tags, counts, self.positions, self.labels)
        labels = decode(tags)
        order = np.argsort(labels)
        return Classes(tags, counts, np.argsort(order), labels[order])

    @cached_property
    def sizes(self) -> Array:
        """The number of rows with each of `labels`."""
        return self.counts[np.argsort(self.positions)]

    @cached_property
    def by_spelling(self) -> dict[str | None, int]:
        return {spell(label): position for position, label in enumerate(self.labels.tolist())}

    def weights_at(self, positions: Array, class_weights: str | dict[str, float]) -> Array | float:
        """Return the weight of the class at each position, or 1.0 if all count alike."""
        if class_weights == "balanced":
            return np.asarray(self.counts.sum() / len(self.labels) / self.sizes[positions])
        if isinstance(class_weights, str):
            return 1.0
        weights = np.ones(len(self.labels))
        for label in class_weights.keys() & self.by_spelling.keys():
            weights[self.by_spelling[label]] = class_weights[label]
        return np.asarray(weights[positions])

    def positions_of(self, tags: Array) -> Array:
        """Return where the class with each tag is in `labels`.

        A tag that is no class, as an absent neighbour has, gets some valid position.
        """
        return self.positions.take(np.searchsorted(self.tags, tags), mode="clip")
