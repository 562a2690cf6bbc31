"""Chebyshev, Hamming and Minkowski, which only the tree's kernel computes."""

import numpy as np

from .best import CHEBYSHEV, HAMMING, MINKOWSKI
from .jit import compiled, inlined
from .structs import Pointer, Record, recast
from .vectors import Vector, differs, greater, lesser, magnitude, splat_like, square_root

_ROOTS = 4
"""A vector has no pow, so the fraction of p is taken to this many bits, as square roots."""


@inlined
def combined(table: Record, keys: Vector, terms: Vector) -> Vector:
    return greater(keys, terms) if table.family == CHEBYSHEV else keys + terms


@inlined
def least_term(table: Record, difference: Vector) -> Vector:
    """The term itself, unless `is_rounded`; and then less."""
    if table.family == HAMMING:
        return differs(difference, splat_like(0.0, difference))
    term = root = magnitude(difference)
    for _ in range(1, int(table.degree)):
        term = term * root
    fraction = table.degree - int(table.degree)
    for _ in range(_ROOTS):
        if not fraction:
            break
        root, fraction = square_root(root), 2 * fraction
        if fraction >= 1:
            term, fraction = term * root, fraction - 1
    return term * lesser(root, splat_like(1.0, root)) if fraction else term


@inlined
def is_rounded(table: Record) -> bool:
    return bool(table.family == MINKOWSKI and table.degree * 2**_ROOTS % 1)


@compiled()
def powered_key(table: Record, row: int, point: Pointer) -> float:
    key = 0.0
    for c in range(table.n_values):
        at = row * table.n_values + c
        value = (
            recast(table.values, np.float64)[at]
            if table.is_double
            else recast(table.values, np.float32)[at]
        )
        key += abs((value - point[c]) * table.weights[c]) ** table.degree
    return key
