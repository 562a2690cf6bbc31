"""C structs and pointers for Numba. Unlike arrays they cost nothing to pass, and count no references."""

from typing import Any, NamedTuple

import numpy as np
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.np.numpy_support import as_dtype

from .jit import intrinsic

Pointer = Any
"""In compiled code, a pointer to numbers."""
Record = Any
"""In compiled code, a reference to a struct."""


class Packed(NamedTuple):
    address: int
    kept_alive: object


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = {
            name: types.CPointer(t[0]) if isinstance(t, list) else t for name, t in fields.items()
        }
        super().__init__(f"struct({', '.join(fields)})")

    def address_of(self, context: Any, builder: Any, struct: Any, name: str) -> Any:
        field = builder.gep(struct, [cgutils.intp_t(8 * list(self.fields).index(name))])
        return builder.bitcast(field, context.get_data_type(self.fields[name]).as_pointer())


class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return reference.fields.get(name)


def _get_field(context: Any, builder: Any, reference: _Reference, struct: Any, name: str) -> Any:
    address = reference.address_of(context, builder, struct, name)
    return context.unpack_value(builder, reference.fields[name], address)


def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (reference, given), (struct, value) = signature.args, arguments
    kind, address = reference.fields[name], reference.address_of(context, builder, struct, name)
    context.pack_value(builder, kind, context.cast(builder, value, given, kind), address)


extending.register_model(_Reference)(extending.models.OpaqueModel)
extending.infer_getattr(_Fields)
extending.lower_getattr_generic(_Reference)(_get_field)
extending.lower_setattr_generic(_Reference)(_set_field)


class Struct:
    """Fields are Numba types, eight bytes each, and `[t]` is a pointer to t.

    Compiled code gets one from `at(address)`, or on its stack from `new()`.
    """

    def __init__(self, **fields: Any) -> None:
        self._fields = fields
        reference = _Reference(fields)

        def at(_typing: Any, address: Any) -> Any:
            return reference(types.int64), lambda _c, builder, _s, a: builder.inttoptr(
                a[0], cgutils.voidptr_t
            )

        def on_stack(_context: Any, builder: Any, *_: Any) -> Any:
            words = cgutils.alloca_once(builder, cgutils.intp_t, size=len(fields))
            return builder.bitcast(words, cgutils.voidptr_t)

        def new(_typing: Any) -> Any:
            return reference(), on_stack

        self.at, self.new = intrinsic(at), intrinsic(new)

    def pack(self, **values: Any) -> Packed:
        words = np.zeros(len(self._fields), np.uint64)
        for i, (name, kind) in enumerate(self._fields.items()):
            value = values[name]
            if isinstance(kind, list):
                if value.dtype != as_dtype(kind[0]) or not value.flags.c_contiguous:
                    raise TypeError(f"{name} must be a C-ordered array of {kind[0]}")
                kind, value = types.uint64, value.ctypes.data
            words[i:].view(as_dtype(kind))[0] = value
        return Packed(words.ctypes.data, (words, values))


@intrinsic
def start_of(_typing: Any, array: Any) -> Any:
    """A pointer to an array's data. An array made in compiled code must then go to `keep_alive`."""
    return types.CPointer(array.dtype)(
        array
    ), lambda c, b, _, a: c.make_array(array)(c, b, a[0]).data


@intrinsic
def keep_alive(_typing: Any, arrays: Any) -> Any:
    """Numba frees an array after its last use, so this is one."""
    return types.none(arrays), lambda context, *_: context.get_dummy_value()


@intrinsic
def advance(_typing: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, types.int64), lambda _c, builder, _s, a: builder.gep(a[0], [a[1]])


@intrinsic
def recast(_typing: Any, pointer: Any, dtype: Any) -> Any:
    target = types.CPointer(dtype.instance_type)
    return target(pointer, dtype), lambda c, b, _, a: b.bitcast(a[0], c.get_value_type(target))
