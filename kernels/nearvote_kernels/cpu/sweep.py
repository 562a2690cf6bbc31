"""The kernel for wide tables: a block of queries sweeps the int8 tiles, one cell at a time.

It is the screen of cuda/src/screen_int8.cu: one threshold for each query and tile. Every query
sweeps its own cell first, so that it can skip most of the others.
"""

import numpy as np
from numba.types import float32, float64, int32, int64

from ..frame import CLIP, MARGIN, SMALLEST_SCALE
from ..layout.tiles import ERROR, ERROR_PER_VALUE, INNER, OUTER, SCALE, TILE_ROWS
from ..rows import Array
from . import shortlist
from .best import BATCH_TYPES, finish, is_eligible, new_batch, open_batch, table_at
from .jit import array, compiled, entry_point, inlined
from .panels import INSTRUCTIONS, PANEL_ROWS, rows_at_least, score_panel
from .structs import Pointer, Record, Struct, advance, keep_alive, recast, start_of
from .vectors import lowest_bit

SHELLS = Struct(
    panels=[int32],  # (n_tiles, TILE_ROWS / PANEL_ROWS, n_words, PANEL_ROWS)
    lengths=[float32],  # (n_positions) of the coded rows; NaN for padding
    tiles=[float32],
    first_copy=[int32],
    visits=[int64],  # (n_tiles) the order in which to take each cell's tiles
    cell_starts=[int64],
    radii=[float64],  # (n_cells) no row is further from the centre
    centres=[float64],
    weights=[float64],
    unit=float64,
    screen_error=float64,
    n_cells=int64,
    n_words=int64,
)
_MEMBERS = Struct(
    # The queries that sweep the current cell, quantised about its centre.
    lists=[int64],  # each member's shortlist
    words=[int32],  # (n_members, stride) int8 codes, or under Manhattan floats
    lengths=[float64],
    errors=[float64],
    scales=[float64],
    halves=[float64],  # 1 / (2 * scale)
    biases=[float64],  # what the rows' offset adds to each dot product
    reaches=[float64],
    least=[int32],  # the threshold for the current tile
    # Those of them that the current tile can concern.
    active=[int64],
    offsets=[int64],  # into `words`
    thresholds=[int32],
    scores=[int32],  # (_AT_ONCE, PANEL_ROWS)
    framed=[float64],  # (n_columns) one query
    size=int64,
    stride=int64,
)
_shells_at, _new_members, _new_lists = SHELLS.at, _MEMBERS.new, shortlist.SHORTLISTS.new
_AT_ONCE, _LEVELS, _ROW_OFFSET = (
    INSTRUCTIONS.queries,
    INSTRUCTIONS.query_levels,
    INSTRUCTIONS.row_offset,
)
_NEVER = 2**31 - 1
_RUN = 16
"""Threads that share a sweep take turns at this many tiles."""
_any_order = compiled(fastmath={"reassoc", "nsz"})


@_any_order
def _frame(table: Record, shells: Record, point: Pointer, cell: int, framed: Pointer) -> float:
    """As frame.to_frame. Returns the length."""
    centre, weights = advance(shells.centres, cell * table.n_columns), shells.weights
    for column in range(table.n_columns):
        framed[column] = _frame_value(point[column], centre[column], weights[column])
    squares = magnitudes = 0.0
    for column in range(table.n_columns):
        squares += framed[column] * framed[column]
        magnitudes += abs(framed[column])
    return float(np.sqrt(squares)) if table.is_squared else magnitudes


@compiled(forceinline=True, fastmath=False)
def _frame_value(value: float, centre: float, weight: float) -> float:
    return min(max((value - centre) * weight, -CLIP), CLIP)


@_any_order
def _enlist(table: Record, members: Record, length: float) -> None:
    """Quantise the framed query as the next member."""
    member, framed, n_columns = members.size, members.framed, table.n_columns
    words = advance(members.words, member * members.stride)
    if table.is_squared:
        highest_bits = 0  # Integers vectorise, and order as these floats do.
        for column in range(n_columns):
            highest_bits = max(highest_bits, int(np.float64(abs(framed[column])).view(np.int64)))
        scale = max(
            float(np.int64(highest_bits).view(np.float64)) * (1 + MARGIN) / _LEVELS, SMALLEST_SCALE
        )
        codes, per_step, total, squares, residuals = (
            recast(words, np.int8),
            1 / scale,
            0.0,
            0.0,
            0.0,
        )
        for column in range(n_columns):
            steps = framed[column] * per_step
            code = np.rint(steps)
            codes[column] = np.int32(code)
            total, squares, residuals = (
                total + code,
                squares + code * code,
                residuals + (steps - code) ** 2,
            )
        members.scales[member], members.halves[member] = scale, per_step / 2
        members.lengths[member], members.biases[member] = (
            np.sqrt(squares) * scale,
            _ROW_OFFSET * total,
        )
        members.errors[member] = (np.sqrt(residuals) + ERROR_PER_VALUE * np.sqrt(n_columns)) * scale
    else:
        for column in range(n_columns):
            recast(words, np.float32)[column] = framed[column]
        members.lengths[member], members.errors[member] = length, MARGIN * (length + SMALLEST_SCALE)
    if length >= CLIP / 2:
        members.errors[member] = np.inf  # A clipped query may be anywhere beyond its code.
    members.size += 1


@inlined
def _choose_active(table: Record, shells: Record, members: Record, tile: Pointer) -> int:
    """Find each member's threshold, and list those within reach of the tile."""
    inner, outer, error = np.float64(tile[INNER]), np.float64(tile[OUTER]), np.float64(tile[ERROR])
    per_step, size, is_squared = 1 / np.float64(tile[SCALE]), members.size, table.is_squared
    lengths, errors, reaches, least = (
        members.lengths,
        members.errors,
        members.reaches,
        members.least,
    )
    halves, biases, inflation = members.halves, members.biases, 1 + MARGIN + shells.screen_error
    for i in range(size):
        length, widened = lengths[i], reaches[i] + errors[i] + error
        gap = max(length * (1 - MARGIN) - outer, inner * (1 - MARGIN) - length)
        if is_squared:
            excess = (length * length + inner * inner) * (1 - MARGIN) - widened * widened * (
                1 + MARGIN
            )
            score = np.int32(
                min(max(excess * (halves[i] * per_step) + biases[i] - 1, -_NEVER), _NEVER)
            )
        else:
            score = np.int32(-np.float32(widened * inflation).view(np.int32))
        least[i] = np.int32(_NEVER) if gap > widened * (1 + MARGIN) else score
    n_active, active, offsets, thresholds = 0, members.active, members.offsets, members.thresholds
    stride = members.stride
    for i in range(size):
        active[n_active], offsets[n_active], thresholds[n_active] = i, i * stride, least[i]
        n_active += least[i] != _NEVER
    for i in range(n_active, n_active + _AT_ONCE):
        offsets[i], thresholds[i] = 0, _NEVER
    return n_active


@compiled()
def _take_hits(
    table: Record,
    shells: Record,
    batch: Record,
    lists: Record,
    members: Record,
    start: int,
    first: int,
    last: int,
) -> None:
    """Shortlist the hits of the active members `first` to `last`, in the panel at position `start`."""
    tile = advance(shells.tiles, 4 * (start // TILE_ROWS))
    for slot in range(first, last):
        scores = advance(members.scores, (slot - first) * PANEL_ROWS)
        hits = rows_at_least(scores, members.thresholds[slot])
        if not hits:
            continue
        member = members.active[slot]
        own, error = members.lists[member], members.errors[member] + tile[ERROR]
        while hits:
            i = lowest_bit(hits)
            hits &= hits - 1
            length = np.float64(shells.lengths[start + i])
            if np.isnan(length):
                continue
            if table.is_squared:
                squares = members.lengths[member] ** 2 + length * length
                cross = (
                    2 * members.scales[member] * tile[SCALE] * (scores[i] - members.biases[member])
                )
                if squares * (1 - MARGIN) - cross > (lists.reaches[own] + error) ** 2 * (
                    1 + MARGIN
                ):
                    continue  # The test below, without its roots.
                lower = np.sqrt(max(squares * (1 - MARGIN) - cross, 0.0))
                upper = np.sqrt(squares * (1 + MARGIN) - cross)
            else:
                distance = np.float64(np.int32(-scores[i]).view(np.float32))
                lower, upper = (
                    distance * (1 - shells.screen_error),
                    distance * (1 + 2 * shells.screen_error),
                )
            if lower - error > lists.reaches[own]:
                continue
            is_restricted = batch.has_live or batch.has_filter
            if not is_restricted or is_eligible(
                table, batch, lists.queries[own], table.order[start + i]
            ):
                shortlist.add(table, batch, lists, own, start + i, lower - error, upper + error)
        members.reaches[member] = lists.reaches[own]


@compiled()
def _sweep_tile(
    table: Record, shells: Record, batch: Record, lists: Record, members: Record, tile: int
) -> None:
    shape = advance(shells.tiles, 4 * tile)
    n_active = _choose_active(table, shells, members, shape)
    n_words, words, scores, scale = shells.n_words, members.words, members.scores, shape[SCALE]
    for start in range(tile * TILE_ROWS, (tile + 1) * TILE_ROWS, PANEL_ROWS):
        panel, first = advance(shells.panels, start * n_words), 0
        while first < n_active:
            offsets, least = advance(members.offsets, first), advance(members.thresholds, first)
            count = 1 if n_active - first <= 2 else _AT_ONCE
            if table.is_squared and count > 1:
                is_hit = score_panel(
                    _AT_ONCE, False, panel, n_words, scale, words, offsets, least, scores
                )
            elif table.is_squared:
                is_hit = score_panel(1, False, panel, n_words, scale, words, offsets, least, scores)
            elif count > 1:
                is_hit = score_panel(
                    _AT_ONCE, True, panel, n_words, scale, words, offsets, least, scores
                )
            else:
                is_hit = score_panel(1, True, panel, n_words, scale, words, offsets, least, scores)
            if is_hit:
                _take_hits(
                    table, shells, batch, lists, members, start, first, min(first + count, n_active)
                )
            first += count


@compiled()
def _allocate(
    table: Record, shells: Record, batch: Record, lists: Record, members: Record, n_lists: int
) -> tuple[Array, ...]:
    """Point the two structs at new scratch, which the caller must keep alive."""
    lists.capacity = 6 * batch.k + 256
    members.stride = shells.n_words * (1 if table.is_squared else 4)
    room = n_lists + _AT_ONCE + 8
    wholes, reals, smalls = (
        np.empty((4, room), np.int64),
        np.empty((9, room)),
        np.empty((2, room), np.int32),
    )
    lists.sizes, members.lists = start_of(wholes[0]), start_of(wholes[1])
    members.active, members.offsets = start_of(wholes[2]), start_of(wholes[3])
    lists.bounds, lists.reaches, lists.spare = (
        start_of(reals[0]),
        start_of(reals[1]),
        start_of(reals[2]),
    )
    members.lengths, members.errors, members.scales = (
        start_of(reals[3]),
        start_of(reals[4]),
        start_of(reals[5]),
    )
    members.halves, members.biases, members.reaches = (
        start_of(reals[6]),
        start_of(reals[7]),
        start_of(reals[8]),
    )
    members.least, members.thresholds = start_of(smalls[0]), start_of(smalls[1])
    n_entries = n_lists * lists.capacity
    positions, spans, uppers = (
        np.empty(n_entries, np.int64),
        np.empty(2 * n_entries),
        np.empty(n_lists * batch.k),
    )
    unused_rows, framed = np.zeros(batch.k, np.int64), np.empty(table.n_columns)
    words, scores = (
        np.zeros(n_lists * members.stride, np.int32),
        np.empty(_AT_ONCE * PANEL_ROWS, np.int32),
    )
    lists.positions, lists.spans, lists.uppers = (
        start_of(positions),
        start_of(spans),
        start_of(uppers),
    )
    lists.unused_rows, members.framed = start_of(unused_rows), start_of(framed)
    members.words, members.scores = start_of(words), start_of(scores)
    return wholes, reals, smalls, positions, spans, uppers, unused_rows, framed, words, scores


@entry_point(int64, int64, array(int64), int64, int64, *BATCH_TYPES)
def sweep(
    table_address: int,
    shells_address: int,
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
    """Answer the queries listed in `which`, from one of `n_parts` parts of the tiles."""
    table, shells, batch = table_at(table_address), _shells_at(shells_address), new_batch()
    open_batch(batch, (points, codes, ranges, limits, live, copy_limit, keys, rows, verified))
    lists, members, n_lists = _new_lists(), _new_members(), len(which)
    lists.queries, lists.unit = start_of(which), shells.unit
    scratch = _allocate(table, shells, batch, lists, members, n_lists)

    homes = np.zeros(n_lists, np.int64)
    for own in range(n_lists):
        shortlist.open_list(table, batch, lists, own)
        point, nearest = advance(batch.points, which[own] * table.n_columns), np.inf
        for cell in range(shells.n_cells if shells.n_cells > 1 else 0):
            length = _frame(table, shells, point, cell, members.framed)
            if length < nearest:
                homes[own], nearest = cell, length

    for turn in range(2 * shells.n_cells):
        cell, members.size = turn % shells.n_cells, 0
        for own in range(n_lists):
            if (homes[own] == cell) == (turn < shells.n_cells):
                point = advance(batch.points, which[own] * table.n_columns)
                length = _frame(table, shells, point, cell, members.framed)
                if length * (1 - MARGIN) - shells.radii[cell] <= lists.reaches[own]:
                    members.lists[members.size], members.reaches[members.size] = (
                        own,
                        lists.reaches[own],
                    )
                    _enlist(table, members, length)
        for visit in range(
            shells.cell_starts[cell], shells.cell_starts[cell + 1] if members.size else 0
        ):
            tile = shells.visits[visit]
            if (n_parts == 1 or visit // _RUN % n_parts == part) and shells.first_copy[
                tile
            ] < copy_limit:
                _sweep_tile(table, shells, batch, lists, members, tile)

    for own in range(n_lists):
        shortlist.settle(table, batch, lists, own, 0)
        finish(batch, which[own])
    keep_alive(scratch)
