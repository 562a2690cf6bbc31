"""Brute force in float64, written from the definition in docs/exactness.md.

It shares no code with the product.
"""

import numpy as np


def _fold(terms, combine):
    lanes = [0.0] * 8
    for column, term in enumerate(terms):
        lanes[column % 8] = combine(lanes[column % 8], term)
    a, b, c, d = (combine(lanes[i], lanes[i + 4]) for i in range(4))
    return combine(combine(a, c), combine(b, d))


def _directions(values, factors, origin):
    scaled = (values - origin) * factors
    return scaled / np.sqrt(_fold((column * column for column in scaled.T), np.add))[:, None]


def _gower(rows, queries, factors, codes, query_codes):
    """NaN and the code -1 are missing."""
    gaps = [
        np.abs((x - q[:, None]) * f) for x, q, f in zip(rows.T, queries.T, factors, strict=True)
    ]
    total = np.zeros((len(queries), len(rows))) + _fold(map(np.nan_to_num, gaps), np.add)
    count = sum(~np.isnan(gap) for gap in gaps)
    if codes is not None:
        for x, q in zip(codes.T, query_codes.T, strict=True):
            both = (x != -1) & (q[:, None] != -1)
            total = total + (both & (x != q[:, None]))
            count = count + both
    return np.where(count > 0, total / np.maximum(count, 1), 1.0)


def keys(
    rows, queries, metric="euclidean", p=3.0, factors=1.0, origin=0.0, codes=None, query_codes=None
):
    """(n_queries, n_rows) distances before the root."""
    rows = np.asarray(rows, np.float64)
    queries = np.asarray(queries, np.float64)
    factors = np.full(rows.shape[1], factors, np.float64)
    if metric == "gower":
        return _gower(rows, queries, factors, codes, query_codes)
    if metric == "cosine":
        rows = _directions(rows, factors, origin)
        queries = _directions(queries, factors, origin)
        factors = np.ones_like(factors)
    if metric == "hamming":
        factors = np.sign(factors)
    term = {
        "euclidean": lambda t: t * t,
        "cosine": lambda t: t * t,
        "manhattan": np.abs,
        "chebyshev": np.abs,
        "minkowski": lambda t: np.abs(t) ** p,
        "hamming": lambda t: 1.0 * (t != 0),
    }[metric]
    combine = np.maximum if metric == "chebyshev" else np.add
    terms = (term((x - q[:, None]) * f) for x, q, f in zip(rows.T, queries.T, factors, strict=True))
    total = np.zeros((len(queries), len(rows))) + _fold(terms, combine)
    if codes is not None:
        cost = 1.0 if metric in ("chebyshev", "hamming") else 2.0
        for x, q in zip(codes.T, query_codes.T, strict=True):
            total = combine(total, cost * (x != q[:, None]))
    return total


def nearest(all_keys, k, allowed=True):
    """(keys, rows) of the k lowest allowed keys, the earlier row first, padded with (inf, -1)."""
    padded = np.pad(np.where(allowed, all_keys, np.inf), [(0, 0), (0, k)], constant_values=np.inf)
    rows = np.argsort(padded, axis=1, kind="stable")[:, :k]
    best = np.take_along_axis(padded, rows, axis=1)
    return best, np.where(np.isinf(best), -1, rows)


def assert_same_neighbors(found, expected):
    """The same rows in the same order, and keys with the same bits."""
    expected_keys, expected_rows = expected
    assert found.rows.shape == expected_rows.shape
    wrong = ((found.rows != expected_rows) | (found.keys != expected_keys)).any(axis=1)
    if wrong.any():
        query = wrong.argmax()
        raise AssertionError(
            f"query {query} (of {wrong.sum()} wrong):"
            f" rows {found.rows[query]} at {found.keys[query]},"
            f" expected {expected_rows[query]} at {expected_keys[query]}"
        )
