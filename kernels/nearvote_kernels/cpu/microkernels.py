"""The screen's inner loop: a panel of int8 rows against a few queries, every sum in a register.

A *word* is four int8 codes of one row. A panel is stored as (n_words, PANEL_ROWS) words, so one
instruction takes four columns of many rows. Each pair of a query and a row gets an int32 *score*,
which is higher for nearer rows. It is the dot product of the codes, or under Manhattan the negated
bits of the float32 distance, since the bits of floats that are not negative order as the floats do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from . import llvm
from .jit import emitter, intrinsic
from .llvm import F32, I8, I16, I32, I64, Builder, Value

CODES_PER_WORD = 4


def _as_bytes(builder: Builder, words: Value) -> Value:
    return builder.bitcast(words, ir.VectorType(I8, CODES_PER_WORD * words.type.count))


def _vnni(builder: Builder, sums: Value, rows: Value, query: Value) -> Value:
    n_bits = 32 * sums.type.count
    return llvm.call(builder, f"llvm.x86.avx512.vpdpbusd.{n_bits}", sums.type, sums, rows, query)


def _avx2(builder: Builder, sums: Value, rows: Value, query: Value) -> Value:
    # One instruction adds the products in pairs, as int16, and the next adds those pairs as int32.
    shorts = ir.VectorType(I16, 16)
    operands = (_as_bytes(builder, rows), _as_bytes(builder, query))
    pairs = llvm.call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *operands)
    dots = llvm.call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, shorts([1] * 16))
    return builder.add(sums, dots)


def _sdot(builder: Builder, sums: Value, rows: Value, query: Value) -> Value:
    operands = (_as_bytes(builder, rows), _as_bytes(builder, query))
    return llvm.call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *operands)


def _portable(builder: Builder, sums: Value, rows: Value, query: Value) -> Value:
    n_codes = CODES_PER_WORD * sums.type.count
    ints = ir.VectorType(I32, n_codes)
    row_codes = builder.sext(_as_bytes(builder, rows), ints)
    query_codes = builder.sext(_as_bytes(builder, query), ints)
    products = builder.mul(row_codes, query_codes)
    for byte in (0, 2):
        even = llvm.shuffle(builder, products, range(byte, n_codes, CODES_PER_WORD))
        odd = llvm.shuffle(builder, products, range(byte + 1, n_codes, CODES_PER_WORD))
        sums = builder.add(sums, builder.add(even, odd))
    return sums


@dataclass(frozen=True)
class Instructions:
    """How one kind of CPU takes int8 dot products, and how many fit in its registers."""

    name: str
    feature: str
    """What LLVM calls the CPU feature that is needed."""
    multiply_add: Callable[[Builder, Value, Value, Value], Value]
    """Given vectors (sums, rows, query), adds the dot product of each lane's two words."""
    lanes: int
    """How many words a register holds."""
    vectors: int
    """A panel has `lanes * vectors` rows."""
    queries: int
    """How many queries are scored at once. Each takes `vectors` registers for its sums."""
    row_offset: int = 0
    """Added to the rows' codes where the instruction wants them unsigned."""
    query_levels: int = 127
    """The largest code that a query may have."""


_BEST_FIRST = (
    Instructions(
        "AVX-512 VNNI", "+avx512vnni", _vnni, lanes=16, vectors=4, queries=6, row_offset=128
    ),
    Instructions("AVX VNNI", "+avxvnni", _vnni, lanes=8, vectors=2, queries=6, row_offset=128),
    # vpmaddubsw saturates at 32,767, which is just over 2 * 255 * 64.
    Instructions(
        "AVX2", "+avx2", _avx2, lanes=8, vectors=2, queries=5, row_offset=128, query_levels=64
    ),
    Instructions("Arm dot product", "+dotprod", _sdot, lanes=4, vectors=4, queries=6),
)
_PORTABLE = Instructions("portable vectors", "", _portable, lanes=4, vectors=2, queries=4)


def _best_instructions() -> Instructions:
    # This is Numba's own view of the CPU. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override it, and
    # its cache is keyed on it.
    _triple, _cpu_name, features = cpu_target.target_context.codegen().magic_tuple()
    for instructions in _BEST_FIRST:
        if instructions.feature in features.split(","):
            return instructions
    return _PORTABLE


INSTRUCTIONS = _best_instructions()
PANEL_ROWS = INSTRUCTIONS.lanes * INSTRUCTIONS.vectors

_LANES = INSTRUCTIONS.lanes
_INTS = ir.VectorType(I32, _LANES)
_FLOATS = ir.VectorType(F32, _LANES)


class _PanelSums:
    """Emits the instructions that keep a sum for each of a few queries and each row of a panel.

    `queries` holds a pointer to each query's words. The loops in Python are unrolled in the code.
    """

    def __init__(self, builder: Builder, queries: list[Value]) -> None:
        self._builder = builder
        self._queries = queries
        # These are variables on the stack, which LLVM moves into registers.
        self._sums = [
            [cgutils.alloca_once_value(builder, _INTS(None)) for _ in range(INSTRUCTIONS.vectors)]
            for _ in queries
        ]

    def add_dots(self, rows: list[Value], word: Value) -> None:
        """Add the dot products of one word of the rows with the same word of each query."""
        builder = self._builder
        for query, query_sums in zip(self._queries, self._sums, strict=True):
            query_words = _broadcast_item(builder, query, word)
            for total, row_words in zip(query_sums, rows, strict=True):
                before = builder.load(total)
                after = INSTRUCTIONS.multiply_add(builder, before, row_words, query_words)
                builder.store(after, total)

    def add_differences(self, rows: list[Value], word: Value, scale: Value) -> None:
        """Add |scale * code − q| in float32, for the four columns in one word of the rows.

        The queries' words are floats here, one for each column.
        """
        builder = self._builder
        scales = llvm.broadcast(builder, scale, _LANES)
        with cgutils.for_range(builder, I32(CODES_PER_WORD)) as byte:
            decoded = [
                builder.fmul(_codes_as_floats(builder, row_words, byte.index), scales)
                for row_words in rows
            ]
            first_column = builder.mul(word, I64(CODES_PER_WORD))
            column = builder.add(first_column, builder.zext(byte.index, I64))
            for query, query_sums in zip(self._queries, self._sums, strict=True):
                query_values = builder.bitcast(_broadcast_item(builder, query, column), _FLOATS)
                for total, row_values in zip(query_sums, decoded, strict=True):
                    terms = llvm.absolute(builder, builder.fsub(row_values, query_values))
                    before = builder.bitcast(builder.load(total), _FLOATS)
                    after = builder.fadd(before, terms)
                    builder.store(builder.bitcast(after, _INTS), total)

    def scores(self, negated: bool) -> list[list[Value]]:
        """Return each query's sums, as vectors of int32."""
        builder = self._builder

        def score(total: Value) -> Value:
            sums = builder.load(total)
            return builder.neg(sums) if negated else sums

        return [[score(total) for total in query_sums] for query_sums in self._sums]


def _broadcast_item(builder: Builder, pointer: Value, index: Value) -> Value:
    return llvm.broadcast(builder, llvm.read_item(builder, pointer, index), _LANES)


def _codes_as_floats(builder: Builder, words: Value, byte: Value) -> Value:
    """Return the signed code in one byte of each word, as a vector of floats."""
    if INSTRUCTIONS.row_offset:
        top_bits = 0x80808080 - 2**32  # Flipping a byte's top bit takes 128 from it.
        words = builder.xor(words, _INTS([top_bits] * _LANES))
    # Shift the byte up to the top of its word, and then down again with its sign.
    shift = builder.sub(I32(24), builder.mul(byte, I32(8)))
    at_top = builder.shl(words, llvm.broadcast(builder, shift, _LANES))
    codes = builder.ashr(at_top, _INTS([24] * _LANES))
    return builder.sitofp(codes, _FLOATS)


def _read_rows(builder: Builder, panel: Value, word: Value) -> list[Value]:
    """Load one word of every row of a panel, as vectors."""
    start = builder.gep(panel, [builder.mul(word, I64(PANEL_ROWS))])
    return [
        llvm.read_vector(builder, builder.gep(start, [I64(first_row)]), I32, _LANES)
        for first_row in range(0, PANEL_ROWS, _LANES)
    ]


def _any_reaches(builder: Builder, scores: list[list[Value]], thresholds: Value) -> Value:
    """Return whether any score is at least its query's threshold."""

    def maximum(left: Value, right: Value) -> Value:
        return builder.select(builder.icmp_signed(">", left, right), left, right)

    flags = []
    for query, query_scores in enumerate(scores):
        highest = reduce(maximum, query_scores)
        threshold = _broadcast_item(builder, thresholds, I64(query))
        flags.append(builder.icmp_signed(">=", highest, threshold))
    bits = llvm.as_bits(builder, reduce(builder.or_, flags))
    return builder.icmp_unsigned("!=", bits, I64(0))


@intrinsic
def score_panel(
    _typing: Any,
    n_queries: Any,
    is_manhattan: Any,
    panel: Any,
    n_words: Any,
    scale: Any,
    query_words: Any,
    offsets: Any,
    thresholds: Any,
    scores: Any,
) -> Any:
    """Score a panel against some queries, and return whether any score reaches its threshold.

    Only then are the scores written, to `scores` (n_queries, PANEL_ROWS). `n_queries` and
    `is_manhattan` must be constants. Query i starts at `query_words[offsets[i]]`, and its threshold
    is `thresholds[i]`. `scale` is the tile's, and only Manhattan reads it.
    """
    count = n_queries.literal_value
    manhattan = is_manhattan.literal_value

    def generate(_context: Any, builder: Builder, _signature: Any, arguments: Any) -> Value:
        panel, n_words, scale, query_words, offsets, thresholds, scores = arguments[2:]
        query_offsets = [llvm.read_item(builder, offsets, I64(i)) for i in range(count)]
        sums = _PanelSums(builder, [builder.gep(query_words, [offset]) for offset in query_offsets])

        builder.assume(builder.icmp_signed(">", n_words, I64(0)))
        with cgutils.for_range(builder, n_words) as word:
            rows = _read_rows(builder, panel, word.index)
            if manhattan:
                sums.add_differences(rows, word.index, scale)
            else:
                sums.add_dots(rows, word.index)

        results = sums.scores(negated=manhattan)
        is_hit = _any_reaches(builder, results, thresholds)
        with builder.if_then(is_hit, likely=False):
            for i, vector in enumerate(chain.from_iterable(results)):
                llvm.write_vector(builder, builder.gep(scores, [I64(i * _LANES)]), vector)
        return is_hit

    constants = (n_queries, is_manhattan)
    row_types = (panel, types.int64, types.float32)
    query_types = (query_words, offsets, thresholds)
    return types.boolean(*constants, *row_types, *query_types, scores), generate


@intrinsic
def rows_at_least(_typing: Any, scores: Any, threshold: Any) -> Any:
    """Return an integer with bit i set if `scores[i]`, of PANEL_ROWS, is at least `threshold`."""

    def emit(builder: Builder, start: Value, least: Value) -> Value:
        vector = llvm.read_vector(builder, start, I32, PANEL_ROWS)
        thresholds = llvm.broadcast(builder, least, PANEL_ROWS)
        return llvm.as_bits(builder, builder.icmp_signed(">=", vector, thresholds))

    return types.int64(scores, types.int32), emitter(emit)
