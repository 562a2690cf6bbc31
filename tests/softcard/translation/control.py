"""Branches, calls and returns."""

from .operands import Scope, c_name
from .syntax import Instruction, elements

_FIXED = {"ret": "return;", "exit": "exit_thread();", "setmaxnreg": ""}


def _fixed(instruction: Instruction, scope: Scope) -> str:
    return _FIXED[instruction.name]


def _branch(instruction: Instruction, scope: Scope) -> str:
    return f"goto {c_name(instruction.operands[0])};"


def _indexed_branch(instruction: Instruction, scope: Scope) -> str:
    index, table = instruction.operands
    labels = scope.branch_targets[table]
    cases = "".join(f"case {i}: goto {c_name(label)};" for i, label in enumerate(labels))
    return f"switch ({scope.bits(index)}) {{{cases}}}"


def _call(instruction: Instruction, scope: Scope) -> str:
    lists = [operand for operand in instruction.operands if operand.startswith("(")]
    (name,) = (operand for operand in instruction.operands if operand not in lists)
    if name == "__assertfail":
        return f'fail({scope.site}, "fails an assertion");'
    if name not in scope.functions:
        raise NotImplementedError("a call that leaves the module, or is made through a pointer")
    arguments = [scope.bits(argument) for listed in lists for argument in elements(listed)]
    return f"{c_name(name)}({', '.join(['self', *arguments])});"


def _trap(instruction: Instruction, scope: Scope) -> str:
    return f'fail({scope.site}, "traps");'


def _sleep(instruction: Instruction, scope: Scope) -> str:
    return f"poll_memory({scope.site});"


TRANSLATORS = dict.fromkeys(_FIXED, _fixed) | {
    "bra": _branch,
    "brx": _indexed_branch,
    "call": _call,
    "trap": _trap,
    "nanosleep": _sleep,
}
