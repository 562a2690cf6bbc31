"""How a table becomes the values and the categories of its rows."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nearvote_client.arrays import as_text
from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.tables import match_names
from nearvote_client.wire import Array, Table
from nearvote_kernels import MAX_FEATURES, Space

from .categories import Words
from .cells import Faults, as_days, as_numbers, as_truths
from .roles import Feature


class Encoded(NamedTuple):
    values: Array
    """(rows, n_values), in float32 only if that changes no value."""
    categories: list[Words]
    faults: Faults
    missing: Table
    """For each feature that some rows lack, which those are."""


@dataclass(frozen=True)
class Schema:
    columns: tuple[Feature, ...]
    """All that the fit was given."""
    imputes: bool

    def __post_init__(self) -> None:
        if (n_features := self.n_values + len(self.categories)) > MAX_FEATURES:
            raise InvalidInputError(
                f"there are {n_features:,} features; the limit is {MAX_FEATURES:,}"
            )

    @cached_property
    def features(self) -> dict[str, Feature]:
        return {feature.name: feature for feature in self.columns if feature.is_used}

    @cached_property
    def categories(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features.values() if feature.role == "category")

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each of the other features lies among the values."""
        numeric = [feature for feature in self.features.values() if feature.role != "category"]
        ends = np.cumsum([max(1, feature.width) for feature in numeric]).tolist()
        return {
            f.name: slice(end - max(1, f.width), end) for f, end in zip(numeric, ends, strict=True)
        }

    @cached_property
    def n_values(self) -> int:
        return max((span.stop for span in self.spans.values()), default=0)

    @cached_property
    def is_plain(self) -> Array:
        """For each value, whether it is a named column of its own."""
        plain = np.zeros(self.n_values, np.bool_)
        plain[
            [span.start for name, span in self.spans.items() if not self.features[name].width]
        ] = True
        return plain

    def encode(self, table: Table) -> Encoded:
        table, faults = self._matching(table), Faults()
        n_rows = len(next(iter(table.values())))
        parts, missing = [], Table()
        for name in self.spans:
            feature = self.features[name]
            convert = {"date": as_days, "boolean": as_truths}.get(feature.role, as_numbers)
            parts.append(
                convert(table[name], feature.what, faults).reshape(n_rows, max(1, feature.width))
            )
        dtype = np.float32 if all(part.dtype.char in "f?" for part in parts) else np.float64
        if len(parts) == 1:
            values = parts[0].astype(dtype, copy=False)
        else:
            values = np.concatenate(parts or [np.empty((n_rows, 0), dtype)], axis=1, dtype=dtype)
        if (self.is_plain.any() or not self.imputes) and (gaps := np.isnan(values)).any():
            values = self._fill_values(values, gaps, missing)
        categories = [
            self._words(feature, table[feature.name], missing) for feature in self.categories
        ]
        if len(missing) == len(self.features):
            is_empty = np.all(list(missing.values()), axis=0) & (
                gaps.all(axis=1) if self.spans else True
            )
            for row in np.flatnonzero(is_empty).tolist():
                faults.setdefault(row, "every feature is missing")
        return Encoded(values, categories, faults, missing)

    def _fill_values(self, values: Array, gaps: Array, missing: Table) -> Array:
        """A gap in a vector stays, and unless the metric skips it, is a fault."""
        fills = np.full(self.n_values, np.nan)
        for name, span in self.spans.items():
            feature, lacking = self.features[name], np.asarray(gaps[:, span].any(axis=1))
            if lacking.any() and not (feature.width and self.imputes):
                missing[name], fills[span] = lacking, feature.fill if self.imputes else np.nan
        with np.errstate(over="ignore"):
            narrowed = fills.astype(values.dtype)
        return np.where(
            gaps, narrowed if np.array_equal(narrowed, fills, equal_nan=True) else fills, values
        )

    def _words(self, feature: Feature, column: Array, missing: Table) -> Words:
        words = Words.of(column.reshape(-1)).cleaned(feature.keeps_na)
        if None not in words.words:
            return words
        missing[feature.name] = words.each([word is None for word in words.words], np.bool_)
        return (
            words._replace(words=[word or str(feature.fill) for word in words.words])
            if self.imputes
            else words
        )

    def _matching(self, table: Table) -> Table:
        """The model's columns by name. If either side has no names, by position."""
        if not table:
            raise InvalidInputError("the rows have no columns")
        matched = match_names(self.features, table)
        is_numbered = "0" in table and list(table) == [str(i) for i in range(len(table))]
        if "" in table or "" in self.features or (is_numbered and not matched):
            return self._by_position([c if c.ndim == 2 else c[:, None] for c in table.values()])
        if absent := [name for name in self.features if name not in matched]:
            more = f" (and {len(absent) - 5} more)" if len(absent) > 5 else ""
            raise InvalidInputError(
                f"the rows have no column {', '.join(map(repr, absent[:5]))}{more}"
            )
        columns = {name: table[spelling] for name, spelling in matched.items()}
        for name, column in columns.items():
            width, given = (
                max(1, self.features[name].width),
                column.shape[1] if column.ndim == 2 else 1,
            )
            if given != width and len(column):
                raise InvalidInputError(f"column {name!r} has {given} values a row, not {width}")
        return columns

    def _by_position(self, parts: list[Array]) -> Table:
        """The rows may have the columns that the fit was given, or only those in use."""
        n_given = sum(part.shape[1] for part in parts)
        for layout in (self.features.values(), self.columns):
            widths = [max(1, feature.width) for feature in layout]
            if not len(parts[0]):
                return {
                    feature.name: np.empty((0, width))
                    for feature, width in zip(layout, widths, strict=True)
                }
            if n_given != sum(widths):
                continue
            if [part.shape[1] for part in parts] != widths:
                if len(parts) > 1 and any(part.dtype.kind not in "fib" for part in parts):
                    parts = [as_text(part.ravel()).reshape(part.shape) for part in parts]
                matrix = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
                parts = [
                    matrix[:, end - width : end]
                    for width, end in zip(widths, accumulate(widths), strict=True)
                ]
            return {feature.name: part for feature, part in zip(layout, parts, strict=True)}
        n_features = self.n_values + len(self.categories)
        raise InvalidInputError(f"the model has {n_features} features, and the rows have {n_given}")

    def faults(self, values: Array, space: Space) -> Faults:
        """The rows that have no distance, and why."""
        return {
            row: f"{'the row' if column is None else self._describe(column)} {reason}"
            for row, (column, reason) in space.faults(values).items()
        }

    def require_sound(self, values: Array, space: Space) -> None:
        # A block at a time, so that a million bad rows do not make a million messages.
        for start in range(0, len(values), 16_384):
            for row, reason in self.faults(values[start : start + 16_384], space).items():
                raise RowError(start + row, reason)

    def _describe(self, column: int) -> str:
        name, span = next((name, span) for name, span in self.spans.items() if column < span.stop)
        feature = self.features[name]
        if not name:
            return f"column {column}"
        return f"value {column - span.start} of {feature.what}" if feature.width else feature.what
