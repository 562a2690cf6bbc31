"""The matrix of distances from queries to stored rows, in blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nearvote_client.errors import RowError
from nearvote_client.wire import CHUNK_BYTES, Array, Table, row_blocks
from nearvote_kernels import Queries

from ..snapshot.snapshot import RowLocations, Snapshot
from .request import errors_in

_BLOCK_COLUMNS = 16_384


@dataclass(frozen=True)
class DistanceBlock:
    first_row: int
    columns: slice
    distances: Array
    """(rows, columns). It is NaN in the rows of `errors`."""
    errors: dict[int, RowError]


def distance_columns(snapshot: Snapshot, ids: Array | None) -> RowLocations:
    """Return the stored rows to measure to: those with these ids, or all, oldest first."""
    snapshot.require_rows()
    if ids is None:
        return snapshot.all_locations()
    return snapshot.require(snapshot.definition.as_ids(ids))


def distance_blocks(
    snapshot: Snapshot,
    table: Table,
    locations: RowLocations,
    run: Callable[[Callable[[], Array]], Array],
) -> Iterator[DistanceBlock]:
    """Yield the matrix in blocks of about `CHUNK_BYTES`, and at least one even if it is empty.

    `run` is given the work of each block, and decides when to do it.
    """
    definition = snapshot.definition
    encoded = definition.encoder.query_rows(table)
    n_columns = len(locations.rows)
    block_width = max(1, min(n_columns, _BLOCK_COLUMNS))
    for rows in row_blocks(len(encoded.values), CHUNK_BYTES // 8 // block_width):
        block = Queries(encoded.values[rows], encoded.codes[rows])
        errors = errors_in(encoded.faults, rows)
        sound = np.delete(np.arange(len(block)), list(errors))
        queries = block[sound]
        for columns in row_blocks(n_columns, _BLOCK_COLUMNS):
            keys = np.full((len(block), columns.stop - columns.start), np.nan)
            keys[sound] = run(partial(snapshot.key_matrix, queries, locations.take(columns)))
            distances = definition.space.distances(keys)
            yield DistanceBlock(rows.start, columns, distances, {} if columns.start else errors)
