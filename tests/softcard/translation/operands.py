"""Writes the C that reads and assigns an instruction's operands."""

import re
from dataclasses import dataclass, field

from .syntax import n_bits

_GRID_REGISTERS = {
    "tid": "self->index",
    "ntid": "self->grid->n_threads",
    "ctaid": "self->grid->block",
    "nctaid": "self->grid->n_blocks",
}
_SPECIAL_REGISTERS = {
    "WARP_SZ": "32",
    "%laneid": "self->lane",
    "%lanemask_eq": "(1u << self->lane)",
    "%lanemask_lt": "((1u << self->lane) - 1)",
    "%lanemask_le": "((2u << self->lane) - 1)",
    "%lanemask_gt": "(-(2u << self->lane))",
    "%lanemask_ge": "(-(1u << self->lane))",
    "%dynamic_smem_size": "self->grid->dynamic_shared_bytes",
} | {
    f"%{register}.{axis}": f"{values}[{index}]"
    for register, values in _GRID_REGISTERS.items()
    for index, axis in enumerate("xyz")
}


def c_name(name: str) -> str:
    return "v" + re.sub(r"\W", "_", name)


def c_type(kind: str) -> str:
    return "u8" if kind == "pred" else kind.replace("b", "u")


def is_float(kind: str) -> bool:
    return kind.startswith("f")


@dataclass
class Scope:
    """The names of one function."""

    addresses: dict[str, str]
    """A C expression for each variable in memory."""
    functions: set[str]
    accumulators: set[str]
    """Registers that may hold what a wgmma wrote. They have room for its group's number."""
    declared: set[str] = field(default_factory=set)
    branch_targets: dict[str, list[str]] = field(default_factory=dict)
    site: int = 0
    """The number of the instruction that is being translated."""

    def bits(self, operand: str) -> str:
        """Return an operand's bits, as an unsigned integer."""
        if operand in self.accumulators:
            return f"finished(self, {c_name(operand)}, {self.site})"
        if operand in self.declared:
            return c_name(operand)
        if operand in self.addresses:
            return self.addresses[operand]
        if operand in _SPECIAL_REGISTERS:
            return _SPECIAL_REGISTERS[operand]
        if operand.startswith("!"):
            return f"!{self.bits(operand[1:])}"
        if re.fullmatch(r"0[fFdD][0-9A-Fa-f]{8,16}", operand):
            return f"0x{operand[2:]}ul"
        if re.fullmatch(r"-?(\d+|0[xX][0-9A-Fa-f]+)U?", operand):
            return f"({operand.removesuffix('U')}ul)"
        base, plus, offset = operand.partition("+")
        if plus:
            return f"((u64){self.bits(base)} + {self.bits(offset)})"
        raise NotImplementedError(operand)

    def address(self, operand: str) -> str:
        return self.bits(operand.strip("[]").replace(" ", ""))

    def read(self, operand: str, kind: str, flushes: bool = False) -> str:
        bits = self.bits(operand)
        if kind == "pred":
            return f"({bits} != 0)"
        if not is_float(kind):
            return f"({c_type(kind)}){bits}"
        literal_kind = {"0f": "f32", "0d": "f64"}.get(operand[:2].lower(), kind)
        value = f"({kind})BIT_CAST(u{n_bits(literal_kind)}, {literal_kind}, {bits})"
        return f"flush({value})" if flushes and kind == "f32" else value

    def write(self, operand: str, kind: str, value: str, flushes: bool = False) -> str:
        if operand == "_":
            return f"(void)({value});"
        if kind == "pred":
            value = f"({value}) & 1"
        elif not is_float(kind):
            # A signed value fills a wider register with its sign.
            value = f"({c_type(kind)})({value})"
        else:
            if flushes and kind == "f32":
                value = f"flush({value})"
            value = f"BIT_CAST({kind}, u{n_bits(kind)}, {value})"
        if operand in self.accumulators:
            value = f"(u32)({value})"
        return f"{c_name(operand)} = {value};"
