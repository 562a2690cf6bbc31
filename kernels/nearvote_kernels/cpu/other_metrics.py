"""Chebyshev, Hamming and Minkowski, which only the tree's kernel computes."""

from .arguments import CHEBYSHEV, HAMMING, MINKOWSKI, row_value
from .jit import compiled, inlined
from .simd import Vector, differs, greater, lesser, magnitude, splat_like, square_root
from .structs import Pointer, Record

_FRACTION_BITS = 4
"""A vector has no pow, so the fraction of p is taken to this many bits, as square roots."""


@inlined
def fold(table: Record, keys: Vector, terms: Vector) -> Vector:
    """Return the keys with one more term each."""
    if table.metric_kind == CHEBYSHEV:
        return greater(keys, terms)
    return keys + terms


@inlined
def least_term(table: Record, differences: Vector) -> Vector:
    """Return the terms of weighted differences t, or lower bounds on them if `is_rounded`.

    With p = n + b1 / 2 + b2 / 4 + ..., the term |t| ** p is |t| ** n times the j-th repeated
    square root of |t| for each bit bj that is set. The bits that are left over stand for a factor
    between 1 and the last root, so the lesser of those two gives a lower bound.
    """
    if table.metric_kind == HAMMING:
        return differs(differences, splat_like(0.0, differences))
    root = magnitude(differences)
    power = root
    for _ in range(1, int(table.degree)):
        power = power * root
    fraction = table.degree - int(table.degree)
    for _ in range(_FRACTION_BITS):
        if not fraction:
            break
        root = square_root(root)
        fraction *= 2
        if fraction >= 1:
            power = power * root
            fraction -= 1
    if fraction:
        return power * lesser(root, splat_like(1.0, root))
    return power


@inlined
def is_rounded(table: Record) -> bool:
    """Say whether the metric's power has more bits than `least_term` takes."""
    return bool(table.metric_kind == MINKOWSKI and (table.degree * 2**_FRACTION_BITS) % 1)


@compiled()
def minkowski_key(table: Record, row: int, point: Pointer) -> float:
    """Return a row's key before its categories count, with the power itself."""
    key = 0.0
    for column in range(table.n_values):
        difference = (row_value(table, row, column) - point[column]) * table.weights[column]
        key += abs(difference) ** table.degree
    return key
