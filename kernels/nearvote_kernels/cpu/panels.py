"""The screen's inner loop: a panel of int8 rows against a few queries, with every sum in a register.

A panel is stored as (words, rows, 4 bytes), so one instruction takes four columns of many rows.
Each pair gets an int32 *score*, higher for nearer rows: the dot product of the codes, or under
Manhattan the negated bits of the float32 distance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from .jit import intrinsic
from .vectors import F32, I32, I64, absolute, as_bits, broadcast, call, read, shuffle, write

_I8, _I16 = ir.IntType(8), ir.IntType(16)


def _as_lanes(builder: Any, vector: Any, element: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(element, vector.type.count * 32 // element.width))


def _vnni(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}"
    return call(builder, name, sums.type, sums, rows, query)


def _avx2(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    shorts = ir.VectorType(_I16, 16)
    operands = _as_lanes(builder, rows, _I8), _as_lanes(builder, query, _I8)
    pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *operands)
    return builder.add(
        sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, shorts([1] * 16))
    )


def _sdot(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    operands = _as_lanes(builder, rows, _I8), _as_lanes(builder, query, _I8)
    return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *operands)


def _portable(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    n_bytes = 4 * sums.type.count
    wide = [
        builder.sext(_as_lanes(builder, v, _I8), ir.VectorType(I32, n_bytes)) for v in (rows, query)
    ]
    products = builder.mul(*wide)
    for first in (0, 1):
        even, odd = (
            shuffle(builder, products, list(range(i, n_bytes, 4)))
            for i in (2 * first, 2 * first + 1)
        )
        sums = builder.add(sums, builder.add(even, odd))
    return sums


@dataclass(frozen=True)
class Instructions:
    name: str
    feature: str
    multiply_add: Callable[[Any, Any, Any, Any], Any]
    lanes: int
    vectors: int
    """A panel has `lanes * vectors` rows."""
    queries: int
    """As many as the registers hold sums for."""
    row_offset: int = 0
    """Added to the rows' codes where the instruction wants them unsigned."""
    query_levels: int = 127


_BEST_FIRST = (
    Instructions("AVX-512 VNNI", "+avx512vnni", _vnni, 16, 4, 6, row_offset=128),
    Instructions("AVX VNNI", "+avxvnni", _vnni, 8, 2, 6, row_offset=128),
    # vpmaddubsw saturates at 32,767, which is just over 2 * 255 * 64.
    Instructions("AVX2", "+avx2", _avx2, 8, 2, 5, row_offset=128, query_levels=64),
    Instructions("Arm dot product", "+dotprod", _sdot, 4, 4, 6),
    Instructions("portable vectors", "", _portable, 4, 2, 4),
)
# Numba's own view of the CPU, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override and its cache is keyed on.
_FEATURES = ["", *cpu_target.target_context.codegen().magic_tuple()[2].split(",")]
INSTRUCTIONS = next(choice for choice in _BEST_FIRST if choice.feature in _FEATURES)
PANEL_ROWS = INSTRUCTIONS.lanes * INSTRUCTIONS.vectors


def _add_dots(
    builder: Any, sums: list[list[Any]], rows: list[Any], queries: list[Any], word: Any
) -> None:
    for query_sums, query in zip(sums, queries, strict=True):
        codes = broadcast(builder, builder.load(builder.gep(query, [word])), INSTRUCTIONS.lanes)
        for total, row in zip(query_sums, rows, strict=True):
            builder.store(
                INSTRUCTIONS.multiply_add(builder, builder.load(total), row, codes), total
            )


def _add_differences(
    builder: Any, sums: list[list[Any]], rows: list[Any], queries: list[Any], word: Any, scale: Any
) -> None:
    ints, floats = rows[0].type, ir.VectorType(F32, INSTRUCTIONS.lanes)
    scales = broadcast(builder, scale, ints.count)
    flip = broadcast(builder, I32(-0x7F7F7F80 if INSTRUCTIONS.row_offset else 0), ints.count)
    with cgutils.for_range(builder, I32(4)) as byte:
        shift = broadcast(
            builder, builder.sub(I32(24), builder.mul(byte.index, I32(8))), ints.count
        )
        codes = [
            builder.ashr(builder.shl(builder.xor(row, flip), shift), ints([24] * ints.count))
            for row in rows
        ]
        values = [builder.fmul(builder.sitofp(code, floats), scales) for code in codes]
        column = builder.add(builder.mul(word, I64(4)), builder.zext(byte.index, I64))
        for query_sums, query in zip(sums, queries, strict=True):
            target = builder.bitcast(
                broadcast(builder, builder.load(builder.gep(query, [column])), ints.count), floats
            )
            for total, value in zip(query_sums, values, strict=True):
                term = absolute(builder, builder.fsub(value, target))
                added = builder.fadd(builder.bitcast(builder.load(total), floats), term)
                builder.store(builder.bitcast(added, ints), total)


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
    """Whether any score reaches its query's threshold. If so, `scores` (n_queries, PANEL_ROWS) has them all.

    The first two arguments are constants. Query i starts at `query_words[offsets[i]]`.
    """
    lanes, count, manhattan = (
        INSTRUCTIONS.lanes,
        n_queries.literal_value,
        is_manhattan.literal_value,
    )

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        _, _, panel, n_words, scale, query_words, offsets, thresholds, scores = arguments
        zero, vectors = ir.VectorType(I32, lanes)(None), range(INSTRUCTIONS.vectors)
        queries = [
            builder.gep(query_words, [builder.load(builder.gep(offsets, [I64(i)]))])
            for i in range(count)
        ]
        sums = [[cgutils.alloca_once_value(builder, zero) for _ in vectors] for _ in queries]
        builder.assume(builder.icmp_signed(">", n_words, I64(0)))
        with cgutils.for_range(builder, n_words) as word:
            start = builder.gep(panel, [builder.mul(word.index, I64(PANEL_ROWS))])
            rows = [
                read(builder, builder.gep(start, [I64(v * lanes)]), I32, lanes) for v in vectors
            ]
            if manhattan:
                _add_differences(builder, sums, rows, queries, word.index, scale)
            else:
                _add_dots(builder, sums, rows, queries, word.index)

        finish = builder.neg if manhattan else lambda vector: vector
        results = [[finish(builder.load(total)) for total in query_sums] for query_sums in sums]
        passing = []
        for i, query_scores in enumerate(results):
            highest = reduce(
                lambda a, b: builder.select(builder.icmp_signed(">", a, b), a, b), query_scores
            )
            threshold = broadcast(builder, builder.load(builder.gep(thresholds, [I64(i)])), lanes)
            passing.append(builder.icmp_signed(">=", highest, threshold))
        is_hit = builder.icmp_unsigned("!=", as_bits(builder, reduce(builder.or_, passing)), I64(0))
        with builder.if_then(is_hit, likely=False):
            for i, vector in enumerate(
                vector for query_scores in results for vector in query_scores
            ):
                write(builder, builder.gep(scores, [I64(i * lanes)]), vector)
        return is_hit

    parameters = n_queries, is_manhattan, panel, types.int64, types.float32, query_words, offsets
    return types.boolean(*parameters, thresholds, scores), generate


@intrinsic
def rows_at_least(_typing: Any, scores: Any, threshold: Any) -> Any:
    """A bit for each row of a panel."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = read(builder, arguments[0], I32, PANEL_ROWS)
        return as_bits(
            builder, builder.icmp_signed(">=", vector, broadcast(builder, arguments[1], PANEL_ROWS))
        )

    return types.int64(scores, types.int32), generate
