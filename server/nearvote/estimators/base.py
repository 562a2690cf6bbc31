"""What the three estimators share: their input, their model, and the k nearest."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from nearvote_client.wire import Array
from nearvote_kernels import Backend, open_backend
from nearvote_kernels.rows import as_values

from ..features.encoder import Geometry
from ..model.model import Model
from ..query.pipeline import Inquiry
from ..query.request import Options, Request
from ..snapshot.budget import default_budget
from ..snapshot.definition import FitConfig
from ..snapshot.segment import SegmentBuilder
from ..snapshot.snapshot import Snapshot
from .parameters import check_count, geometry_of


@cache
def _backend(name: str) -> Backend:
    return open_backend(name)


def on_host(array: Any) -> Any:
    """A CuPy or torch array, or any other with DLPack, as NumPy. Arrow's DLPack takes no text and no nulls."""
    is_foreign = hasattr(array, "__dlpack__") and not (
        isinstance(array, np.ndarray) or hasattr(array, "__arrow_c_array__")
    )
    return np.from_dlpack(array, device="cpu") if is_foreign else array


def as_graph(distances: Array, rows: Array, starts: Array, n_columns: int, mode: str) -> Any:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f'mode must be "connectivity" or "distance", not {mode!r}')
    cells = distances if mode == "distance" else np.ones(len(rows))
    return scipy.sparse.csr_matrix((cells, rows, starts), shape=(len(starts) - 1, n_columns))


class Neighbors(BaseEstimator):  # type: ignore[misc]
    n_neighbors: int
    backend: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any, *y: Any, **options: Any) -> Any:
        return validate_data(self, on_host(X), *map(on_host, y), accept_sparse="csr", **options)

    def _fit(self, X: Any) -> None:
        if self.n_neighbors is not None:
            check_count(self.n_neighbors)
        geometry = geometry_of(parameters := self.get_params(deep=False), X.shape[1])
        self._index(_dense(X), geometry)
        self._is_squared, self.n_samples_fit_ = parameters["metric"] == "sqeuclidean", X.shape[0]
        is_minkowski = parameters["metric"] == "minkowski" and not geometry.feature_weights
        self.effective_metric_ = (
            geometry.named_metric.name if is_minkowski else parameters["metric"]
        )
        self.effective_metric_params_ = dict(parameters["metric_params"] or {})
        if self.effective_metric_ == "minkowski":
            self.effective_metric_params_ = (
                {"w": None} | self.effective_metric_params_ | {"p": geometry.p}
            )

    def _index(self, values: Array, geometry: Geometry) -> None:
        """The estimator keeps the targets, for they may be of any type, and there may be thousands of them."""
        upload = (builder := SegmentBuilder(_backend(self.backend))).upload()
        upload.add({"": values}, {"none": np.zeros(len(values), np.bool_)}, {}, None)
        self._snapshot = Model.fit(
            upload, FitConfig(geometry=geometry), builder, lambda _: None, Snapshot.search
        ).snapshot

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if snapshot := state.pop("_snapshot", None):
            state["_rows"] = snapshot.live_values(None), snapshot.definition.encoder.geometry
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows = state.pop("_rows", None)
        super().__setstate__(state)
        if rows:
            self._index(*rows)

    def _queries(self, X: Any) -> Array:
        """A matrix, or with no X the numbers of the training rows."""
        check_is_fitted(self, "_snapshot")
        if X is None:
            return np.arange(self.n_samples_fit_)
        self._snapshot.definition.encoder.require_sound(
            queries := _dense(self._checked(X, reset=False))
        )
        return queries

    def _search(
        self, queries: Array, k: int, radius: float | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """(Distances, rows), a block of queries at a time."""
        if check_count(k) > self.n_samples_fit_ - (is_own := queries.ndim == 1):
            own = ", of which each leaves itself out" * is_own
            raise ValueError(
                f"n_neighbors is {k}, and the fit had only {self.n_samples_fit_} sample(s){own}"
            )
        options = Options({"k": int(k)}, radius, with_predictions=False, with_neighbors=True)
        for answers in Inquiry(
            self._snapshot, Request(queries if is_own else {"": queries}, options)
        ).answers():
            yield self._reported(answers.arrays["distances"]), answers.arrays["ids"]

    def _reported(self, distances: Array) -> Array:
        return np.square(distances) if self._is_squared else distances

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """With no X, each training row's neighbours, without itself. Of rows that tie, the earlier comes first."""
        blocks = self._search(
            self._queries(X), self.n_neighbors if n_neighbors is None else n_neighbors
        )
        distances, rows = map(np.concatenate, zip(*blocks, strict=True))
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        distances, rows = self.kneighbors(X, n_neighbors)
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        return as_graph(distances.ravel(), rows.ravel(), starts, self.n_samples_fit_, mode)


def _dense(X: Any) -> Array:
    if not scipy.sparse.issparse(X):
        return as_values(X)
    if (n_bytes := 8 * X.shape[0] * X.shape[1]) > default_budget() // 3:
        raise ValueError(
            f"nearvote makes sparse input dense, and this would take {n_bytes / 1e9:,.0f} GB"
        )
    return as_values(X.toarray())
