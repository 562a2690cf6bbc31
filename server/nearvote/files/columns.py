"""A block's columns, as what a model takes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearvote_client import ModelInfo
from nearvote_client.errors import InvalidInputError
from nearvote_client.tables import Parsed, as_features, match_names
from nearvote_client.wire import Array, take_rows

from ..features.cells import TRUTH_WORDS
from .blocks import Block
from .sources import Sources
from .spelling import Spelling, is_text, without_nulls

_KIND_OF_ROLE = {
    "number": "number",
    "boolean": "boolean",
    "date": "date",
    "category": "text",
    "vector": "typed",
}


def feature_kinds(model: ModelInfo, block: Block, others: list[str]) -> dict[str, str]:
    """A model of a bare matrix takes every column but the `others`, in order."""
    if "" not in model.features:
        return {name: _KIND_OF_ROLE[model.roles[name]] for name in model.features}
    return dict.fromkeys(remaining(block, others), "number")


def remaining(block: Block, others: list[str]) -> list[str]:
    taken = match_names(others, block.columns).values()
    return [name for name in block.columns if name not in taken]


def read_features(
    block: Block, spelling: Spelling, kinds: dict[str, str], model: ModelInfo | None
) -> Parsed:
    """The faults are the block's own."""
    if "" in block.columns:
        return Parsed(as_features(block.columns[""]).table, block.faults)
    columns = {
        name: convert(cells, kinds[name], name, block, spelling)
        for name, cells in block.select(kinds).items()
    }
    table, faults = as_features(columns, model.features if model else None)
    block.faults = faults | block.faults
    return Parsed(table, block.faults)


def first_queries(sources: Sources, model: ModelInfo, most: int) -> Iterator[tuple[str, Parsed]]:
    """One row at a time, each with its place in its file."""
    for block, spelling in sources.blocks(list(filter(None, model.features))):
        if len(block):
            queries = read_features(
                block, spelling, feature_kinds(model, block, list(model.targets)), model
            )
            yield from (
                (block.place(row), parsed_rows(queries, slice(row, row + 1)))
                for row in range(min(most, len(block)))
            )
            if (most := most - len(block)) <= 0:
                return


def parsed_rows(parsed: Parsed, rows: slice) -> Parsed:
    faults = {
        row - rows.start: reason
        for row, reason in parsed.faults.items()
        if rows.start <= row < rows.stop
    }
    return Parsed(take_rows(parsed.table, rows), faults)


def convert(cells: Any, kind: str, name: str, block: Block, spelling: Spelling) -> Any:
    """An Arrow or NumPy array. Cells that do not fit the kind are noted in the block's faults."""
    try:
        if kind == "date":
            return spelling.times(cells, name, block.faults)
        if kind == "text":
            return _as_objects(cells if is_text(cells) else cells.cast(pa.string()))
        if kind == "integer" and is_text(cells):
            return _integers(without_nulls(cells), name, block)
        if kind == "boolean" and is_text(cells):
            positions = pc.index_in(pc.ascii_lower(cells), pa.array(TRUTH_WORDS))
            cells = pc.coalesce(
                pa.array([str(int(truth)) for truth in TRUTH_WORDS.values()]).take(positions), cells
            )
        if pa.types.is_decimal(cells.type):
            return cells.cast(pa.string()).cast(pa.float64())
        return spelling.numbers(cells, name, block.faults) if is_text(cells) else cells
    except pa.ArrowException:
        raise InvalidInputError(
            f"{block.source}: column {name!r} holds {cells.type}, which cannot be used"
        ) from None


def _as_objects(text: Any) -> Array:
    """Equal cells share one string."""
    coded = text.dictionary_encode()
    words = np.array([*(word or None for word in coded.dictionary.to_pylist()), None], object)
    return np.asarray(words[np.asarray(coded.indices.fill_null(-1))])


def _integers(text: Any, name: str, block: Block) -> Any:
    is_integer = pc.match_substring_regex(text, r"^-?\d{1,18}(\.0+)?$").fill_null(True)
    for row in np.flatnonzero(pc.invert(is_integer)).tolist():
        block.faults.setdefault(
            row, f"column {name!r} is {text[row].as_py()[:40]!r}, which is not an integer"
        )
    return pc.if_else(is_integer, pc.replace_substring_regex(text, r"\.0+$", ""), "0").cast(
        pa.int64()
    )
