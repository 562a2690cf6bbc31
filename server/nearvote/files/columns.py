"""A block's columns, as what a model takes.

A column's *kind* says how its cells are read: "number", "integer", "boolean", "date", "text", or
"typed" to keep the type that the file gives them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearvote_client import ModelInfo
from nearvote_client.errors import InvalidInputError
from nearvote_client.tables import Parsed, as_features, match_names
from nearvote_client.wire import Array, take_rows

from ..features.cells import TRUTH_WORDS, Faults
from .blocks import Block
from .sources import Sources
from .spelling import Spelling, is_text, without_nulls

_KIND_OF_ROLE = frozendict(
    number="number", boolean="boolean", date="date", category="text", vector="typed"
)


def feature_names(model: ModelInfo) -> list[str]:
    """Return the names of a model's features. A bare matrix has none."""
    return [name for name in model.features if name]


def feature_kinds(model: ModelInfo, block: Block, others: list[str]) -> dict[str, str]:
    """Return the kind of each column that a model takes.

    A model of a bare matrix takes all the block's columns but the `others`, in order.
    """
    if "" in model.features:
        return dict.fromkeys(remaining(block, others), "number")
    return {name: _KIND_OF_ROLE[model.roles[name]] for name in model.features}


def remaining(block: Block, others: list[str]) -> list[str]:
    """Return the names of a block's columns, without the `others`."""
    taken = match_names(others, block.columns).values()
    return [name for name in block.columns if name not in taken]


def read_features(
    block: Block, spelling: Spelling, kinds: dict[str, str], model: ModelInfo | None
) -> Parsed:
    """Read the columns named in `kinds`. The result shares its faults with the block."""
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
    """Yield up to `most` queries of one row each, with their places in their files."""
    n_left = most
    for block, spelling in sources.blocks(feature_names(model)):
        if not len(block):
            continue
        kinds = feature_kinds(model, block, list(model.targets))
        queries = read_features(block, spelling, kinds, model)
        for row in range(min(n_left, len(block))):
            yield block.place(row), parsed_rows(queries, slice(row, row + 1))
        n_left -= len(block)
        if n_left <= 0:
            return


def parsed_rows(parsed: Parsed, rows: slice) -> Parsed:
    """Return some of the rows, with their faults numbered from the first of them."""
    faults = {
        row - rows.start: reason
        for row, reason in parsed.faults.items()
        if rows.start <= row < rows.stop
    }
    return Parsed(take_rows(parsed.table, rows), faults)


def convert(cells: Any, kind: str, name: str, block: Block, spelling: Spelling) -> Any:
    """Return a column as an Arrow or NumPy array of this kind.

    Cells that do not fit the kind are noted in the block's faults.
    """
    try:
        return _convert(cells, kind, name, block.faults, spelling)
    except pa.ArrowException:
        raise InvalidInputError(
            f"{block.source}: column {name!r} holds {cells.type}, which cannot be used"
        ) from None


def _convert(cells: Any, kind: str, name: str, faults: Faults, spelling: Spelling) -> Any:
    if kind == "date":
        return spelling.times(cells, name, faults)
    if kind == "text":
        return _as_objects(cells if is_text(cells) else cells.cast(pa.string()))
    if pa.types.is_decimal(cells.type):
        # Going through text gives the float that is nearest to the decimal.
        return cells.cast(pa.string()).cast(pa.float64())
    if not is_text(cells):
        return cells
    if kind == "integer":
        return _integers(without_nulls(cells), name, faults)
    if kind == "boolean":
        cells = _truths_as_digits(cells)
    return spelling.numbers(cells, name, faults)


def _as_objects(text: Any) -> Array:
    """Return Python strings, with None for an empty cell. Equal cells share one string."""
    coded = text.dictionary_encode()
    words = [word or None for word in coded.dictionary.to_pylist()]
    positions = np.asarray(coded.indices.fill_null(len(words)))
    return np.asarray(np.array([*words, None], object)[positions])


def _truths_as_digits(text: Any) -> Any:
    """Replace words such as "yes" and "false" with "1" and "0"."""
    digits = pa.array([str(int(truth)) for truth in TRUTH_WORDS.values()])
    positions = pc.index_in(pc.ascii_lower(text), pa.array(TRUTH_WORDS))
    return pc.coalesce(digits.take(positions), text)


def _integers(text: Any, name: str, faults: Faults) -> Any:
    """Read integers without going through floats, which would round long ids."""
    is_integer = pc.match_substring_regex(text, r"^-?\d{1,18}(\.0+)?$").fill_null(True)
    for row in np.flatnonzero(pc.invert(is_integer)).tolist():
        word = text[row].as_py()
        faults.setdefault(row, f"column {name!r} is {word[:40]!r}, which is not an integer")
    digits = pc.replace_substring_regex(text, r"\.0+$", "")
    return pc.if_else(is_integer, digits, "0").cast(pa.int64())
