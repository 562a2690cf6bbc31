"""Each peer at its fastest, as a function from queries to the row numbers of their neighbours."""

from collections.abc import Callable

import faiss
import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors

from nearvote_kernels.parallel import N_THREADS

Search = Callable[[np.ndarray], np.ndarray]


def build_peers(rows: np.ndarray, k: int, metric: str) -> dict[str, Search]:
    def prepared(values: np.ndarray) -> np.ndarray:
        """Cosine is quickest for the peers as a search among unit vectors."""
        return (
            values / np.linalg.norm(values, axis=1, keepdims=True) if metric == "cosine" else values
        )

    rows = prepared(rows)
    power = 1 if metric == "manhattan" else 2
    kinds = {
        "euclidean": faiss.METRIC_L2,
        "cosine": faiss.METRIC_INNER_PRODUCT,
        "manhattan": faiss.METRIC_L1,
    }
    flat = faiss.IndexFlat(rows.shape[1], kinds[metric])
    flat.add(rows)
    faiss.omp_set_num_threads(N_THREADS)
    brute = NearestNeighbors(n_neighbors=k, algorithm="brute", p=power).fit(rows)

    def with_blas(queries: np.ndarray) -> np.ndarray:
        """Faiss keeps BLAS for batches of 128,000 values, though it can win below that."""
        default = faiss.cvar.distance_compute_blas_threshold
        faiss.cvar.distance_compute_blas_threshold = 1
        found = flat.search(prepared(queries), k)[1]
        faiss.cvar.distance_compute_blas_threshold = default
        return found

    peers = {
        "Faiss": lambda queries: flat.search(prepared(queries), k)[1],
        "Faiss with BLAS": with_blas,
        "scikit-learn": lambda queries: brute.kneighbors(prepared(queries))[1],
    }
    if rows.shape[1] <= 64:
        tree = cKDTree(rows)
        peers["cKDTree"] = lambda queries: tree.query(
            prepared(queries), k, p=power, workers=N_THREADS if len(queries) > 1 else 1
        )[1].reshape(len(queries), k)
    if rows.shape[1] <= 15 and len(rows) <= 2_000_000:
        own_tree = NearestNeighbors(
            n_neighbors=k, algorithm="kd_tree", p=power, n_jobs=N_THREADS
        ).fit(rows)
        peers["scikit-learn tree"] = lambda queries: own_tree.kneighbors(prepared(queries))[1]
    return peers
