"""Writes the C file for one kernel and the functions that it calls."""

import re
from collections import defaultdict

from . import accesses, collectives, control, floats, integers, values
from .layout import Layout
from .operands import Scope, c_name, is_float
from .syntax import Block, Directive, Function, Instruction, Label, elements, find_variables, n_bits

_TRANSLATORS = (
    accesses.TRANSLATORS | collectives.TRANSLATORS | control.TRANSLATORS | values.TRANSLATORS
)
_BRANCH_TARGETS = re.compile(r"([$\w]+)\s*:\s*\.branchtargets([^;]*);")
_REGISTERS = re.compile(r"\.reg ?\.(\w+) (.*)")


class Program:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._lines = ['#include "kernel.h"']
        self.sites: list[str] = []
        """The text of each instruction, by the number with which the runtime reports it."""
        for function in layout.functions:
            self._lines.append(f"{_signature(function)};")
        for function in layout.functions:
            self._add_function(function)
        self.text = "\n".join(self._lines)

    def _add_function(self, function: Function) -> None:
        body = function.parse()
        scope = Scope(
            addresses=self._layout.addresses,
            functions={function.name for function in self._layout.functions},
            accumulators=_find_accumulators(body),
        )
        if not function.is_kernel:
            scope.declared.update(parameter.name for parameter in function.parameters)
        for table, labels in _BRANCH_TARGETS.findall(function.body):
            scope.branch_targets[table] = labels.replace(",", " ").split()
        self._lines.append(f"{_signature(function)} {{")
        # All the matrix instructions share these, which keeps the fiber's stack small.
        self._lines.append("Fragments fragments; u64 accumulators[128];")
        self._add_block(body, scope)
        self._lines.append("}")

    def _add_block(self, block: Block, scope: Scope) -> None:
        self._lines.append("{")
        # Inline assembly may use one label many times, each in braces of its own.
        for statement in block.statements:
            if isinstance(statement, Label):
                self._lines.append(f"__label__ {c_name(statement.name)};")
        for statement in block.statements:
            match statement:
                case Block():
                    self._add_block(statement, scope)
                case Label(name):
                    self._lines.append(f"{c_name(name)}:;")
                case Directive(text):
                    self._lines.append(_declare(text, scope))
                case Instruction():
                    self._add_instruction(statement, scope)
        self._lines.append("}")

    def _add_instruction(self, instruction: Instruction, scope: Scope) -> None:
        scope.site = len(self.sites)
        self.sites.append(instruction.text)
        try:
            code = _translator(instruction)(instruction, scope)
        except (NotImplementedError, LookupError, ValueError) as error:
            raise NotImplementedError(
                f"{self._layout.kernel.name}: the software card lacks `{instruction.text}`"
            ) from error
        guard = f"if ({scope.bits(instruction.guard)}) " if instruction.guard else ""
        self._lines.append(f"{guard}{{ {code} }}")


def _translator(instruction: Instruction):
    if instruction.name in _TRANSLATORS:
        return _TRANSLATORS[instruction.name]
    family = floats if is_float(instruction.type) else integers
    return family.TRANSLATORS[instruction.name]


def _signature(function: Function) -> str:
    if function.is_kernel:
        return "void kernel(const Context *self)"
    # Each parameter is the address of its bytes.
    parameters = [f"u64 {c_name(parameter.name)}" for parameter in function.parameters]
    return f"static void {c_name(function.name)}({', '.join(['const Context *self', *parameters])})"


def _declare(text: str, scope: Scope) -> str:
    if text.startswith((".pragma", ".branchtargets", ".shared", ".local")):
        return ""
    if text.startswith(".param"):
        (variable,) = find_variables(text)
        scope.declared.add(variable.name)
        name = c_name(variable.name)
        return f"u128 bytes_{name}[{variable.n_bytes // 16 + 1}]; u64 {name} = (u64)bytes_{name};"
    registers = _REGISTERS.fullmatch(text)
    if not registers:
        raise NotImplementedError(f"the software card lacks `{text}`")
    kind, listed = registers.groups()
    names = []
    for prefix, count in re.findall(r"([%$\w]+)(?:<(\d+)>)?", listed):
        names += [f"{prefix}{index}" for index in range(int(count))] if count else [prefix]
    scope.declared.update(names)
    return " ".join(
        f"u{64 if name in scope.accumulators else n_bits(kind)} {c_name(name)};" for name in names
    )


def _find_accumulators(body: Block) -> set[str]:
    """Return the registers that a wgmma writes, and those to which they are copied."""
    copies = defaultdict(list)
    pending = []
    for instruction in body.instructions():
        if instruction.name == "mov" and not instruction.operands[0].startswith("{"):
            target, source = instruction.operands
            copies[source].append(target)
        elif instruction.name == "wgmma" and instruction.has("mma_async"):
            pending += elements(instruction.operands[0])
    found = set()
    while pending:
        register = pending.pop()
        if register not in found:
            found.add(register)
            pending += copies[register]
    return found
