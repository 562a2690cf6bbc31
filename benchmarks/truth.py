"""Counts wrong neighbours against a float64 brute force that shares no code with the product."""

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist


class Truth:
    def __init__(
        self, rows: np.ndarray, queries: np.ndarray, k: int, metric: str = "euclidean"
    ) -> None:
        self._rows, self._queries, self._metric = rows, queries, metric
        self._power = 1 if metric == "manhattan" else 2
        if rows.shape[1] < 10:
            tree = cKDTree(self._points(rows))
            candidates = tree.query(
                self._points(queries), [*range(1, k + 1)], p=self._power, workers=-1
            )[1]
        else:
            candidates = self._shortlist(min(k + 16, len(rows)))
        self._kth = np.sort(self._distances(candidates), axis=1)[:, k - 1 : k]

    def count_wrong(self, found: np.ndarray) -> int:
        """Count neighbours that are too far, missing or repeated. Ties may go either way."""
        found = np.sort(found, axis=1)
        wrong = (self._distances(found) > self._kth[: len(found)] * (1 + 1e-12)) | (found < 0)
        return int(wrong.sum() + (found[:, 1:] == found[:, :-1]).sum())

    def _points(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64)
        return (
            values / np.linalg.norm(values, axis=-1, keepdims=True)
            if self._metric == "cosine"
            else values
        )

    def _distances(self, found: np.ndarray) -> np.ndarray:
        pairs = zip(found, self._points(self._queries), strict=False)
        return np.array(
            [np.linalg.norm(self._points(self._rows[r]) - q, self._power, axis=1) for r, q in pairs]
        )

    def _shortlist(self, width: int) -> np.ndarray:
        queries = self._points(self._queries)
        middle, each = queries.mean(axis=0), np.arange(len(queries))[:, None]
        queries -= middle
        best, scores = np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0))
        step = max(4 * width, 20_000_000 // max(len(queries), queries.shape[1]))
        for start in range(0, len(self._rows), step):
            block = self._points(self._rows[start : start + step]) - middle
            if self._power == 1:
                new = cdist(queries, block, "cityblock")
            else:
                new = (-2 * queries) @ block.T
                new += np.einsum("ij,ij->i", block, block)
            kept = np.argpartition(new, min(width, len(block)) - 1, axis=1)[:, :width]
            best, scores = np.hstack([best, start + kept]), np.hstack([scores, new[each, kept]])
            kept = np.argsort(scores, axis=1)[:, :width]
            best, scores = best[each, kept], scores[each, kept]
        return best
