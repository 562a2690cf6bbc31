"""How a table becomes the values and the categories of its rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array, Table
from nearvote_kernels import MAX_FEATURES, Space

from .categories import Words
from .cells import Faults, as_days, as_numbers, as_truths, require_no_faults
from .matching import match_columns, spans_of
from .roles import Feature

_CHECKED_ROWS = 16_384
"""Rows are checked this many at a time, so that a million bad rows make no million messages."""
_CONVERTERS = {"date": as_days, "boolean": as_truths}


class Encoded(NamedTuple):
    """Rows as a schema reads them, before their categories are given codes."""

    values: Array
    """(n_rows, n_values), in float32 only if that changes no value."""
    categories: list[Words]
    faults: Faults
    missing: Table
    """For each feature that some rows lack, a mask (n_rows,) of those rows."""


@dataclass(frozen=True)
class Schema:
    """The columns of a model, and where each goes in an encoded row."""

    columns: tuple[Feature, ...]
    """All that the fit was given, whether in use or not."""
    imputes: bool
    """Whether a missing value is filled in. If not, the metric skips it."""

    def __post_init__(self) -> None:
        if self.n_features > MAX_FEATURES:
            raise InvalidInputError(
                f"there are {self.n_features:,} features; the limit is {MAX_FEATURES:,}"
            )

    @cached_property
    def features(self) -> dict[str, Feature]:
        """The columns that are in use, by name."""
        return {feature.name: feature for feature in self.columns if feature.is_used}

    @cached_property
    def categories(self) -> tuple[Feature, ...]:
        """The features that are categories, in the order of their codes."""
        return tuple(feature for feature in self.features.values() if feature.role == "category")

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each of the other features lies among the values."""
        return spans_of(feature for feature in self.features.values() if feature.role != "category")

    @cached_property
    def n_values(self) -> int:
        return max((span.stop for span in self.spans.values()), default=0)

    @property
    def n_features(self) -> int:
        """How many values and categories a row has."""
        return self.n_values + len(self.categories)

    @cached_property
    def is_plain(self) -> Array:
        """A mask (n_values,) of the values that are columns of their own, not part of a vector."""
        is_plain = np.zeros(self.n_values, np.bool_)
        for name, span in self.spans.items():
            is_plain[span] = not self.features[name].width
        return is_plain

    def encode(self, table: Table) -> Encoded:
        """Read a table's rows. A bad cell is noted in the result, and a bad table is an error."""
        table = match_columns(table, self.features, self.columns)
        faults = Faults()
        missing = Table()
        values = self._read_values(table, faults)
        filled = self._fill_gaps(values, missing)
        categories = [
            self._read_words(feature, table[feature.name], missing) for feature in self.categories
        ]
        if len(missing) == len(self.features):
            # A vector is noted as missing if it has any gap, so look at the values too.
            is_empty = np.all(list(missing.values()), axis=0) & np.isnan(values).all(axis=1)
            for row in np.flatnonzero(is_empty).tolist():
                faults.setdefault(row, "every feature is missing")
        return Encoded(filled, categories, faults, missing)

    def _read_values(self, table: Table, faults: Faults) -> Array:
        """Return the numeric features side by side (n_rows, n_values), with NaN for gaps."""
        n_rows = len(next(iter(table.values())))
        parts = []
        for name in self.spans:
            feature = self.features[name]
            convert = _CONVERTERS.get(feature.role, as_numbers)
            numbers = convert(table[name], feature.description, faults)
            parts.append(numbers.reshape(n_rows, feature.n_columns))
        fits_float32 = all(part.dtype.char in "f?" for part in parts)
        dtype = np.float32 if fits_float32 else np.float64
        if not parts:
            return np.empty((n_rows, 0), dtype)
        if len(parts) == 1:
            return parts[0].astype(dtype, copy=False)
        return np.concatenate(parts, axis=1, dtype=dtype)

    def _fill_gaps(self, values: Array, missing: Table) -> Array:
        """Return the values with any gaps imputed, and note those gaps in `missing`.

        A gap in a vector is never filled. Unless the metric skips it, it fails its row later.
        """
        if self.imputes and not self.is_plain.any():
            return values
        gaps = np.isnan(values)
        if not gaps.any():
            return values
        fills = np.full(self.n_values, np.nan)
        for name, span in self.spans.items():
            feature = self.features[name]
            if feature.width and self.imputes:
                continue
            has_gap = np.asarray(gaps[:, span].any(axis=1))
            if has_gap.any():
                missing[name] = has_gap
                if self.imputes:
                    fills[span] = feature.fill
        # The values stay in float32 only if that holds every fill exactly.
        with np.errstate(over="ignore"):
            narrowed = fills.astype(values.dtype)
        if np.array_equal(narrowed, fills, equal_nan=True):
            return np.where(gaps, narrowed, values)
        return np.where(gaps, fills, values)

    def _read_words(self, feature: Feature, column: Array, missing: Table) -> Words:
        """Return a category's words with any gaps imputed, and note those gaps in `missing`."""
        words = Words.of(column.reshape(-1)).cleaned(feature.keeps_na)
        if None not in words.words:
            return words
        missing[feature.name] = words.spread([word is None for word in words.words], np.bool_)
        if not self.imputes:
            return words
        return words._replace(words=[word or str(feature.fill) for word in words.words])

    def faults(self, values: Array, space: Space) -> Faults:
        """Return the rows of `values` (n_rows, n_values) that have no distance, and why."""
        return {
            row: f"{self._describe(column)} {reason}"
            for row, (column, reason) in space.faults(values).items()
        }

    def require_sound(self, values: Array, space: Space) -> None:
        """Raise `RowError` for the first row of `values` that has no distance."""
        for start in range(0, len(values), _CHECKED_ROWS):
            faults = self.faults(values[start : start + _CHECKED_ROWS], space)
            require_no_faults(faults, first_row=start)

    def _describe(self, column: int | None) -> str:
        """Name a column of the values as the user knows it. None stands for the whole row."""
        if column is None:
            return "the row"
        name = next(name for name, span in self.spans.items() if column < span.stop)
        if not name:
            return f"column {column}"
        feature = self.features[name]
        if feature.width:
            return f"value {column - self.spans[name].start} of {feature.description}"
        return feature.description
