"""C structs and pointers for Numba.

Unlike arrays, they cost nothing to pass and count no references.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.np.numpy_support import as_dtype

from .jit import emitter, intrinsic
from .llvm import Builder, Value

type Pointer = Any
"""In compiled code, a pointer to numbers."""
type Record = Any
"""In compiled code, a reference to a struct."""

_FIELD_BYTES = 8


def pointer_to(element_type: Any) -> Any:
    """Return the type of a field that points to numbers of this Numba type."""
    return types.CPointer(element_type)


@dataclass(frozen=True, slots=True)
class Packed:
    """A struct that Python has filled. Its address is good for as long as this object lives."""

    address: int
    kept_alive: object


class _RecordType(types.Type):  # type: ignore[misc]
    """Numba's type for a `Record`."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(f"struct({', '.join(fields)})")

    def address_of(self, context: Any, builder: Builder, record: Value, name: str) -> Value:
        offset = _FIELD_BYTES * list(self.fields).index(name)
        address = builder.gep(record, [cgutils.intp_t(offset)])
        return builder.bitcast(address, context.get_data_type(self.fields[name]).as_pointer())


class _FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = _RecordType

    def generic_resolve(self, record_type: _RecordType, name: str) -> Any:
        return record_type.fields.get(name)


def _get_field(
    context: Any, builder: Builder, record_type: _RecordType, record: Value, name: str
) -> Value:
    address = record_type.address_of(context, builder, record, name)
    return context.unpack_value(builder, record_type.fields[name], address)


def _set_field(context: Any, builder: Builder, signature: Any, arguments: Any, name: str) -> None:
    record_type, value_type = signature.args
    record, value = arguments
    field_type = record_type.fields[name]
    address = record_type.address_of(context, builder, record, name)
    converted = context.cast(builder, value, value_type, field_type)
    context.pack_value(builder, field_type, converted, address)


extending.register_model(_RecordType)(extending.models.OpaqueModel)
extending.infer_getattr(_FieldTypes)
extending.lower_getattr_generic(_RecordType)(_get_field)
extending.lower_setattr_generic(_RecordType)(_set_field)


class Struct:
    """The layout of a struct. Each field has a Numba type, and takes eight bytes.

    Python fills one with `pack`, and compiled code opens that with `at(address)`. Compiled code
    can also make an empty one on its stack with `new()`. Numba cannot look into this object, so
    `at` and `new` must first be given names in a module.
    """

    def __init__(self, **fields: Any) -> None:
        self._fields = fields
        record_type = _RecordType(fields)

        def from_address(builder: Builder, address: Value) -> Value:
            return builder.inttoptr(address, cgutils.voidptr_t)

        def on_stack(builder: Builder) -> Value:
            words = cgutils.alloca_once(builder, cgutils.intp_t, size=len(fields))
            return builder.bitcast(words, cgutils.voidptr_t)

        def at(_typing: Any, address: Any) -> Any:
            return record_type(types.int64), emitter(from_address)

        def new(_typing: Any) -> Any:
            return record_type(), emitter(on_stack)

        self.at = intrinsic(at)
        self.new = intrinsic(new)

    def pack(self, **values: Any) -> Packed:
        """Fill a struct with a number for each plain field, and an array for each pointer."""
        words = np.zeros(len(self._fields), np.uint64)
        for i, (name, field_type) in enumerate(self._fields.items()):
            value = values[name]
            if isinstance(field_type, types.CPointer):
                if value.dtype != as_dtype(field_type.dtype) or not value.flags.c_contiguous:
                    raise TypeError(f"{name} must be a C-ordered array of {field_type.dtype}")
                words[i] = value.ctypes.data
            else:
                words[i:].view(as_dtype(field_type))[0] = value
        return Packed(words.ctypes.data, kept_alive=(words, values))


@intrinsic
def start_of(_typing: Any, array: Any) -> Any:
    """Return a pointer to an array's data. An array made in compiled code needs `keep_alive`."""

    def generate(context: Any, builder: Builder, _signature: Any, arguments: Any) -> Value:
        return context.make_array(array)(context, builder, arguments[0]).data

    return pointer_to(array.dtype)(array), generate


@intrinsic
def keep_alive(_typing: Any, arrays: Any) -> Any:
    """Keep arrays until this line. Numba frees an array after its last use, and this is a use."""
    return types.none(arrays), lambda context, *_: context.get_dummy_value()


@intrinsic
def advance(_typing: Any, pointer: Any, count: Any) -> Any:
    """Return the pointer that is `count` items further on."""

    def emit(builder: Builder, start: Value, offset: Value) -> Value:
        return builder.gep(start, [offset])

    return pointer(pointer, types.int64), emitter(emit)


@intrinsic
def recast(_typing: Any, pointer: Any, dtype: Any) -> Any:
    """Return the same address as a pointer to `dtype`, such as `np.float32`."""
    result_type = pointer_to(dtype.instance_type)

    def generate(context: Any, builder: Builder, _signature: Any, arguments: Any) -> Value:
        return builder.bitcast(arguments[0], context.get_value_type(result_type))

    return result_type(pointer, dtype), generate
