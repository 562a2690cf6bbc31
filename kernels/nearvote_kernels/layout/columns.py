"""What screens and boxes see of a row: its point, then columns that stand in for its categories.

A category is seen only through its code modulo a small number. Codes that share a remainder look
equal, so a distance over these columns is never above the true one, however many categories there
are.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..rows import MISSING_CODE, Array
from ..space import MAX_FEATURES, Space

ITSELF = -1
"""Marks a column that holds the remainder itself, and not a one-hot flag."""
_MOST_ONE_HOT = 32
_REMAINDERS = 64
"""More would spend a tree's levels on one column of many categories."""


@dataclass(frozen=True)
class Columns:
    """The space's numeric columns, followed by the extra columns that stand in for categories."""

    space: Space
    extras: Array
    """(n_extras, 3) int32: which code, its modulus, and the remainder that gives 1, or `ITSELF`."""

    @classmethod
    def remainders(cls, space: Space) -> Self:
        """Give each category one column, for searches that ask only whether two codes differ."""
        extras = [(code, _REMAINDERS, ITSELF) for code in range(space.n_codes)]
        return cls(space, np.array(extras, np.int32).reshape(-1, 3))

    @classmethod
    def for_screens(cls, space: Space, codes: Array) -> Self:
        """Under a norm, give each column of `codes` (n_rows, n_codes) a few one-hot columns."""
        if not (space.n_codes and space.metric.is_norm):
            return cls.remainders(space)
        largest_modulus = min(_MOST_ONE_HOT, (MAX_FEATURES - space.n_values) // space.n_codes)
        extras: list[tuple[int, int, int]] = []
        for code, highest in enumerate(codes.max(axis=0).tolist()):
            modulus = min(largest_modulus, max(2, highest + 1))
            extras += [(code, modulus, remainder) for remainder in range(modulus)]
        return cls(space, np.array(extras, np.int32))

    def __len__(self) -> int:
        return self.space.n_values + len(self.extras)

    @cached_property
    def weights(self) -> Array:
        """The weight (n_columns,) of a difference in each column."""
        extra_weights = self.space.code_factors[self.extras[:, 0]]
        return np.concatenate([self.space.weights, extra_weights])

    def of(self, points: Array, codes: Array) -> Array:
        """Return the columns (..., n_columns) of points (..., n_values) and their codes."""
        if not len(self.extras):
            return points
        sources, moduli, hot_remainders = self.extras.T
        remainders = (codes & 0x7FFFFFFF)[..., sources] % moduli
        is_one_hot = hot_remainders[0] != ITSELF
        extras = (remainders == hot_remainders) if is_one_hot else remainders
        if self.space.metric.skips_missing:
            extras = np.where(codes == MISSING_CODE, np.nan, extras)
        columns: Array = np.empty((*points.shape[:-1], len(self)), points.dtype)
        columns[..., : self.space.n_values] = points
        columns[..., self.space.n_values :] = extras
        return columns
