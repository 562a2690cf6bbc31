"""What screens and boxes see of a row: its point, then columns that stand in for its categories.

A category is seen only through its code modulo a small number. Codes that share a remainder look
equal, so a distance over these columns is never above the true one, whatever the number of categories.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..rows import MISSING_CODE, Array
from ..space import MAX_FEATURES, Space

ITSELF = -1
_MOST_ONE_HOT = 32
_REMAINDERS = 64
"""More would spend a tree's levels on one column of many categories."""


@dataclass(frozen=True)
class Columns:
    space: Space
    extras: Array
    """(n_extras, 3) int32: which code, its modulus, and the remainder that gives 1, or `ITSELF`."""

    @classmethod
    def remainders(cls, space: Space) -> Self:
        """One column for each category, for whatever asks only whether two of them differ."""
        return cls(
            space,
            np.array([(c, _REMAINDERS, ITSELF) for c in range(space.n_codes)], np.int32).reshape(
                -1, 3
            ),
        )

    @classmethod
    def for_screens(cls, space: Space, codes: Array) -> Self:
        if not (space.n_codes and space.metric.is_norm):
            return cls.remainders(space)
        most = min(_MOST_ONE_HOT, (MAX_FEATURES - space.n_values) // space.n_codes)
        moduli = [min(most, max(2, highest + 1)) for highest in codes.max(axis=0).tolist()]
        return cls(
            space,
            np.array([(c, m, hot) for c, m in enumerate(moduli) for hot in range(m)], np.int32),
        )

    def __len__(self) -> int:
        return self.space.n_values + len(self.extras)

    @cached_property
    def weights(self) -> Array:
        return np.concatenate([self.space.weights, self.space.code_factors[self.extras[:, 0]]])

    def of(self, points: Array, codes: Array) -> Array:
        """(..., len(self)) columns of points and their codes."""
        if not len(self.extras):
            return points
        sources, moduli, hot = self.extras.T
        remainders = (codes & 0x7FFFFFFF)[..., sources] % moduli
        extras = remainders if self.extras[0, 2] == ITSELF else remainders == hot
        if self.space.metric.skips_missing:
            extras = np.where(codes == MISSING_CODE, np.nan, extras)
        columns: Array = np.empty((*points.shape[:-1], len(self)), points.dtype)
        columns[..., : self.space.n_values], columns[..., self.space.n_values :] = points, extras
        return columns
