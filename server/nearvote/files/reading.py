"""CSV and .npy files as named columns. CSV cells stay text until a column's use is known."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array

_SEPARATORS = ",;\t|"
_HEAD_LINES = 30


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, csv.Error) as error:
        raise InvalidInputError(f"cannot read {path}: {error}") from None


def read_npy(path: Path) -> Array:
    with _reading(path):
        array: Array = np.load(path, mmap_mode="r", allow_pickle=False)
    return np.atleast_1d(array)


class CsvFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path), path.open(encoding="utf-8-sig", newline="") as text:
            head = list(islice(text, _HEAD_LINES))
            tables = {mark: list(csv.reader(head, delimiter=mark)) for mark in _SEPARATORS}
        self._separator = max(tables, key=lambda mark: _regularity(tables[mark]))
        filled = [sum(bool(cell.strip()) for cell in row) for row in tables[self._separator]]
        if not any(filled):
            raise InvalidInputError(f"{path} is empty")
        # A title above the header fills fewer cells than the table's rows do.
        self._n_above = next(i for i, count in enumerate(filled) if count > max(filled) / 2)
        self._header = [cell.strip() for cell in tables[self._separator][self._n_above]]
        self.names = [name for name in self._header if name]
        """A column with no name, such as a saved index, is not offered."""
        if len(set(self.names)) < len(self.names):
            raise InvalidInputError(f"{path} has two columns named {max(self.names, key=self.names.count)!r}")

    def find(self, name: str) -> str:
        """The file's own spelling of a column's name."""
        alike = [own for own in self.names if own.casefold() == name.strip().casefold()]
        if name in self.names or len(alike) == 1:
            return name if name in self.names else alike[0]
        raise InvalidInputError(f"{self.path} has no column {name!r}; it has {', '.join(self.names[:30])}")

    def batches(self) -> Iterator[dict[str, Any]]:
        """Arrow columns of trimmed text. Rows in which every cell is empty are left out."""
        keys = [str(i) for i in range(len(self._header))]
        with _reading(self.path):
            reader = pyarrow.csv.open_csv(
                self.path,
                pyarrow.csv.ReadOptions(
                    skip_rows=self._n_above + 1, column_names=keys, block_size=4 << 20, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip(_SEPARATORS + " ") else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            )
            for batch in reader:
                columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
                is_filled = np.any([pc.binary_length(column).to_numpy() for column in columns], axis=0)
                yield {name: c.filter(is_filled) for name, c in zip(self._header, columns, strict=True) if name}

    def read(self) -> dict[str, Any]:
        batches = list(self.batches())
        return {name: pa.chunked_array([batch[name] for batch in batches], pa.string()) for name in self.names}

    def numbers(self, cells: Any) -> Array:
        """NaN where a cell is not plainly a number."""
        try:
            return np.asarray(pc.cast(cells, pa.float64()))
        except pa.ArrowInvalid:
            pass
        # Where commas do not separate cells they are decimal marks, unless all could mark thousands.
        has_decimals = pc.any(pc.match_substring_regex(cells, r"^[-+]?(0|\d{4,}),\d+$|,(\d{1,2}|\d{4,})$")).as_py()
        if self._separator != "," and has_decimals:
            cells = pc.replace_substring(cells, ",", ".")
        is_number = pc.match_substring_regex(cells, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
        return np.asarray(pc.cast(pc.if_else(is_number, cells, "nan"), pa.float64()))

    def require_numbers(self, name: str, cells: Any) -> Array:
        numbers = self.numbers(cells)
        for row in np.flatnonzero(np.isnan(numbers))[:1].tolist():
            raise InvalidInputError(f"{self.path}, row {row + 1}: {not_a_number(name, cells[row].as_py())}")
        return numbers

    def text(self, name: str, cells: Any) -> Array:
        text: Array = np.asarray(cells.to_pylist(), object)
        for row in np.flatnonzero(text == "")[:1].tolist():
            raise InvalidInputError(f"{self.path}, row {row + 1}: column {name!r} is empty")
        return text

    def labels(self, name: str, cells: Any, allow_fractions: bool = True) -> Array:
        """Integers or numbers if every cell is one and none is spelled like "007"; otherwise text."""
        if pc.all(pc.match_substring_regex(cells, r"^(0|-?[1-9]\d{0,17})$")).as_py():
            return np.asarray(pc.cast(cells, pa.int64()))
        is_code = pc.any(pc.match_substring_regex(cells, r"^[-+]?0\d|^\+\d+$|^\d{16,}$")).as_py()
        # A few odd cells among numbers are mistakes, and must not turn amounts into classes.
        if allow_fractions and not is_code and np.isnan(self.numbers(cells)).mean() < 0.1:
            return self.require_numbers(name, cells)
        return self.text(name, cells)


def not_a_number(name: str, cell: str) -> str:
    return f"column {name!r} is {f'{cell[:40]!r}, which is not a number' if cell else 'empty'}"


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """How well a separator fits: the most rows that it cuts into one number of cells, and that number."""
    widths = [len(row) for row in rows if len(row) > 1]
    return max(((widths.count(width), width) for width in widths), default=(0, 0))
