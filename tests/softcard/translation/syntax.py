"""Reads PTX. A module is only cut into functions; their bodies are read when they are needed."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property

_IGNORED = re.compile(r"//.*|^[ \t]*\.(?:version|target|address_size|file|loc)\b.*", re.MULTILINE)
_FUNCTION = re.compile(r"\.(entry|func)\s*(\([^)]*\))?\s*([$\w]+)\s*(\([^)]*\))?")
_VARIABLE = re.compile(
    r"\.(?P<space>shared|local|param|global|const)\s+(?:\.align\s+(?P<alignment>\d+)\s+)?"
    r"\.(?P<type>[busf]\d+)\s+(?:\.ptr\s*(?:\.\w+\s*)?\.align\s+\d+\s+)?(?P<name>[$\w]+)"
    r"(?:\[(?P<count>\d*)\])?(?:\s*=\s*(?P<initial>[^;]*))?"
)
_STATEMENT = re.compile(r"\s*(?:(?P<brace>[{}])|(?P<label>[$\w]+)\s*:(?!:)|(?P<text>[^;]*);)")
_INSTRUCTION = re.compile(r"(?:@(\S+) )?([\w.:]+) ?(.*)")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s]+")
_TYPE = re.compile(r"[busf](?:8|16|32|64)|pred")


def n_bits(kind: str) -> int:
    return 8 if kind == "pred" else int(kind[1:])


def elements(operand: str) -> list[str]:
    """Return the members of a vector or a list, or else the operand alone."""
    return _OPERAND.findall(operand[1:-1]) if operand[0] in "{(" else [operand]


@dataclass(frozen=True)
class Variable:
    space: str
    name: str
    type: str
    alignment: int
    n_bytes: int
    """Zero for dynamic shared memory."""
    initial: str | None


def find_variables(text: str) -> list[Variable]:
    """Return what `text` declares, other than registers."""
    variables = []
    for match in _VARIABLE.finditer(text):
        if match.start() and text[match.start() - 1] not in " \t\n({;,":
            continue  # The end of an instruction's name, such as ld.shared.
        item_bytes = n_bits(match["type"]) // 8
        count = 1 if match["count"] is None else int(match["count"] or 0)
        variable = Variable(
            space=match["space"],
            name=match["name"],
            type=match["type"],
            alignment=int(match["alignment"] or item_bytes),
            n_bytes=item_bytes * count,
            initial=match["initial"],
        )
        variables.append(variable)
    return variables


@dataclass(frozen=True)
class Instruction:
    text: str
    guard: str | None
    name: str
    modifiers: list[str]
    operands: list[str]

    @cached_property
    def types(self) -> list[str]:
        return [modifier for modifier in self.modifiers if _TYPE.fullmatch(modifier)]

    @property
    def type(self) -> str:
        return self.types[-1]

    def has(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def choose(self, table: dict[str, str], default: str | None = None) -> str | None:
        """Return the entry of `table` for the first modifier that has one."""
        return next((table[name] for name in self.modifiers if name in table), default)

    def allow(self, *known: str) -> None:
        """Refuse any other modifier, since to ignore one would be to run another instruction."""
        for modifier in self.modifiers:
            if modifier not in known and modifier not in self.types:
                raise NotImplementedError(f".{modifier}")


@dataclass(frozen=True)
class Label:
    name: str


@dataclass(frozen=True)
class Directive:
    text: str


@dataclass
class Block:
    statements: list["Instruction | Label | Directive | Block"] = field(default_factory=list)

    def instructions(self):
        for statement in self.statements:
            if isinstance(statement, Block):
                yield from statement.instructions()
            elif isinstance(statement, Instruction):
                yield statement


@dataclass(frozen=True)
class Function:
    name: str
    is_kernel: bool
    parameters: list[Variable]
    """The result comes first, if there is one."""
    header: str
    body: str

    @property
    def max_threads(self) -> int:
        bounds = re.search(r"\.(?:max|req)ntid ([\d, ]+)", self.header)
        return math.prod(map(int, bounds[1].split(","))) if bounds else 1024

    def parse(self) -> Block:
        open_blocks = [Block()]
        for match in _STATEMENT.finditer(self.body):
            statements = open_blocks[-1].statements
            if match["brace"] == "{":
                open_blocks.append(Block())
                statements.append(open_blocks[-1])
            elif match["brace"]:
                open_blocks.pop()
            elif match["label"]:
                statements.append(Label(match["label"]))
            elif match["text"].strip():
                statements.append(_parse_statement(" ".join(match["text"].split())))
        return open_blocks[0]


def _parse_statement(text: str) -> Instruction | Directive:
    if text.startswith("."):
        return Directive(text)
    guard, opcode, operands = _INSTRUCTION.fullmatch(text).groups()
    name, *modifiers = opcode.split(".")
    return Instruction(text, guard, name, modifiers, _OPERAND.findall(operands))


@dataclass(frozen=True)
class Module:
    target: str
    """Such as "80" or "90a"."""
    functions: dict[str, Function]
    variables: list[Variable]


def parse_module(ptx: str) -> Module:
    target = re.search(r"^\.target sm_(\w+)", ptx, re.MULTILINE)[1]
    text = _IGNORED.sub("", ptx)
    functions = {}
    variables = []
    position = 0
    while match := re.compile(r"([^;{=]*)(\{|[^;]*;)").match(text, position):
        header = match[1]
        position = match.end()
        signature = _FUNCTION.search(header)
        if match[2] == "{":
            end = _closing_brace(text, position)
            if signature:
                kind, result, name, listed = signature.groups(default="")
                parameters = find_variables(result + listed)
                body = text[position:end]
                functions[name] = Function(name, kind == "entry", parameters, header, body)
            position = end + 1
        elif not signature:
            variables += find_variables(match[0])
    return Module(target, functions, variables)


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for match in re.compile(r"[{}]").finditer(text, start):
        depth += 1 if match[0] == "{" else -1
        if depth == 0:
            return match.start()
    raise ValueError("the PTX ends inside a function")
