"""Floating-point arithmetic, with .ftz and the rounding modes. Approximations come out exact."""

from .operands import Scope
from .syntax import Instruction

DIRECTED_ROUNDINGS = {"rz": "TO_ZERO", "rm": "DOWN", "rp": "UP"}

_FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "__builtin_fma{f}({0}, {1}, {2})",
    "mad": "__builtin_fma{f}({0}, {1}, {2})",
    "rcp": "1 / {0}",
    "sqrt": "__builtin_sqrt{f}({0})",
    "rsqrt": "1 / __builtin_sqrt{f}({0})",
    "ex2": "__builtin_exp2{f}({0})",
    "lg2": "__builtin_log2{f}({0})",
    "sin": "__builtin_sin{f}({0})",
    "cos": "__builtin_cos{f}({0})",
    "tanh": "__builtin_tanh{f}({0})",
}
_SIGN_FORMULAS = {
    "neg": "-{0}",
    "abs": "__builtin_fabs{f}({0})",
    "copysign": "__builtin_copysign{f}({1}, {0})",
}
_DIRECTED_ARGUMENTS = {
    "add": "ADD, {0}, {1}, 0",
    "sub": "SUB, {0}, {1}, 0",
    "mul": "MUL, {0}, {1}, 0",
    "div": "DIV, {0}, {1}, 0",
    "fma": "FMA, {0}, {1}, {2}",
    "mad": "FMA, {0}, {1}, {2}",
    "rcp": "DIV, 1, {0}, 0",
    "sqrt": "SQRT, {0}, 0, 0",
}
_CLASSES = {
    "finite": "__builtin_isfinite",
    "infinite": "!!__builtin_isinf",
    "number": "!__builtin_isnan",
    "notanumber": "!!__builtin_isnan",
}


def clamped_to_unit(value: str) -> str:
    return f"float_min(float_max({value}, 0), 1)"


def _sources(instruction: Instruction, scope: Scope) -> list[str]:
    flushes = instruction.has("ftz")
    return [scope.read(operand, instruction.type, flushes) for operand in instruction.operands[1:]]


def _result(instruction: Instruction, scope: Scope, value: str) -> str:
    if instruction.type == "f32":
        value = f"canonical({value})"
    return scope.write(instruction.operands[0], instruction.type, value, instruction.has("ftz"))


def _suffix(instruction: Instruction) -> str:
    return "f" if instruction.type == "f32" else ""


def _is_common(instruction: Instruction) -> bool:
    """Whether the runtime has one function for the whole instruction."""
    modifiers = set(instruction.modifiers) - {"rn"}
    return instruction.name in ("add", "sub", "mul", "fma") and modifiers == {"ftz", "f32"}


def _arithmetic(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("ftz", "sat", "approx", "full", "rn", *DIRECTED_ROUNDINGS)
    if _is_common(instruction):
        target, *operands = instruction.operands
        bits = [f"BIT_CAST(f32, u32, {scope.read(operand, 'f32')})" for operand in operands]
        return scope.write(target, "b32", f"{instruction.name}_ftz({', '.join(bits)})")
    sources = _sources(instruction, scope)
    rounding = instruction.choose(DIRECTED_ROUNDINGS)
    if rounding:
        arguments = _DIRECTED_ARGUMENTS[instruction.name].format(*sources)
        value = f"rounded_{instruction.type}({rounding}, {arguments})"
    else:
        value = _FORMULAS[instruction.name].format(*sources, f=_suffix(instruction))
    if instruction.has("sat"):
        value = clamped_to_unit(value)
    return _result(instruction, scope, value)


def _change_sign(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("ftz")
    formula = _SIGN_FORMULAS[instruction.name]
    value = formula.format(*_sources(instruction, scope), f=_suffix(instruction))
    return scope.write(instruction.operands[0], instruction.type, value)


def _extreme(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("ftz", "NaN")
    sources = _sources(instruction, scope)
    value = sources[0]
    for source in sources[1:]:
        value = f"float_{instruction.name}({value}, {source})"
    if instruction.has("NaN"):
        any_is_nan = " || ".join(f"__builtin_isnan({source})" for source in sources)
        value = f'{any_is_nan} ? __builtin_nan("") : {value}'
    return _result(instruction, scope, value)


def _classify(instruction: Instruction, scope: Scope) -> str:
    instruction.allow(*_CLASSES)
    (source,) = _sources(instruction, scope)
    return scope.write(instruction.operands[0], "pred", f"{instruction.choose(_CLASSES)}({source})")


TRANSLATORS = (
    dict.fromkeys(_FORMULAS, _arithmetic)
    | dict.fromkeys(_SIGN_FORMULAS, _change_sign)
    | {"min": _extreme, "max": _extreme, "testp": _classify}
)
