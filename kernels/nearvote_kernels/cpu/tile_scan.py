"""The kernel for wide tables: a block of queries scans the int8 tiles, one cell at a time.

Every query scans its nearest cell first, which brings its reach down so far that it can skip most
of the others. For each cell the queries are coded (coded_queries.py) and its tiles are screened
(screen.py). The rows that pass are verified at the end (shortlist.py).
"""

import numpy as np
from numba.types import float32, float64, int32, int64

from ..frame import MARGIN
from ..rows import Array
from . import coded_queries, shortlist, topk
from .arguments import (
    ANSWER_TYPES,
    INPUT_TYPES,
    new_batch,
    query_point,
    set_answer,
    set_inputs,
    table_at,
)
from .coded_queries import add_framed, frame_query, new_coded_queries
from .jit import array, entry_point, inlined
from .screen import screen_tile
from .shortlist import new_shortlists
from .structs import Record, Struct, keep_alive, pointer_to

TILE_LAYOUT = Struct(
    panels=pointer_to(int32),  # (n_tiles, TILE_ROWS / PANEL_ROWS, n_words, PANEL_ROWS) the codes
    lengths=pointer_to(float32),  # (n_positions,) of the decoded rows; NaN for padding
    tiles=pointer_to(float32),  # (n_tiles, 4) as in `TileLayout`
    first_copy=pointer_to(int32),  # (n_tiles,)
    visits=pointer_to(int64),  # (n_tiles,) the order in which to take each cell's tiles
    cell_starts=pointer_to(int64),  # (n_cells + 1,) into `visits`
    radii=pointer_to(float64),  # (n_cells,) no row is further from its cell's centre
    centres=pointer_to(float64),  # (n_cells, n_columns)
    weights=pointer_to(float64),  # (n_columns,) times the unit
    unit=float64,
    screen_error=float64,  # See `Metric.screen_error`.
    n_cells=int64,
    n_words=int64,  # How many words a row takes.
)
_layout_at = TILE_LAYOUT.at

_TILES_PER_TURN = 16
"""Threads that share a scan take turns at this many tiles."""


@inlined
def _nearest_cell(table: Record, layout: Record, batch: Record, coded: Record, query: int) -> int:
    """Return the cell whose centre is nearest to a query."""
    if layout.n_cells == 1:
        return 0
    point = query_point(table, batch, query)
    nearest = 0
    least_distance = np.inf
    for cell in range(layout.n_cells):
        distance = frame_query(table, layout, coded, point, cell)
        if distance < least_distance:
            nearest = cell
            least_distance = distance
    return nearest


@inlined
def _code_if_in_reach(
    table: Record,
    layout: Record,
    batch: Record,
    lists: Record,
    coded: Record,
    list_id: int,
    cell: int,
) -> None:
    """Give a list's query a slot, unless no row of the cell can be within its reach."""
    point = query_point(table, batch, lists.queries[list_id])
    length = frame_query(table, layout, coded, point, cell)
    reach = lists.reaches[list_id]
    if length * (1 - MARGIN) - layout.radii[cell] <= reach:
        add_framed(table, coded, list_id, reach, length)


@entry_point(int64, int64, array(int64), int64, int64, *INPUT_TYPES, *ANSWER_TYPES)
def scan_tiles(
    table_address: int,
    layout_address: int,
    which: Array,
    part: int,
    n_parts: int,
    points: Array,
    codes: Array,
    ranges: Array,
    limits: Array,
    live: Array,
    copy_limit: int,
    keys: Array,
    rows: Array,
    verified: Array,
) -> None:
    """Answer the queries listed in `which` from one of `n_parts` parts of the tiles.

    The arguments after `n_parts` are the fields of a `BatchInputs`, and of the `Neighbors` to fill.
    """
    table = table_at(table_address)
    layout = _layout_at(layout_address)
    batch = new_batch()
    set_inputs(batch, points, codes, ranges, limits, live, copy_limit)
    set_answer(batch, keys, rows, verified)

    n_lists = len(which)
    lists = new_shortlists()
    list_arrays = shortlist.allocate(lists, which, batch.k, layout.unit)
    coded = new_coded_queries()
    coded_arrays = coded_queries.allocate(table, coded, n_lists, layout.n_words)
    nearest_cells = np.empty(n_lists, np.int64)
    for list_id in range(n_lists):
        shortlist.start(table, batch, lists, list_id)
        nearest_cells[list_id] = _nearest_cell(table, layout, batch, coded, which[list_id])

    # The first pass takes each cell with the queries nearest to it, and the second with the rest.
    for is_first_pass in (True, False):
        for cell in range(layout.n_cells):
            coded.n_slots = 0
            for list_id in range(n_lists):
                is_nearest = nearest_cells[list_id] == cell
                if is_nearest == is_first_pass:
                    _code_if_in_reach(table, layout, batch, lists, coded, list_id, cell)
            if not coded.n_slots:
                continue
            for visit in range(layout.cell_starts[cell], layout.cell_starts[cell + 1]):
                tile = layout.visits[visit]
                is_in_part = n_parts == 1 or visit // _TILES_PER_TURN % n_parts == part
                if is_in_part and layout.first_copy[tile] < copy_limit:
                    screen_tile(table, layout, batch, lists, coded, tile)

    for list_id in range(n_lists):
        shortlist.shrink(table, batch, lists, list_id, 0)
        topk.sort(batch, which[list_id])
    keep_alive(list_arrays)
    keep_alive(coded_arrays)
