"""Explicit SIMD for Numba. LLVM cuts a vector of any width into the CPU's registers.

Vectors have the operators +, -, * and /. No operation here carries a fast-math flag, so none is
fused or reordered. A `width` must be a constant.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import models
from numba.extending import overload, register_model

from . import llvm
from .jit import emitter, intrinsic
from .llvm import F64, I32, Builder, Value

type Vector = Any
"""In compiled code, a vector of float64."""

CACHE_LINE = 64
"""In bytes."""


class _VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for a `Vector`."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"doubles{width}")


def _model(manager: Any, vector_type: _VectorType) -> Any:
    return models.PrimitiveModel(manager, vector_type, ir.VectorType(F64, vector_type.width))


register_model(_VectorType)(_model)


def _splat_to(width: int) -> Callable[..., Any]:
    return emitter(lambda builder, value, _: llvm.broadcast(builder, value, width))


@intrinsic
def splat(_typing: Any, value: Any, width: Any) -> Any:
    """Return a vector of `width` copies of `value`."""
    vector_type = _VectorType(width.literal_value)
    return vector_type(types.float64, width), _splat_to(vector_type.width)


@intrinsic
def splat_like(_typing: Any, value: Any, vector: Any) -> Any:
    """Return a vector of copies of `value` that is as wide as `vector`."""
    return vector(types.float64, vector), _splat_to(vector.width)


@intrinsic
def load(_typing: Any, pointer: Any, width: Any) -> Any:
    """Read `width` floats or doubles as a vector of doubles."""
    vector_type = _VectorType(width.literal_value)

    def generate(context: Any, builder: Builder, _signature: Any, arguments: Any) -> Value:
        element_type = context.get_value_type(pointer.dtype)
        vector = llvm.read_vector(builder, arguments[0], element_type, vector_type.width)
        if pointer.dtype == types.float64:
            return vector
        return builder.fpext(vector, context.get_value_type(vector_type))

    return vector_type(pointer, width), generate


@intrinsic
def store(_typing: Any, pointer: Any, vector: Any) -> Any:
    """Write a vector to a pointer to doubles."""
    return types.void(pointer, vector), emitter(llvm.write_vector)


@intrinsic
def magnitude(_typing: Any, vector: Any) -> Any:
    """Return each lane's absolute value."""
    return vector(vector), emitter(llvm.absolute)


@intrinsic
def square_root(_typing: Any, vector: Any) -> Any:
    """Return each lane's square root."""

    def emit(builder: Builder, squares: Value) -> Value:
        return llvm.call(builder, f"llvm.sqrt.v{vector.width}f64", squares.type, squares)

    return vector(vector), emitter(emit)


@intrinsic
def sum_by_halves(_typing: Any, vector: Any) -> Any:
    """Add the upper half of the lanes to the lower half until one is left, as `fold_columns`."""

    def emit(builder: Builder, sums: Value) -> Value:
        while sums.type.count > 1:
            half = sums.type.count // 2
            lower = llvm.shuffle(builder, sums, range(half))
            upper = llvm.shuffle(builder, sums, range(half, 2 * half))
            sums = builder.fadd(lower, upper)
        return builder.extract_element(sums, I32(0))

    return types.float64(vector), emitter(emit)


@intrinsic
def lanes_at_most(_typing: Any, vector: Any, limit: Any) -> Any:
    """Return an integer in which bit i is set if lane i is at most `limit`."""

    def emit(builder: Builder, values: Value, highest: Value) -> Value:
        limits = llvm.broadcast(builder, highest, vector.width)
        return llvm.as_bits(builder, builder.fcmp_ordered("<=", values, limits))

    return types.int64(vector, types.float64), emitter(emit)


@intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    """Return the place of the lowest set bit. There must be one."""

    def emit(builder: Builder, word: Value) -> Value:
        return builder.cttz(word, cgutils.true_bit)

    return types.int64(types.int64), emitter(emit)


@intrinsic
def prefetch(_typing: Any, pointer: Any) -> Any:
    """Start to bring a cache line in."""

    def emit(builder: Builder, address: Value) -> None:
        address = builder.bitcast(address, cgutils.voidptr_t)
        for_reading = I32(0)
        into_every_level = I32(3)
        as_data = I32(1)
        options = (for_reading, into_every_level, as_data)
        llvm.call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *options)

    return types.void(pointer), emitter(emit)


def _lanewise(emit: Callable[[Builder, Value, Value], Value]) -> Callable[..., Any]:
    """Make a function of two vectors of one width out of `emit(builder, left, right)`."""

    def define(_typing: Any, left: Any, right: Any) -> Any:
        return left(left, left), emitter(emit)

    return intrinsic(define)


@_lanewise
def greater(builder: Builder, left: Value, right: Value) -> Value:
    """Return the greater of each pair of lanes. If either is NaN, that is the right one."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_lanewise
def lesser(builder: Builder, left: Value, right: Value) -> Value:
    """Return the lesser of each pair of lanes. If either is NaN, that is the right one."""
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@_lanewise
def differs(builder: Builder, left: Value, right: Value) -> Value:
    """Return 1 in the lanes that differ, and 0 in the others."""
    return builder.uitofp(builder.fcmp_unordered("!=", left, right), left.type)


def _overload_operator(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _lanewise(lambda builder, left, right: getattr(builder, instruction)(left, right))

    # Numba demands the same annotations here as on the lambda, which can have none.
    def choose(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, _VectorType):
            return lambda left, right: apply(left, right)
        return None

    overload(symbol, inline="always")(choose)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
