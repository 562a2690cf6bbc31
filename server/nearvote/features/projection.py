"""Principal components. They are learned with BLAS, once; rows are projected in one fixed order, never with it."""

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


@dataclass(frozen=True)
class Projection:
    mean: Array
    loadings: Array
    """(n_values, n_components), with the scaling in them."""

    @classmethod
    def learn(cls, values: Array, factors: Array, n_components: int) -> Self:
        """By subspace iteration on a sample of the rows."""
        n_rows, n_values = values.shape
        most = min(n_rows, n_values, MAX_LOADINGS // max(1, n_values))
        if not 1 <= n_components <= most:
            raise InvalidInputError(
                f"pca must be from 1 to {most:,} for these rows, not {n_components}"
            )
        sample = values[
            sample_rows(n_rows, max(2 * n_components, _SAMPLED_VALUES // n_values))
        ].astype(np.float64)
        mean = sample.mean(axis=0)
        sample -= mean
        sample *= factors
        sample /= np.abs(sample).max() or 1
        basis = np.random.default_rng(0).standard_normal(
            (n_values, min(n_values, n_components + 16))
        )
        for _ in range(_POWER_ITERATIONS):
            basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
        projected = sample @ basis
        axes = np.linalg.eigh(projected.T @ projected)[1][:, ::-1][:, :n_components]
        return cls(mean, np.ascontiguousarray(factors[:, None] * (basis @ axes)))

    def apply(self, values: Array) -> Array:
        n_values, n_components = self.loadings.shape
        projected = np.empty((len(values), n_components))

        def project(block: slice) -> None:
            offsets = np.subtract(values[block].T, self.mean[:, None], order="C")
            with np.errstate(all="ignore"):  # A bad row has been noted, and fails alone.
                projected[block] = fold_columns(
                    offsets[:, :, None] * self.loadings[:, None, :], np.add
                )

        run_all(project, blocks(len(values), 2 * CACHED_VALUES // (n_values * n_components)))
        return projected

    def to_json(self) -> dict[str, Any]:
        return {
            "mean": self.mean.tolist(),
            "loadings": base64.b64encode(self.loadings.astype("<f8").tobytes()).decode(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        loadings = np.frombuffer(base64.b64decode(stored["loadings"]), "<f8")
        return cls(np.array(stored["mean"]), loadings.reshape(len(stored["mean"]), -1))
