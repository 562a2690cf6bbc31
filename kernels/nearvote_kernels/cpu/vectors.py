"""Explicit SIMD for Numba. LLVM cuts a vector of any width into the CPU's registers.

No operation here carries a fast-math flag, so none is fused or reordered.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import models
from numba.extending import overload, register_model

from .jit import intrinsic

Vector = Any
"""In compiled code, a vector of float64."""

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()


class _Doubles(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"doubles{width}")


def _model(manager: Any, kind: _Doubles) -> Any:
    return models.PrimitiveModel(manager, kind, ir.VectorType(F64, kind.width))


register_model(_Doubles)(_model)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(lanes))


def broadcast(builder: Any, value: Any, width: int) -> Any:
    return shuffle(
        builder,
        builder.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0)),
        [0] * width,
    )


def read(builder: Any, pointer: Any, element: Any, width: int) -> Any:
    return builder.load(
        builder.bitcast(pointer, ir.VectorType(element, width).as_pointer()), align=1
    )


def write(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def absolute(builder: Any, vector: Any) -> Any:
    bits = 64 if vector.type.element == F64 else 32
    return call(builder, f"llvm.fabs.v{vector.type.count}f{bits}", vector.type, vector)


def as_bits(builder: Any, flags: Any) -> Any:
    bits = builder.bitcast(flags, ir.IntType(flags.type.count))
    return bits if flags.type.count == 64 else builder.zext(bits, I64)


@intrinsic
def splat(_typing: Any, value: Any, width: Any) -> Any:
    kind = _Doubles(width.literal_value)
    return kind(types.float64, width), lambda _c, builder, _s, a: broadcast(
        builder, a[0], kind.width
    )


@intrinsic
def splat_like(_typing: Any, value: Any, vector: Any) -> Any:
    return vector(types.float64, vector), lambda _c, builder, _s, a: broadcast(
        builder, a[0], vector.width
    )


@intrinsic
def square_root(_typing: Any, vector: Any) -> Any:
    return vector(vector), lambda _c, builder, _s, a: call(
        builder, f"llvm.sqrt.v{vector.width}f64", a[0].type, a[0]
    )


@intrinsic
def load(_typing: Any, pointer: Any, width: Any) -> Any:
    """Floats or doubles, as doubles."""
    kind = _Doubles(width.literal_value)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = read(builder, arguments[0], context.get_value_type(pointer.dtype), kind.width)
        return (
            vector
            if pointer.dtype == types.float64
            else builder.fpext(vector, context.get_value_type(kind))
        )

    return kind(pointer, width), generate


@intrinsic
def store(_typing: Any, pointer: Any, vector: Any) -> Any:
    return types.void(pointer, vector), lambda _c, builder, _s, a: write(builder, *a)


@intrinsic
def sum_by_halves(_typing: Any, vector: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        while half := sums.type.count // 2:
            lanes = list(range(2 * half))
            sums = builder.fadd(
                shuffle(builder, sums, lanes[:half]), shuffle(builder, sums, lanes[half:])
            )
        return builder.extract_element(sums, I32(0))

    return types.float64(vector), generate


@intrinsic
def magnitude(_typing: Any, vector: Any) -> Any:
    return vector(vector), lambda _c, builder, _s, a: absolute(builder, a[0])


@intrinsic
def lanes_at_most(_typing: Any, vector: Any, limit: Any) -> Any:
    """A bit for each lane."""

    def generate(_context: Any, builder: Any, _signature: Any, a: Any) -> Any:
        return as_bits(
            builder, builder.fcmp_ordered("<=", a[0], broadcast(builder, a[1], vector.width))
        )

    return types.int64(vector, types.float64), generate


@intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, a: builder.cttz(a[0], cgutils.true_bit)


@intrinsic
def prefetch(_typing: Any, pointer: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        address = builder.bitcast(arguments[0], cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(pointer), generate


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def define(_typing: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda _c, builder, _s, a: emit(builder, *a)

    return intrinsic(define)


def _overload_operator(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _lanewise(lambda builder, left, right: getattr(builder, instruction)(left, right))

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba matches annotations with the lambda's.
        return (lambda left, right: apply(left, right)) if isinstance(left, _Doubles) else None

    overload(symbol, inline="always")(choose)


greater = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
lesser = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
differs = _lanewise(
    lambda builder, a, b: builder.uitofp(builder.fcmp_unordered("!=", a, b), a.type)
)
_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
