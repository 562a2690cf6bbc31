"""The int8 screen of one tile: which of its rows may be within reach of which queries.

Write q and x for a decoded query and row, and e(q) and e(x) for the farthest that the true ones can
be from them. By the triangle inequality, a row within the query's reach R has

    ‖q − x‖ ≤ B = R + e(q) + e(x)

A vector is its scale s times its codes c, so ‖q − x‖² = ‖q‖² + ‖x‖² − 2 s(q) s(x) c(q)·c(x). With n
the least ‖x‖ in the tile, such a row therefore has

    c(q)·c(x) ≥ (‖q‖² + n² − B²) / (2 s(q) s(x))

That is one integer threshold for each query and tile, as on the GPU. Under Manhattan the
microkernel sums ‖q − x‖ itself, and the threshold is B. docs/exactness.md proves the margins.
"""

import numpy as np

from ..frame import MARGIN
from ..layout.tiles import ERROR, INNER, OUTER, SCALE, TILE_ROWS
from . import shortlist
from .arguments import is_eligible
from .coded_queries import QUERIES_AT_ONCE
from .jit import compiled, inlined
from .microkernels import PANEL_ROWS, rows_at_least, score_panel
from .simd import lowest_bit
from .structs import Pointer, Record, advance

_NEVER = 2**31 - 1
"""A threshold that no score reaches."""


@inlined
def _tile_bounds(layout: Record, tile: int) -> Pointer:
    """Return a pointer to a tile's INNER, OUTER, SCALE and ERROR."""
    return advance(layout.tiles, 4 * tile)


@inlined
def _set_thresholds(table: Record, layout: Record, coded: Record, tile_bounds: Pointer) -> None:
    """Give each slot its threshold for a tile, or `_NEVER` if the whole tile is out of reach."""
    inner = np.float64(tile_bounds[INNER])
    outer = np.float64(tile_bounds[OUTER])
    tile_error = np.float64(tile_bounds[ERROR])
    inverse_scale = 1 / np.float64(tile_bounds[SCALE])
    float_margin = 1 + MARGIN + layout.screen_error
    # LLVM vectorises the loop only if it reads no struct's field, which a store might change.
    n_slots = coded.n_slots
    is_squared = table.is_squared
    lengths = coded.lengths
    errors = coded.errors
    reaches = coded.reaches
    thresholds = coded.thresholds
    half_inverse_scales = coded.half_inverse_scales
    biases = coded.biases
    for slot in range(n_slots):
        length = lengths[slot]
        widened = reaches[slot] + errors[slot] + tile_error  # B
        # No row is nearer than the gap between the query's length and the tile's range of lengths.
        gap = max(length * (1 - MARGIN) - outer, inner * (1 - MARGIN) - length)
        if is_squared:
            squares = (length * length + inner * inner) * (1 - MARGIN)
            excess = squares - widened * widened * (1 + MARGIN)
            least_dot = excess * (half_inverse_scales[slot] * inverse_scale)
            least_score = least_dot + biases[slot] - 1  # The cast may round up by less than 1.
            threshold = np.int32(min(max(least_score, -_NEVER), _NEVER))
        else:
            threshold = np.int32(-np.float32(widened * float_margin).view(np.int32))
        thresholds[slot] = np.int32(_NEVER) if gap > widened * (1 + MARGIN) else threshold


@inlined
def _list_active(coded: Record) -> int:
    """List the slots whose threshold can be reached, and return how many there are."""
    n_slots = coded.n_slots
    stride = coded.stride
    thresholds = coded.thresholds
    active_slots = coded.active_slots
    active_offsets = coded.active_offsets
    active_thresholds = coded.active_thresholds
    n_active = 0
    for slot in range(n_slots):
        # Every slot is written, and one that is not active is overwritten. That needs no branch.
        threshold = thresholds[slot]
        active_slots[n_active] = slot
        active_offsets[n_active] = slot * stride
        active_thresholds[n_active] = threshold
        n_active += threshold != _NEVER
    # The microkernel takes a whole group of queries, so pad the last group with some that miss.
    for i in range(n_active, n_active + QUERIES_AT_ONCE):
        active_offsets[i] = 0
        active_thresholds[i] = _NEVER
    return n_active


@compiled()
def _shortlist_hits(
    table: Record,
    layout: Record,
    batch: Record,
    lists: Record,
    coded: Record,
    panel_start: int,
    first: int,
    stop: int,
) -> None:
    """Shortlist the rows that reached the thresholds of the active queries `first` to `stop`.

    `coded.scores` has those queries' scores for the panel at the position `panel_start`. A row's
    own length gives tighter bounds on its distance than the tile's threshold did.
    """
    tile_bounds = _tile_bounds(layout, panel_start // TILE_ROWS)
    for active in range(first, stop):
        scores = advance(coded.scores, (active - first) * PANEL_ROWS)
        hits = rows_at_least(scores, coded.active_thresholds[active])
        if not hits:
            continue
        slot = coded.active_slots[active]
        list_id = coded.list_ids[slot]
        error = coded.errors[slot] + tile_bounds[ERROR]
        while hits:
            i = lowest_bit(hits)
            hits &= hits - 1
            position = panel_start + i
            row_length = np.float64(layout.lengths[position])
            if np.isnan(row_length):
                continue  # This position is padding.

            # Find `lower` ≤ ‖q − x‖ ≤ `upper`. The true distance is within `error` of that.
            if table.is_squared:
                squares = coded.lengths[slot] ** 2 + row_length * row_length
                dot = scores[i] - coded.biases[slot]
                cross_term = 2 * coded.scales[slot] * tile_bounds[SCALE] * dot
                lower_square = squares * (1 - MARGIN) - cross_term
                # Most hits fail the test of reach below. This one spares them the roots.
                if lower_square > (lists.reaches[list_id] + error) ** 2 * (1 + MARGIN):
                    continue
                lower = np.sqrt(max(lower_square, 0.0))
                upper = np.sqrt(squares * (1 + MARGIN) - cross_term)
            else:
                distance = np.float64(np.int32(-scores[i]).view(np.float32))
                lower = distance * (1 - layout.screen_error)
                upper = distance * (1 + 2 * layout.screen_error)
            if lower - error > lists.reaches[list_id]:
                continue

            # Looking up the row costs a cache miss, so do it only if the row can be ineligible.
            if batch.has_live or batch.has_filter:
                row = table.order[position]
                if not is_eligible(table, batch, lists.queries[list_id], row):
                    continue
            shortlist.add(table, batch, lists, list_id, position, lower - error, upper + error)
        coded.reaches[slot] = lists.reaches[list_id]


@compiled()
def screen_tile(
    table: Record, layout: Record, batch: Record, lists: Record, coded: Record, tile: int
) -> None:
    """Add to each coded query's shortlist the rows of a tile that may be within its reach."""
    tile_bounds = _tile_bounds(layout, tile)
    _set_thresholds(table, layout, coded, tile_bounds)
    n_active = _list_active(coded)
    n_words = layout.n_words
    words = coded.words
    scores = coded.scores
    scale = tile_bounds[SCALE]
    for start in range(tile * TILE_ROWS, (tile + 1) * TILE_ROWS, PANEL_ROWS):
        panel = advance(layout.panels, start * n_words)
        first = 0
        while first < n_active:
            offsets = advance(coded.active_offsets, first)
            least = advance(coded.active_thresholds, first)
            # One or two queries are faster singly than in a padded group.
            count = 1 if n_active - first <= 2 else QUERIES_AT_ONCE
            # The first two arguments must be constants, so each case is a call of its own.
            if table.is_squared and count > 1:
                is_hit = score_panel(
                    QUERIES_AT_ONCE, False, panel, n_words, scale, words, offsets, least, scores
                )
            elif table.is_squared:
                is_hit = score_panel(1, False, panel, n_words, scale, words, offsets, least, scores)
            elif count > 1:
                is_hit = score_panel(
                    QUERIES_AT_ONCE, True, panel, n_words, scale, words, offsets, least, scores
                )
            else:
                is_hit = score_panel(1, True, panel, n_words, scale, words, offsets, least, scores)
            if is_hit:
                stop = min(first + count, n_active)
                _shortlist_hits(table, layout, batch, lists, coded, start, first, stop)
            first += count
