"""Principal components.

They are learned once, with BLAS. Rows are projected without it, in one fixed order, so that a row's
components never depend on its batch.
"""

import base64
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array
from nearvote_kernels.frame import sample_rows
from nearvote_kernels.parallel import blocks, run_all
from nearvote_kernels.space import CACHED_VALUES, fold_columns

MAX_LOADINGS = 1 << 24
_SAMPLED_VALUES = 1 << 24
_POWER_ITERATIONS = 7
_EXTRA_DIRECTIONS = 16
"""Iterating on more directions than are wanted makes the wanted ones converge sooner."""


@dataclass(frozen=True)
class Projection:
    """Maps a row x to (x − mean) @ loadings."""

    mean: Array
    """(n_values,)"""
    loadings: Array
    """(n_values, n_components), with the scaling in them."""

    @classmethod
    def learn(cls, values: Array, factors: Array, n_components: int) -> Self:
        """Learn from a sample of `values` (n_rows, n_values), scaled by `factors` (n_values,)."""
        n_rows, n_values = values.shape
        most = min(n_rows, n_values, MAX_LOADINGS // max(1, n_values))
        if not 1 <= n_components <= most:
            raise InvalidInputError(
                f"pca must be from 1 to {most:,} for these rows, not {n_components}"
            )
        n_sampled = max(2 * n_components, _SAMPLED_VALUES // n_values)
        sample = values[sample_rows(n_rows, n_sampled)].astype(np.float64)
        mean = sample.mean(axis=0)
        sample -= mean
        sample *= factors
        sample /= np.abs(sample).max() or 1  # This keeps the products in range.
        axes = _principal_axes(sample, n_components)
        return cls(mean, np.ascontiguousarray(factors[:, None] * axes))

    def apply(self, values: Array) -> Array:
        """Return the components (n_rows, n_components) of `values` (n_rows, n_values)."""
        n_values, n_components = self.loadings.shape
        projected = np.empty((len(values), n_components))

        def project(block: slice) -> None:
            offsets = np.subtract(values[block].T, self.mean[:, None], order="C")
            with np.errstate(all="ignore"):  # A bad row has been noted, and fails alone.
                terms = offsets[:, :, None] * self.loadings[:, None, :]
                projected[block] = fold_columns(terms, np.add)

        run_all(project, blocks(len(values), 2 * CACHED_VALUES // (n_values * n_components)))
        return projected

    def to_json(self) -> dict[str, Any]:
        loadings = self.loadings.astype("<f8").tobytes()
        return {"mean": self.mean.tolist(), "loadings": base64.b64encode(loadings).decode()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        mean = np.array(stored["mean"])
        loadings = np.frombuffer(base64.b64decode(stored["loadings"]), "<f8")
        return cls(mean, loadings.reshape(len(mean), -1))


def _principal_axes(centred: Array, n_components: int) -> Array:
    """Return the leading axes (n_values, n_components) of centred rows, by subspace iteration."""
    n_values = centred.shape[1]
    n_directions = min(n_values, n_components + _EXTRA_DIRECTIONS)
    basis = np.random.default_rng(0).standard_normal((n_values, n_directions))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    projected = centred @ basis
    weakest_first = np.linalg.eigh(projected.T @ projected).eigenvectors
    leading = weakest_first[:, ::-1][:, :n_components]
    return np.asarray(basis @ leading)
