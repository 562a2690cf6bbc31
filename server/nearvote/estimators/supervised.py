"""The classifier and the regressor."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from nearvote_client.wire import Array

from ..prediction.settings import Settings
from ..prediction.vote import Ballot, Vote, regress, weigh
from .base import NeighborsBase, on_host


@dataclass(frozen=True)
class _WeightedNeighbors:
    """The neighbours of a block of queries. Each array is (n_queries, k)."""

    distances: Array
    rows: Array
    weights: Array


class _Supervised(MultiOutputMixin, NeighborsBase):  # type: ignore[misc]
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
    ) -> None:
        """The parameters are scikit-learn's, and `weights` may also be "gaussian".

        `algorithm`, `leaf_size` and `n_jobs` have no effect.
        """
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def _validated_training_set(self, X: Any, y: Any) -> tuple[Any, Array]:
        self._settings()  # This refuses an unknown name in `weights`.
        X, y = self._validated(X, y, multi_output=True)
        if scipy.sparse.issparse(y):
            raise ValueError("y cannot be sparse")
        return X, y

    def _settings(self) -> Settings:
        if callable(self.weights) or not self.weights:
            return Settings(weights="uniform")
        return Settings(weights=self.weights)

    def _weighted_neighbors(self, X: Any) -> Iterator[_WeightedNeighbors]:
        for distances, rows in self._search(self._queries(X), self.n_neighbors):
            if callable(self.weights):
                weights = self.weights(distances)
            else:
                weights = weigh(distances, self._settings())
            weights = np.asarray(weights, np.float64)
            if not weights.any(axis=1).all():
                raise ValueError("the function in `weights` gave 0 to every neighbour of a query")
            yield _WeightedNeighbors(distances, rows, weights)


class KNeighborsClassifier(ClassifierMixin, _Supervised):  # type: ignore[misc]
    """A drop-in for scikit-learn's. Of classes with equal votes, the first in `classes_` wins."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Index X (n_samples, n_features), with labels y (n_samples,) or (n_samples, n_outputs)."""
        X, y = self._validated_training_set(X, y)
        if y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self._fit(X)
        # For each output: its classes, and the position among them of each row's label.
        self._labels: list[Array] = []
        self._positions: list[Array] = []
        for column in y.reshape(len(y), -1).T:
            labels, positions = np.unique(column, return_inverse=True)
            self._labels.append(labels)
            self._positions.append(positions)
        self.outputs_2d_ = y.ndim == 2
        self.classes_ = self._labels if self.outputs_2d_ else self._labels[0]
        return self

    def _tally(self, X: Any, read: Callable[[Vote, Array], Array]) -> list[Array]:
        """Return, for each output, what `read(vote, labels)` makes of the votes of all queries."""
        blocks = defaultdict[int, list[Array]](list)
        for neighbors in self._weighted_neighbors(X):
            for output, labels in enumerate(self._labels):
                positions = self._positions[output][neighbors.rows]
                ballot = Ballot(positions, len(labels), neighbors.distances, "first")
                blocks[output].append(read(ballot.vote(neighbors.weights), labels))
        return [np.concatenate(output_blocks) for output_blocks in blocks.values()]

    def predict(self, X: Any) -> Array:
        """Return the labels (n_queries,), or (n_queries, n_outputs) if there are several."""
        outputs = self._tally(X, lambda vote, labels: labels[vote.winners])
        return np.stack(outputs, axis=1) if self.outputs_2d_ else outputs[0]

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote (n_queries, n_classes), or a list of such."""
        outputs = self._tally(X, lambda vote, labels: vote.probabilities(len(labels)))
        return outputs if self.outputs_2d_ else outputs[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy."""
        return float(super().score(X, on_host(y), on_host(sample_weight)))


class KNeighborsRegressor(RegressorMixin, _Supervised):  # type: ignore[misc]
    """A drop-in for scikit-learn's."""

    def fit(self, X: Any, y: Any) -> Self:
        """Index X (n_samples, n_features), with values y (n_samples,) or (n_samples, n_outputs)."""
        X, y = self._validated_training_set(X, y)
        self._fit(X)
        by_output = y.reshape(len(y), -1).T
        self._targets = np.array(by_output, np.float64, order="C")
        self._is_flat = y.ndim == 1
        return self

    def predict(self, X: Any) -> Array:
        """Return the weighted means (n_queries,), or (n_queries, n_outputs) if y was a matrix."""
        blocks = []
        for neighbors in self._weighted_neighbors(X):
            means = [
                regress(target[neighbors.rows], neighbors.weights, "mean")
                for target in self._targets
            ]
            blocks.append(np.stack(means, axis=1))
        predictions = np.concatenate(blocks)
        return predictions[:, 0] if self._is_flat else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R²."""
        return float(super().score(X, on_host(y), on_host(sample_weight)))
