"""What one kernel uses of its module, and where its parameters and variables lie."""

import re
from dataclasses import dataclass

from .syntax import Function, Module, Variable, find_variables

# Nothing is at address zero, and a gap follows each variable, so that an overrun meets nothing.
_FIRST_SHARED_ADDRESS = 1024
_SHARED_GAP_BYTES = 128
_BODY_VARIABLE = re.compile(r"\s\.(?:shared|local)\s[^;]*")


@dataclass(frozen=True)
class Span:
    start: int
    n_bytes: int

    @property
    def end(self) -> int:
        return self.start + self.n_bytes


class Layout:
    def __init__(self, module: Module, name: str) -> None:
        self.kernel = module.functions[name]
        self.functions = _reachable_functions(module, self.kernel)
        self.addresses: dict[str, str] = {}
        """A C expression for each variable."""
        text = "".join(function.body for function in self.functions)
        variables = [variable for variable in module.variables if variable.name in text]
        variables += find_variables(";".join(_BODY_VARIABLE.findall(text)))

        self.parameters = self._place(self.kernel.parameters, "(u64)self->grid->parameters + ")
        self.parameter_bytes = _end(self.parameters)
        self.local_bytes = _end(self._place([v for v in variables if v.space == "local"]))
        self._place_shared([v for v in variables if v.space == "shared"])
        self.globals = [v for v in variables if v.space in ("global", "const")]
        for index, variable in enumerate(self.globals):
            self.addresses[variable.name] = f"self->grid->variables[{index}]"

    def _place(
        self, variables: list[Variable], base: str = "", start: int = 0, gap: int = 0
    ) -> list[Span]:
        spans = []
        for variable in variables:
            start = _round_up(start, variable.alignment)
            self.addresses[variable.name] = f"({base}{start}ul)"
            spans.append(Span(start, variable.n_bytes))
            start += variable.n_bytes + gap
        return spans

    def _place_shared(self, variables: list[Variable]) -> None:
        static = [variable for variable in variables if variable.n_bytes]
        dynamic = [variable for variable in variables if not variable.n_bytes]
        self.shared = self._place(static, start=_FIRST_SHARED_ADDRESS, gap=_SHARED_GAP_BYTES)
        alignment = max([16, *(variable.alignment for variable in dynamic)])
        static_bytes = sum(variable.n_bytes for variable in static)
        self.static_shared_bytes = _round_up(static_bytes, alignment)
        free = max(_end(self.shared) + _SHARED_GAP_BYTES, _FIRST_SHARED_ADDRESS)
        # It is aligned as it asks to be, and no better.
        self.dynamic_shared_start = _round_up(free, 2 * alignment) + alignment
        for variable in dynamic:
            self.addresses[variable.name] = f"{self.dynamic_shared_start}ul"

    def fingerprint(self) -> str:
        """Return a text that is the same for equal kernels, whichever modules they are in."""
        text = "".join(function.header + function.body for function in self.functions)
        text += repr(self.addresses)
        # These names hold the function's place in its module.
        return re.sub(r"(\$L__BB|__local_depot)\d+", r"\1", text)


def _reachable_functions(module: Module, kernel: Function) -> list[Function]:
    found = [kernel]
    for caller in found:
        for function in module.functions.values():
            if not function.is_kernel and function not in found and function.name in caller.body:
                found.append(function)
    return found


def _end(spans: list[Span]) -> int:
    return spans[-1].end if spans else 0


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
