"""Instructions on integers, bits and predicates."""

from .operands import Scope, c_type
from .syntax import Instruction, n_bits

_FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    # Wider, so that no quotient overflows and traps.
    "div": "{1} ? ({wide}){0} / {1} : -1",
    "rem": "{1} ? ({wide}){0} % {1} : -1",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "cnot": "!{0}",
    "prmt": "permute_bytes({0}, {1}, {2})",
    "brev": "reverse_bits({0}, {n_bits})",
    "bfe": "extract_bits({0}, {1}, {2}, {n_bits}, {is_signed})",
    "bfi": "insert_bits({0}, {1}, {2}, {3})",
    "popc": "__builtin_popcountl({0})",
    "clz": "__builtin_ia32_lzcnt_u64({0}) - (64 - {n_bits})",
}


def _sources(instruction: Instruction, scope: Scope) -> list[str]:
    return [scope.read(operand, instruction.type) for operand in instruction.operands[1:]]


def _result(instruction: Instruction, scope: Scope, value: str) -> str:
    return scope.write(instruction.operands[0], instruction.type, value)


def _is_signed(kind: str) -> bool:
    return kind.startswith("s")


def _twice_as_wide(kind: str) -> str:
    return f"{c_type(kind)[0]}{2 * n_bits(kind)}"


def _formula(instruction: Instruction, scope: Scope) -> str:
    instruction.allow()
    kind = instruction.type
    value = _FORMULAS[instruction.name].format(
        *_sources(instruction, scope),
        n_bits=n_bits(kind),
        is_signed=int(_is_signed(kind)),
        wide=_twice_as_wide(kind) if _is_signed(kind) else c_type(kind),
    )
    return _result(instruction, scope, value)


def _extreme(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("relu")
    first, *others = _sources(instruction, scope)
    sign = "<" if instruction.name == "min" else ">"
    code = f"{c_type(instruction.type)} best = {first};"
    for other in others:
        code += f"{{ __auto_type other = {other}; best = other {sign} best ? other : best; }}"
    value = "best < 0 ? 0 : best" if instruction.has("relu") else "best"
    return code + _result(instruction, scope, value)


def _multiply(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("lo", "hi", "wide")
    target, left, right, *addends = instruction.operands
    kind = instruction.type
    wide = _twice_as_wide(kind)
    factors = f"{scope.read(left, kind)} * {scope.read(right, kind)}"
    value = factors if instruction.has("lo") else f"({wide}){factors}"
    if instruction.has("hi"):
        value = f"({value} >> {n_bits(kind)})"
    result_kind = wide if instruction.has("wide") else kind
    for addend in addends:
        value += f" + {scope.read(addend, result_kind)}"
    return scope.write(target, result_kind, value)


def _shift(instruction: Instruction, scope: Scope) -> str:
    instruction.allow()
    kind = instruction.type
    source = scope.read(instruction.operands[1], kind)
    distance = scope.read(instruction.operands[2], "u32")
    sign = "<<" if instruction.name == "shl" else ">>"
    beyond = f"{source} >> {n_bits(kind) - 1}" if _is_signed(kind) else "0"
    value = f"{distance} < {n_bits(kind)} ? {source} {sign} {distance} : {beyond}"
    return _result(instruction, scope, value)


def _funnel_shift(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("l", "r", "wrap", "clamp")
    low, high, distance = _sources(instruction, scope)
    if instruction.has("wrap"):
        distance = f"({distance} & 31)"
    else:
        distance = f"({distance} < 32 ? {distance} : 32)"
    both = f"((u64){high} << 32 | {low})"
    value = f"{both} << {distance} >> 32" if instruction.has("l") else f"{both} >> {distance}"
    return _result(instruction, scope, value)


def _find_bit(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("shiftamt")
    (source,) = _sources(instruction, scope)
    place = "63 - __builtin_clzl(bits)"
    if instruction.has("shiftamt"):
        place = f"{n_bits(instruction.type) - 1} - ({place})"
    code = f"u64 bits = {source} < 0 ? ~{source} : {source};"
    return code + scope.write(instruction.operands[0], "u32", f"bits ? {place} : -1")


def _truth_table(instruction: Instruction, scope: Scope) -> str:
    instruction.allow()
    *sources, _ = _sources(instruction, scope)
    table = int(instruction.operands[4], 0)
    terms = ["0"]
    for row in range(8):
        if table >> row & 1:
            factors = [bits if row & (4 >> i) else f"~{bits}" for i, bits in enumerate(sources)]
            terms.append(f"({' & '.join(factors)})")
    return _result(instruction, scope, " | ".join(terms))


def _dot_product(instruction: Instruction, scope: Scope) -> str:
    instruction.allow()
    left, right, addend = _sources(instruction, scope)
    left_is_signed, right_is_signed = (int(_is_signed(kind)) for kind in instruction.types)
    value = f"dot_bytes({left}, {left_is_signed}, {right}, {right_is_signed}) + {addend}"
    return _result(instruction, scope, value)


TRANSLATORS = dict.fromkeys(_FORMULAS, _formula) | {
    "min": _extreme,
    "max": _extreme,
    "mul": _multiply,
    "mad": _multiply,
    "shl": _shift,
    "shr": _shift,
    "shf": _funnel_shift,
    "bfind": _find_bit,
    "lop3": _truth_table,
    "dp4a": _dot_product,
}
