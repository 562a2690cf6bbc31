"""Short sequences of LLVM instructions, from which simd.py and microkernels.py are built."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

type Builder = Any
"""An `ir.IRBuilder`, which appends instructions to the function that is being compiled."""
type Value = Any
"""The result of an instruction."""

I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F32 = ir.FloatType()
F64 = ir.DoubleType()


def call(builder: Builder, name: str, result_type: Any, *arguments: Value) -> Value:
    """Call the LLVM intrinsic of this name."""
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments)


def shuffle(builder: Builder, vector: Value, lanes: range | list[int]) -> Value:
    """Make a vector of the given lanes of another."""
    mask = ir.VectorType(I32, len(lanes))(list(lanes))
    return builder.shuffle_vector(vector, vector, mask)


def broadcast(builder: Builder, value: Value, width: int) -> Value:
    """Make a vector of `width` copies of a number."""
    empty = ir.VectorType(value.type, 1)(None)
    single = builder.insert_element(empty, value, I32(0))
    return shuffle(builder, single, [0] * width)


def read_item(builder: Builder, pointer: Value, index: Value) -> Value:
    """Load `pointer[index]`."""
    return builder.load(builder.gep(pointer, [index]))


def read_vector(builder: Builder, pointer: Value, element_type: Any, width: int) -> Value:
    """Load a vector from an address of any alignment."""
    address = builder.bitcast(pointer, ir.VectorType(element_type, width).as_pointer())
    return builder.load(address, align=1)


def write_vector(builder: Builder, pointer: Value, vector: Value) -> None:
    """Store a vector at an address of any alignment."""
    address = builder.bitcast(pointer, vector.type.as_pointer())
    builder.store(vector, address, align=1)


def absolute(builder: Builder, vector: Value) -> Value:
    """Take the absolute values of a vector of floats or doubles."""
    n_bits = 64 if vector.type.element == F64 else 32
    return call(builder, f"llvm.fabs.v{vector.type.count}f{n_bits}", vector.type, vector)


def as_bits(builder: Builder, flags: Value) -> Value:
    """Pack a vector of up to 64 flags into an int64, with the first in the lowest bit."""
    bits = builder.bitcast(flags, ir.IntType(flags.type.count))
    return bits if flags.type.count == 64 else builder.zext(bits, I64)
