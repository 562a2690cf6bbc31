"""The classifier and the regressor."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from nearvote_client.wire import Array

from ..prediction.settings import Settings
from ..prediction.vote import Ballot, Vote, regress, weigh
from .base import Neighbors, on_host


class _Supervised(MultiOutputMixin, Neighbors):  # type: ignore[misc]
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
        """As in scikit-learn. `algorithm`, `leaf_size` and `n_jobs` have no effect; `weights` may be "gaussian"."""
        self.n_neighbors, self.weights, self.algorithm, self.leaf_size = (
            n_neighbors,
            weights,
            algorithm,
            leaf_size,
        )
        self.p, self.metric, self.metric_params, self.n_jobs, self.backend = (
            p,
            metric,
            metric_params,
            n_jobs,
            backend,
        )

    def _training(self, X: Any, y: Any) -> tuple[Any, Array]:
        self._settings()
        X, y = self._checked(X, y, multi_output=True)
        if scipy.sparse.issparse(y):
            raise ValueError("y cannot be sparse")
        return X, y

    def _settings(self) -> Settings:
        return Settings(weights="uniform" if callable(self.weights) else self.weights or "uniform")

    def _weighed(self, X: Any) -> Iterator[tuple[Array, Array, Array]]:
        """(Distances, rows, weights), a block of queries at a time."""
        for distances, rows in self._search(self._queries(X), self.n_neighbors):
            weights = (
                self.weights(distances)
                if callable(self.weights)
                else weigh(distances, self._settings())
            )
            if not (weights := np.asarray(weights, np.float64)).any(axis=1).all():
                raise ValueError("the function in `weights` gave 0 to every neighbour of a query")
            yield distances, rows, weights


class KNeighborsClassifier(ClassifierMixin, _Supervised):  # type: ignore[misc]
    """A drop-in for scikit-learn's. Of classes with equal votes, the first in `classes_` wins."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._training(X, y)
        y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
        check_classification_targets(y)
        self._fit(X)
        coded = [np.unique(column, return_inverse=True) for column in y.reshape(len(y), -1).T]
        self._labels, self._positions = ([pair[part] for pair in coded] for part in (0, 1))
        self.outputs_2d_ = y.ndim == 2
        self.classes_ = self._labels if self.outputs_2d_ else self._labels[0]
        return self

    def _votes(self, X: Any) -> Iterator[list[tuple[Vote, Array]]]:
        """For a block of queries at a time, each target's vote and classes."""
        for distances, rows, weights in self._weighed(X):
            targets = zip(self._positions, self._labels, strict=True)
            yield [
                (Ballot(own[rows], len(labels), distances, "first").vote(weights), labels)
                for own, labels in targets
            ]

    def predict(self, X: Any) -> Array:
        blocks = [
            np.stack([labels[vote.winners] for vote, labels in votes], axis=1)
            for votes in self._votes(X)
        ]
        return np.concatenate(blocks)[:, slice(None) if self.outputs_2d_ else 0]

    def predict_proba(self, X: Any) -> Any:
        blocks = [
            [vote.probabilities(len(labels)) for vote, labels in votes] for votes in self._votes(X)
        ]
        targets = [np.concatenate(own) for own in zip(*blocks, strict=True)]
        return targets if self.outputs_2d_ else targets[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return float(super().score(X, on_host(y), on_host(sample_weight)))


class KNeighborsRegressor(RegressorMixin, _Supervised):  # type: ignore[misc]
    """A drop-in for scikit-learn's."""

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._training(X, y)
        self._fit(X)
        self._targets, self._is_flat = (
            np.array(y.reshape(len(y), -1).T, np.float64, order="C"),
            y.ndim == 1,
        )
        return self

    def predict(self, X: Any) -> Array:
        blocks = [
            np.stack([regress(target[rows], weights, "mean") for target in self._targets], axis=1)
            for _, rows, weights in self._weighed(X)
        ]
        return np.concatenate(blocks)[:, 0 if self._is_flat else slice(None)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return float(super().score(X, on_host(y), on_host(sample_weight)))
