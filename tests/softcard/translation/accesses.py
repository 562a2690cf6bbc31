"""Instructions that use memory. The runtime checks each address."""

from .operands import Scope, c_type, is_float
from .syntax import Instruction, elements, n_bits

_SPACES = {
    "global": "global",
    "const": "global",
    "shared": "shared",
    "shared::cta": "shared",
    "local": "local",
    "param": "param",
    "param::entry": "param",
    "param::func": "param",
}
_WINDOWS = {"shared": "SHARED_WINDOW", "local": "LOCAL_WINDOW", "global": "0", "param": "0"}
_POLLING = ("volatile", "relaxed", "acquire")
# One thread runs at a time, so memory is always coherent, and caches mean nothing.
_HINTS = (
    *_POLLING,
    *("weak", "release", "acq_rel", "cta", "gpu", "sys"),
    *("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"),
    *("L1::no_allocate", "L1::evict_first", "L1::evict_last", "L2::64B", "L2::128B", "L2::256B"),
)
_UPDATES = {
    "add": "old + {0}",
    "min": "{0} < old ? {0} : old",
    "max": "{0} > old ? {0} : old",
    "and": "old & {0}",
    "or": "old | {0}",
    "xor": "old ^ {0}",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "old == 0 || old > {0} ? {0} : old - 1",
    "exch": "{0}",
    "cas": "old == {0} ? {1} : old",
}


def _pointer(instruction: Instruction, scope: Scope, verb: str, operand: str, n_items: int) -> str:
    address = scope.address(operand)
    space = instruction.choose(_SPACES, "generic")
    if space == "param":
        return f"(void *){address}"
    n_bytes = n_items * n_bits(instruction.type) // 8
    return f"{verb}_{space}({address}, {n_bytes}, {scope.site})"


def _stored_kind(instruction: Instruction) -> str:
    kind = instruction.type
    return f"b{n_bits(kind)}" if is_float(kind) else kind


def _load(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("v2", "v4", *_SPACES, *_HINTS)
    vector, address = instruction.operands
    targets = elements(vector)
    kind = _stored_kind(instruction)
    code = ""
    if any(instruction.has(modifier) for modifier in _POLLING):
        code += f"poll_memory({scope.site});"
    pointer = _pointer(instruction, scope, "read", address, len(targets))
    code += f"{c_type(kind)} *items = {pointer};"
    for index, target in enumerate(targets):
        code += scope.write(target, kind, f"items[{index}]")
    return code


def _store(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("v2", "v4", *_SPACES, *_HINTS)
    address, vector = instruction.operands
    sources = elements(vector)
    pointer = _pointer(instruction, scope, "write", address, len(sources))
    code = f"{c_type(_stored_kind(instruction))} *items = {pointer};"
    for index, source in enumerate(sources):
        code += f"items[{index}] = {scope.bits(source)};"
    return code


def _atomic(instruction: Instruction, scope: Scope) -> str:
    instruction.allow(*_UPDATES, *_SPACES, *_HINTS)
    operands = instruction.operands
    target, address, *sources = operands if instruction.name == "atom" else ["_", *operands]
    kind = instruction.type
    # An atomic addition to a float in global memory always flushes subnormals.
    flushes = kind == "f32" and instruction.has("global")
    values = [scope.read(source, kind, flushes) for source in sources]
    update = instruction.choose(_UPDATES).format(*values)
    if flushes:
        update = f"flush(flush(old) + {values[0]})"
    code = ""
    if instruction.has("cas") or instruction.has("exch"):
        code += f"poll_memory({scope.site});"
    code += f"{c_type(kind)} *item = {_pointer(instruction, scope, 'write', address, 1)};"
    code += f"{c_type(kind)} old = *item; *item = {update};"
    return code + scope.write(target, kind, "old")


def _convert_address(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("to", *_SPACES)
    target, source = instruction.operands
    sign = "-" if instruction.has("to") else "+"
    window = _WINDOWS[instruction.choose(_SPACES)]
    return scope.write(target, instruction.type, f"(u64){scope.bits(source)} {sign} {window}")


def _fence(instruction: Instruction, scope: Scope) -> str:
    is_for_async_proxy = instruction.has("proxy") and instruction.has("async")
    return "fence_async_proxy();" if is_for_async_proxy and not instruction.has("global") else ""


def _nothing(instruction: Instruction, scope: Scope) -> str:
    return ""


TRANSLATORS = {
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "cvta": _convert_address,
    "fence": _fence,
    "membar": _nothing,
    "prefetch": _nothing,
}
