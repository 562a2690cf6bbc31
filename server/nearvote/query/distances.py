"""The distance matrix, in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nearvote_client.errors import RowError
from nearvote_client.wire import CHUNK_BYTES, Array, Table
from nearvote_kernels import Queries

from ..snapshot.snapshot import RowLocations, Snapshot
from .request import errors_in, steps

_BLOCK_COLUMNS = 16_384


@dataclass(frozen=True)
class DistanceBlock:
    first_row: int
    columns: slice
    distances: Array
    errors: dict[int, RowError]


def distance_blocks(
    snapshot: Snapshot, table: Table, places: RowLocations
) -> Iterator[DistanceBlock]:
    """At least one block, even for no rows or no columns."""
    definition, n_columns = snapshot.definition, len(places.rows)
    values, codes, faults, *_ = definition.encoder.query_rows(table)
    for rows in steps(len(values), CHUNK_BYTES // 8 // max(1, min(n_columns, _BLOCK_COLUMNS))):
        block, errors = Queries(values[rows], codes[rows]), errors_in(faults, rows)
        queries = block[sound := np.delete(np.arange(len(block)), list(errors))]
        for columns in steps(n_columns, _BLOCK_COLUMNS):
            keys = np.full((len(block), columns.stop - columns.start), np.nan)
            keys[sound] = snapshot.key_matrix(queries, places.take(columns))
            yield DistanceBlock(
                rows.start,
                columns,
                definition.space.distances(keys),
                {} if columns.start else errors,
            )


def distance_columns(snapshot: Snapshot, ids: Array | None) -> RowLocations:
    snapshot.require_rows()
    return snapshot.all_places() if ids is None else snapshot.require(ids)
