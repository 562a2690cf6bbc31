"""Instructions that move, convert, compare and select values of any type."""

from .floats import DIRECTED_ROUNDINGS, clamped_to_unit
from .operands import Scope, c_name, c_type, is_float
from .syntax import Instruction, elements, n_bits

_WHOLE_ROUNDINGS = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_COMPARISONS = {
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "lo": "{0} < {1}",
    "ls": "{0} <= {1}",
    "hi": "{0} > {1}",
    "hs": "{0} >= {1}",
}
_FLOAT_COMPARISONS = _COMPARISONS | {
    "ne": "__builtin_islessgreater({0}, {1})",
    "equ": "!__builtin_islessgreater({0}, {1})",
    "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})",
    "leu": "!({0} > {1})",
    "gtu": "!({0} <= {1})",
    "geu": "!({0} < {1})",
    "num": "!__builtin_isunordered({0}, {1})",
    "nan": "__builtin_isunordered({0}, {1})",
}
_CONNECTIVES = {"and": "&", "or": "|", "xor": "^"}


def _move(instruction: Instruction, scope: Scope) -> str:
    instruction.allow()
    target, source = instruction.operands
    kind = instruction.type
    if source in scope.accumulators and target in scope.accumulators:
        # This is no read: ptxas gives both names one register.
        return f"{c_name(target)} = {c_name(source)};"
    if target.startswith("{"):
        parts = elements(target)
        width = n_bits(kind) // len(parts)
        code = f"u64 whole = {scope.bits(source)};"
        for index, part in enumerate(parts):
            code += scope.write(part, f"b{width}", f"whole >> {index * width}")
        return code
    if source.startswith("{"):
        parts = elements(source)
        width = n_bits(kind) // len(parts)
        shifted = [
            f"(u64){scope.read(part, f'b{width}')} << {index * width}"
            for index, part in enumerate(parts)
        ]
        return scope.write(target, kind, " | ".join(shifted))
    return scope.write(target, kind, scope.read(source, kind))


def _convert(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("ftz", "sat", "rn", *DIRECTED_ROUNDINGS, *_WHOLE_ROUNDINGS)
    target, source = instruction.operands
    to_kind, from_kind = instruction.types
    value = scope.read(source, from_kind, instruction.has("ftz"))
    whole_rounding = instruction.choose(_WHOLE_ROUNDINGS)
    if whole_rounding:
        value = f"__builtin_{whole_rounding}({value})"
    if is_float(to_kind):
        value = _to_float(instruction, value)
    elif is_float(from_kind) or instruction.has("sat"):
        if not is_float(from_kind) and n_bits(to_kind) == 64:
            raise NotImplementedError(".sat")  # A double cannot hold every result.
        signedness = "signed" if to_kind.startswith("s") else "unsigned"
        value = f"saturate_{signedness}({value}, {n_bits(to_kind)})"
    return scope.write(target, to_kind, value, instruction.has("ftz"))


def _to_float(instruction: Instruction, value: str) -> str:
    kind = instruction.types[0]
    rounding = instruction.choose(DIRECTED_ROUNDINGS)
    if rounding and kind == "f16":
        raise NotImplementedError("directed rounding to f16")
    if rounding:
        value = f"convert_{kind}({rounding}, {value})"
    if instruction.has("sat"):
        value = clamped_to_unit(value)
    return f"({c_type(kind)})({value})"


def _comparison(instruction: Instruction, scope: Scope) -> str:
    table = _FLOAT_COMPARISONS if is_float(instruction.type) else _COMPARISONS
    instruction.allow("ftz", *table, *_CONNECTIVES)
    flushes = instruction.has("ftz")
    sides = [scope.read(side, instruction.type, flushes) for side in instruction.operands[1:3]]
    return instruction.choose(table).format(*sides)


def _connected(instruction: Instruction, scope: Scope) -> str:
    connective = instruction.choose(_CONNECTIVES)
    return f" {connective} {scope.read(instruction.operands[3], 'pred')}" if connective else ""


def _set_predicate(instruction: Instruction, scope: Scope) -> str:
    target, _, opposite = instruction.operands[0].partition("|")
    connected = _connected(instruction, scope)
    code = f"u8 holds = {_comparison(instruction, scope)};"
    if opposite:
        code += f"u8 fails = (!holds){connected};"
    code += scope.write(target, "pred", f"holds{connected}")
    if opposite:
        code += scope.write(opposite, "pred", "fails")
    return code


def _set(instruction: Instruction, scope: Scope) -> str:
    kind = instruction.types[0]
    holds = f"({_comparison(instruction, scope)}){_connected(instruction, scope)}"
    truth = "1" if is_float(kind) else "-1"
    return scope.write(instruction.operands[0], kind, f"({holds}) ? {truth} : 0")


def _select(instruction: Instruction, scope: Scope) -> str:
    instruction.allow()
    target, if_true, if_false, condition = instruction.operands
    kind = f"b{n_bits(instruction.type)}"
    value = f"{scope.bits(condition)} ? {scope.read(if_true, kind)} : {scope.read(if_false, kind)}"
    return scope.write(target, kind, value)


TRANSLATORS = {
    "mov": _move,
    "cvt": _convert,
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
}
