"""Matrices that break bounds, grids and stages. Each is made from (generator, n_rows, n_values)."""

import numpy as np


def gaussian(generator, n, d):
    return generator.standard_normal((n, d), np.float32)


def identical(generator, n, d):
    return np.repeat(gaussian(generator, 1, d), n, axis=0)


def half_identical(generator, n, d):
    values = gaussian(generator, n, d)
    values[generator.random(n) < 0.5] = values[0]
    return values


def sorted_by_distance(generator, n, d):
    values = gaussian(generator, n, d)
    return values[np.argsort(-np.linalg.norm(values - values[0], axis=1))]


def far_clusters(generator, n, d):
    return (
        gaussian(generator, n, d)
        + 1000 * gaussian(generator, 10, d)[generator.integers(10, size=n)]
    )


def one_huge_column(generator, n, d):
    values = gaussian(generator, n, d)
    values[:, 0] *= 100
    return values


def outliers(generator, n, d):
    values = gaussian(generator, n, d)
    values[generator.integers(n, size=1 + n // 1000)] *= 1e20
    return values


def large_offset(generator, n, d):
    return 1.8e9 + generator.standard_normal((n, d))


def lattice(generator, n, d):
    return generator.integers(1, 4, (n, d)).astype(np.float32)


def heavy_tails(generator, n, d):
    return np.exp(2 * gaussian(generator, n, d))


ALL = (
    gaussian,
    identical,
    half_identical,
    sorted_by_distance,
    far_clusters,
    one_huge_column,
    outliers,
    large_offset,
    lattice,
    heavy_tails,
)


def rows_and_queries(make, n_rows, n_values, n_queries, seed=0):
    """Queries are drawn from the same matrix as the rows, and then taken out of it."""
    generator = np.random.default_rng(seed)
    values = make(generator, n_rows + n_queries, n_values)
    taken = generator.choice(len(values), n_queries, replace=False)
    return np.delete(values, taken, axis=0), values[taken]
