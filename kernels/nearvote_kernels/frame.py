"""The coordinates in which screens work, and the margins that they all share.

A screen sees `clip((point - centre) * weight * unit)`. Centring saves the digits that an offset
would take, the unit is a power of two that brings ordinary rows near 1, and clipping keeps outliers
finite. Clipping never moves two points apart, so a lower bound on the clipped distance holds for
the true one.
"""

import math

import numpy as np

from .rows import Array
from .space import KEY_SLACK, Space

CLIP = 2.0**40
SMALLEST_SCALE = 2.0**-40
MARGIN = 2.0**-20
"""Sixteen float32 roundings: more than any short chain of operations in a screen can lose."""


def sample_rows(n_rows: int, size: int) -> Array:
    """Return up to `size` row numbers in rising order, chosen at random with a fixed seed."""
    generator = np.random.default_rng(0)
    return np.sort(generator.choice(n_rows, min(size, n_rows), replace=False))


def unit_for(offsets: Array) -> float:
    """Return the power of two that brings the median row's largest coordinate near 1.

    `offsets` (n_rows, n_columns) are the rows' weighted offsets from their centres.
    """
    extents = np.abs(offsets).max(axis=1, initial=0)
    extents = extents[extents > 0]
    if not len(extents):
        return 1.0
    _, exponent = math.frexp(np.median(extents))
    return 2.0 ** -max(-400, min(400, exponent))


def to_frame(points: Array, centre: Array, scaled_weights: Array) -> Array:
    """Return the float32 screen coordinates of `points` (..., n_columns).

    `scaled_weights` (n_columns,) are the columns' weights times the unit.
    """
    offsets = points - centre
    offsets *= scaled_weights
    offsets.clip(-CLIP, CLIP, out=offsets)
    return offsets.astype(np.float32)


def reach_of(keys: Array, space: Space, unit: float) -> Array:
    """Return, for each key, a screen distance that no row with at most that key exceeds."""
    distances = (keys + KEY_SLACK) ** (1 / space.metric.degree)
    return np.asarray(distances * unit * (1 + MARGIN))
