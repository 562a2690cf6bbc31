"""Streams a file through a model: one row out for each row in."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearvote_client import Decisions, Model
from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import CHUNK_BYTES, TEXT

from .reading import CsvFile, not_a_number, read_npy


class _Chunk(NamedTuple):
    queries: Any
    kept: dict[str, Any]
    faults: dict[int, str]
    """Causes that only the file's text shows."""


def score_file(model: Model, path: Path, output: Path, id_column: str | None, k: int | None) -> tuple[int, int]:
    """Returns (rows, failed rows). The output appears only once it is whole."""
    if output.suffix.lower() != ".csv":
        raise InvalidInputError(f"the output must be a .csv file, not {output.name}")
    if output.exists() and output.samefile(path):
        raise InvalidInputError("the output would overwrite the input")
    if id_column and (id_column == "error" or id_column.startswith("prediction")):
        raise InvalidInputError(f"the output has a column of its own named like {id_column!r}")
    sent: deque[_Chunk] = deque()

    def queries() -> Iterator[Any]:
        for chunk in _chunks(path, model.info().features, id_column):
            sent.append(chunk)
            yield chunk.queries

    n_rows = n_failed = 0
    partial = output.with_name(f".{output.name}.{os.getpid()}.partial")
    try:
        with partial.open("xb") as file:
            for decisions in model.decide_stream(queries(), k=k):
                table = _output_table(decisions, sent.popleft())
                pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not file.tell()))
                n_rows, n_failed = n_rows + len(table), n_failed + len(decisions.errors)
        if not n_rows:
            raise InvalidInputError(f"{path} has no rows")
        partial.replace(output)
    except OSError as error:
        raise InvalidInputError(f"cannot write {output}: {error.strerror or error}") from None
    finally:
        partial.unlink(missing_ok=True)
    return n_rows, n_failed


def _chunks(path: Path, features: dict[str, int], id_column: str | None) -> Iterator[_Chunk]:
    if path.suffix.lower() == ".npy":
        if id_column:
            raise InvalidInputError("a .npy file has no named columns, so --id cannot be used")
        matrix = read_npy(path)
        step = max(1, CHUNK_BYTES // max(1, matrix[:1].nbytes))
        for start in range(0, len(matrix), step):
            yield _Chunk(matrix[start : start + step].reshape(-1, matrix[0].size), {}, {})
        return
    file = CsvFile(path)
    kept = [file.find(id_column)] if id_column else []
    if "" in features:
        sources = {name: name for name in file.names if name not in kept}
    else:
        sources = {name: file.find(name) for name in features}
    for cells in file.batches():
        numbers = {name: file.numbers(cells[own]) for name, own in sources.items()}
        faults = {
            row: not_a_number(own, cells[own][row].as_py())
            for name, own in reversed(sources.items())
            for row in np.flatnonzero(np.isnan(numbers[name])).tolist()
        }
        yield _Chunk(numbers, {name: cells[name] for name in kept}, faults)


def _output_table(decisions: Decisions, chunk: _Chunk) -> Any:
    n_rows = len(next(iter(decisions.targets.values())))
    errors, failed = np.full(n_rows, None, TEXT), np.zeros(n_rows, np.bool_)
    for row, error in decisions.errors.items():
        errors[row], failed[row] = chunk.faults.get(row, error.reason), True
    columns = dict(chunk.kept)
    for target, values in decisions.targets.items():
        name = "prediction" if len(decisions.targets) == 1 else f"prediction_{target}"
        columns[name] = pa.array(values, pa.string() if values.dtype == TEXT else None, mask=failed)
    columns["error"] = pa.array(errors, pa.string())
    names = _defused(pa.array(list(columns))).to_pylist()
    return pa.table([_defused(c) if c.type == pa.string() else c for c in columns.values()], names)


def _defused(text: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    is_number = pc.match_substring_regex(text, r"^[-+]?\d+(\.\d+)?$")
    return pc.if_else(is_number, text, pc.replace_substring_regex(text, r"^([-=+@\t\r])", r"'\1"))
