"""The load test's queries, encoded before it starts."""

import csv
import json
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InvalidInputError
from ..requests import ModelRequests
from ..results import ModelInfo
from ..sync import Model
from ..tables import match_names
from ..wire import TEXT, TIME, Array, Table, take_rows
from .callers import Request

_MOST_ROWS = 10_000
_MOST_CELLS = 1 << 23
_MOST_LINES_BEFORE_HEADER = 100


def requests_for(
    model: Model,
    rows_a_call: int = 1,
    k: int | None = None,
    source: Any = None,
    stored: bool = False,
) -> list[Request]:
    """Return encoded calls. `source` is a file's path, or rows.

    This makes one call itself, so that a mistake shows before the load.
    """
    info = model.info()
    builder = ModelRequests(info)
    wanted = max(1, min(_MOST_ROWS, _MOST_CELLS // info.n_features))
    if stored and (source is not None or info.pca):
        raise InvalidInputError(
            "stored rows cannot be used beside a file, or from a model with pca"
        )
    if isinstance(source, Path):
        source = _read(source, info, wanted)
    elif source is None:
        source = model.rows(sample=wanted).features if stored else _generated(info, wanted)
    parsed, n_rows = builder.table(source)
    if not n_rows:
        raise InvalidInputError("there are no queries")
    table = parsed.sound()
    starts = range(0, max(1, n_rows - rows_a_call + 1), rows_a_call)
    model.predict(take_rows(table, slice(1)), k=k)
    batches = (take_rows(table, np.arange(start, start + rows_a_call) % n_rows) for start in starts)
    return [
        [query.SerializeToString() for query in builder.queries(batch, {"k": k})]
        for batch in batches
    ]


def _generated(info: ModelInfo, n_rows: int) -> Table:
    generator = np.random.default_rng(0)

    def column(role: str, width: int) -> Array:
        if role == "category":
            return generator.integers(10, size=n_rows).astype(str).astype(TEXT)
        if role == "date":
            return generator.integers(10_000, 20_000, n_rows).astype("M8[D]").astype(TIME)
        values = generator.standard_normal((n_rows, width) if width else n_rows, np.float32)
        return values > 0 if role == "boolean" else values

    return {name: column(info.roles[name], width) for name, width in info.features.items()}


def _read(path: Path, info: ModelInfo, most: int) -> Any:
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r", allow_pickle=False)[:most]
        with path.open(encoding="utf-8-sig", newline="") as file:
            if path.suffix.lower() in (".jsonl", ".ndjson"):
                return list(islice(map(json.loads, filter(str.strip, file)), most))
            return list(islice(_records(file, info), most))
    except (OSError, ValueError, EOFError, csv.Error) as error:
        raise InvalidInputError(f"cannot read {path}: {error}") from None


def _records(lines: Iterator[str], info: ModelInfo) -> Iterator[dict[str, Any]]:
    """Read the model's features from each row of delimited text."""
    header_line, delimiter, header = _find_header(lines, info)
    matched = match_names(info.features, header)
    reader = csv.reader(lines, delimiter=delimiter)
    for cells in reader:
        if not any(map(str.strip, cells)):
            continue
        where = f"line {header_line + reader.line_num}"
        if len(cells) != len(header):
            raise ValueError(f"{where} has {len(cells)} cells, and the header {len(header)}")
        row = dict(zip(header, map(str.strip, cells), strict=True))
        yield {name: _cell(row[own], info.roles[name], where) for name, own in matched.items()}


def _find_header(lines: Iterator[str], info: ModelInfo) -> tuple[int, str, list[str]]:
    """Return the number, the delimiter and the cells of the first line that names every feature."""
    for number, line in enumerate(islice(lines, _MOST_LINES_BEFORE_HEADER), 1):
        for delimiter in ",;\t|":
            header = next(csv.reader([line], delimiter=delimiter), [])
            if len(match_names(info.features, header)) == len(info.features):
                return number, delimiter, header
    features = ", ".join(map(repr, info.features))
    raise ValueError(f"no header names the model's features: {features[:300]}")


def _cell(text: str, role: str, where: str) -> Any:
    """Send numbers as numbers, as a real caller would. The server reads the rest from text."""
    if role != "number":
        return text
    try:
        return math.nan if text.upper() in ("", "NA", "N/A", "NULL") else float(text)
    except ValueError:
        raise ValueError(f"{where}: {text!r} is not a plain number with a decimal point") from None
