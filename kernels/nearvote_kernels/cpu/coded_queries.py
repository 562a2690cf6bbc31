"""The queries that scan one cell, in the frame about its centre and ready for the microkernels.

Each takes a *slot*. Under a squared metric a query z is stored as the int8 codes c = round(z / s),
with its own scale s. Under Manhattan it is stored in float32.
"""

import numpy as np
from numba.types import float64, int32, int64

from ..frame import CLIP, MARGIN, SMALLEST_SCALE
from ..layout.tiles import ERROR_PER_VALUE
from ..rows import Array
from .jit import compiled, inlined, reordered
from .microkernels import CODES_PER_WORD, INSTRUCTIONS, PANEL_ROWS
from .structs import Pointer, Record, Struct, advance, pointer_to, recast, start_of

_CODED_QUERIES = Struct(
    n_slots=int64,  # How many are in use.
    stride=int64,  # How many words a query takes.
    framed=pointer_to(float64),  # (n_columns,) the query that was framed last
    # For each slot:
    list_ids=pointer_to(int64),  # the query's shortlist
    reaches=pointer_to(float64),  # a copy of that list's reach
    words=pointer_to(int32),  # (stride,) the codes, or under Manhattan the floats
    lengths=pointer_to(float64),  # the length of the decoded query
    errors=pointer_to(float64),  # the farthest that the query can be from its decoded self
    scales=pointer_to(float64),  # s
    half_inverse_scales=pointer_to(float64),  # 1 / (2 s)
    biases=pointer_to(float64),  # what the offset of the rows' codes adds to each dot product
    thresholds=pointer_to(int32),  # the least score of a neighbour in the current tile
    # For each query that is *active*, which is to say within reach of the current tile:
    active_slots=pointer_to(int64),
    active_offsets=pointer_to(int64),  # where its words start
    active_thresholds=pointer_to(int32),
    # (QUERIES_AT_ONCE, PANEL_ROWS) what the microkernel found in the current panel.
    scores=pointer_to(int32),
)
new_coded_queries = _CODED_QUERIES.new

QUERIES_AT_ONCE = INSTRUCTIONS.queries
_QUERY_LEVELS = INSTRUCTIONS.query_levels
_ROW_OFFSET = INSTRUCTIONS.row_offset


@compiled()
def allocate(table: Record, coded: Record, n_queries: int, n_words: int) -> tuple[Array, ...]:
    """Make room for `n_queries` slots. The caller must keep the returned arrays alive."""
    coded.stride = n_words if table.is_squared else n_words * CODES_PER_WORD
    n_padded = n_queries + QUERIES_AT_ONCE

    doubles = np.empty((6, n_padded))
    coded.reaches = start_of(doubles[0])
    coded.lengths = start_of(doubles[1])
    coded.errors = start_of(doubles[2])
    coded.scales = start_of(doubles[3])
    coded.half_inverse_scales = start_of(doubles[4])
    coded.biases = start_of(doubles[5])
    indices = np.empty((3, n_padded), np.int64)
    coded.list_ids = start_of(indices[0])
    coded.active_slots = start_of(indices[1])
    coded.active_offsets = start_of(indices[2])
    thresholds = np.empty((2, n_padded), np.int32)
    coded.thresholds = start_of(thresholds[0])
    coded.active_thresholds = start_of(thresholds[1])

    framed = np.empty(table.n_columns)
    coded.framed = start_of(framed)
    words = np.zeros(n_queries * coded.stride, np.int32)  # Zeros pad a query to whole words.
    coded.words = start_of(words)
    scores = np.empty(QUERIES_AT_ONCE * PANEL_ROWS, np.int32)
    coded.scores = start_of(scores)
    return doubles, indices, thresholds, framed, words, scores


@reordered
def frame_query(table: Record, layout: Record, coded: Record, point: Pointer, cell: int) -> float:
    """Put a query in the frame about a cell's centre, in `coded.framed`, and return its length."""
    centre = advance(layout.centres, cell * table.n_columns)
    weights = layout.weights
    framed = coded.framed
    for column in range(table.n_columns):
        framed[column] = _to_frame(point[column], centre[column], weights[column])
    sum_of_squares = 0.0
    sum_of_magnitudes = 0.0
    for column in range(table.n_columns):
        sum_of_squares += framed[column] * framed[column]
        sum_of_magnitudes += abs(framed[column])
    return float(np.sqrt(sum_of_squares)) if table.is_squared else sum_of_magnitudes


@compiled(forceinline=True, fastmath=False)  # The subtraction must come first, or it loses digits.
def _to_frame(value: float, centre: float, weight: float) -> float:
    return min(max((value - centre) * weight, -CLIP), CLIP)


@inlined
def add_framed(table: Record, coded: Record, list_id: int, reach: float, length: float) -> None:
    """Give the next slot to the query that was framed last, which has this `length`."""
    slot = coded.n_slots
    coded.n_slots += 1
    coded.list_ids[slot] = list_id
    coded.reaches[slot] = reach
    if table.is_squared:
        _store_codes(coded, slot, table.n_columns)
    else:
        _store_floats(coded, slot, table.n_columns, length)
    if length >= CLIP / 2:
        coded.errors[slot] = np.inf  # A clipped query may be anywhere beyond its code.


@reordered
def _store_codes(coded: Record, slot: int, n_columns: int) -> None:
    """Quantise the framed query, with the same bound on its error as a row has in `quantise`."""
    framed = coded.framed
    # A maximum of integers is vectorised, and the bits of these floats order as the floats do.
    highest_bits = 0
    for column in range(n_columns):
        bits = np.float64(abs(framed[column])).view(np.int64)
        highest_bits = max(highest_bits, int(bits))
    extent = float(np.int64(highest_bits).view(np.float64))
    scale = max(extent * (1 + MARGIN) / _QUERY_LEVELS, SMALLEST_SCALE)
    inverse_scale = 1 / scale

    codes = recast(advance(coded.words, slot * coded.stride), np.int8)
    sum_of_codes = 0.0
    squared_codes = 0.0
    squared_residuals = 0.0
    for column in range(n_columns):
        steps = framed[column] * inverse_scale
        code = np.rint(steps)
        codes[column] = np.int32(code)
        sum_of_codes += code
        squared_codes += code * code
        squared_residuals += (steps - code) ** 2

    coded.scales[slot] = scale
    coded.half_inverse_scales[slot] = inverse_scale / 2
    coded.lengths[slot] = np.sqrt(squared_codes) * scale
    coded.biases[slot] = _ROW_OFFSET * sum_of_codes  # c·(x + offset) = c·x + offset * Σc
    allowance = ERROR_PER_VALUE * np.sqrt(n_columns)
    coded.errors[slot] = (np.sqrt(squared_residuals) + allowance) * scale


@compiled()
def _store_floats(coded: Record, slot: int, n_columns: int, length: float) -> None:
    """Round the framed query to float32, which moves it by a tiny share of its length."""
    framed = coded.framed
    floats = recast(advance(coded.words, slot * coded.stride), np.float32)
    for column in range(n_columns):
        floats[column] = framed[column]
    coded.lengths[slot] = length
    coded.errors[slot] = MARGIN * (length + SMALLEST_SCALE)
