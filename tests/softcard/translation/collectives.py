"""Instructions in which threads work together: barriers, warp exchanges and matrix products."""

from .operands import Scope, c_name
from .syntax import Instruction, elements

_SHUFFLES = {name: f"SHUFFLE_{name.upper()}" for name in ("up", "down", "bfly", "idx")}
_REDUCTIONS = {name: name.upper() for name in ("add", "min", "max", "and", "or", "xor")}
# Each formula counts the votes with {0}, and the votes against with {1}.
_WARP_VOTES = {"ballot": "{0}", "any": "{0} != 0", "all": "{1} == 0"}
_BLOCK_VOTES = {"popc": "{0}", "or": "{0} != 0", "and": "{1} == 0"}
_MMA_SHAPES = ("m16n8k32", "m8n8k16")
_SHARED = ("shared", "shared::cta")
_ORDERINGS = ("release", "acquire", "relaxed", "cta", "cluster")


def _words(scope: Scope, operands: list[str]) -> str:
    return ", ".join(scope.read(operand, "b32") for operand in operands)


def _barrier(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("sync", "arrive", "red", "warp", "cta", "aligned", *_BLOCK_VOTES)
    operands = instruction.operands
    if instruction.has("warp"):
        return f"sync_warp({_words(scope, operands)}, {scope.site});"
    is_aligned = instruction.name == "bar" or instruction.has("aligned")
    place = f"{int(is_aligned)}, {scope.site}"
    naming = operands[1:-1] if instruction.has("red") else operands
    barrier = _words(scope, [*naming, "0"][:2])  # Its number, and how many threads it waits for.
    if instruction.has("arrive"):
        return f"barrier_arrive({barrier}, {place});"
    if not instruction.has("red"):
        return f"barrier_sync({barrier}, 0, {place});"
    vote = scope.read(operands[-1], "pred")
    counts = [f"barrier_sync({barrier}, {cast}, {place})" for cast in (vote, f"!{vote}")]
    value = instruction.choose(_BLOCK_VOTES).format(*counts)
    return scope.write(operands[0], instruction.type, value)


def _vote(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("sync", *_WARP_VOTES)
    target, predicate, mask = instruction.operands
    vote = scope.read(predicate, "pred")
    ballots = [f"ballot({cast}, {scope.bits(mask)}, {scope.site})" for cast in (vote, f"!{vote}")]
    return scope.write(target, instruction.type, instruction.choose(_WARP_VOTES).format(*ballots))


def _shuffle(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("sync", *_SHUFFLES)
    target, _, in_range = instruction.operands[0].partition("|")
    arguments = _words(scope, instruction.operands[1:])
    code = f"u64 result = shuffle({instruction.choose(_SHUFFLES)}, {arguments}, {scope.site});"
    code += scope.write(target, "b32", "result")
    if in_range:
        code += scope.write(in_range, "pred", "result >> 32")
    return code


def _match(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("sync", "any")
    target, source, mask = instruction.operands
    value = scope.read(source, instruction.type)
    return scope.write(target, "b32", f"match_any({value}, {scope.bits(mask)}, {scope.site})")


def _reduce(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("sync", *_REDUCTIONS)
    target, source, mask = instruction.operands
    operation = instruction.choose(_REDUCTIONS)
    arguments = f"{operation}, {scope.read(source, instruction.type)}, {scope.bits(mask)}"
    return scope.write(target, "b32", f"reduce_warp({arguments}, {scope.site})")


def _active_mask(instruction: Instruction, scope: Scope) -> str:
    # Nothing promises that lanes run together, and here they never do.
    return scope.write(instruction.operands[0], "b32", "1u << self->lane")


def _mbarrier(instruction: Instruction, scope: Scope) -> str:
    operation = instruction.modifiers[0]
    operands = instruction.operands
    if not any(instruction.has(space) for space in _SHARED):
        raise NotImplementedError("a generic address")
    if operation == "init":
        instruction.allow("init", *_SHARED)
        address, count = operands
        return f"mbarrier_init({scope.address(address)}, {scope.bits(count)}, {scope.site});"
    if operation == "arrive":
        instruction.allow("arrive", "expect_tx", *_SHARED, *_ORDERINGS)
        _, address, *given = operands
        number = scope.bits(given[0]) if given else "1"
        amounts = f"1, {number}" if instruction.has("expect_tx") else f"{number}, 0"
        return f"mbarrier_arrive({scope.address(address)}, {amounts}, {scope.site});"
    instruction.allow("try_wait", "parity", *_SHARED, *_ORDERINGS)
    if not instruction.has("parity"):
        raise NotImplementedError("a wait on a state")
    target, address, parity = operands[:3]
    code = f"mbarrier_wait({scope.address(address)}, {scope.bits(parity)}, {scope.site});"
    return code + scope.write(target, "pred", "1")


def _copy(instruction: Instruction, scope: Scope) -> str:
    completion = "mbarrier::complete_tx::bytes"
    instruction.allow("async", "bulk", "shared::cluster", "shared::cta", "global", completion)
    if not instruction.has(completion) or not instruction.has("global"):
        raise NotImplementedError("any but a bulk copy from global to shared memory")
    arguments = ", ".join(scope.address(operand) for operand in instruction.operands)
    return f"copy_bulk({arguments}, {scope.site});"


def _require_int8(instruction: Instruction) -> None:
    if instruction.types[:3] != ["s32", "s8", "s8"]:
        raise NotImplementedError("any but signed bytes")


def _mma(instruction: Instruction, scope: Scope) -> str:
    instruction.allow("sync", "aligned", "row", "col", *_MMA_SHAPES)
    _require_int8(instruction)
    targets, *sources = (elements(operand) for operand in instruction.operands)
    listed = ", ".join(f"{{{_words(scope, source)}}}" for source in sources)
    code = f"fragments = (Fragments){{{listed}}};"
    code += f"mma_{instruction.modifiers[2]}(&fragments, {scope.site});"
    for index, target in enumerate(targets):
        code += scope.write(target, "b32", f"fragments.c[{index}]")
    return code


def _wgmma(instruction: Instruction, scope: Scope) -> str:
    if instruction.has("fence"):
        return "wgmma_fence();"
    if instruction.has("commit_group"):
        return "wgmma_commit();"
    if instruction.has("wait_group"):
        return f"wgmma_wait({scope.bits(instruction.operands[0])}, {scope.site});"
    vector, left, right, accumulates = instruction.operands
    registers = [c_name(register) for register in elements(vector)]
    n_columns = 2 * len(registers)
    instruction.allow("mma_async", "sync", "aligned", f"m64n{n_columns}k32")
    _require_int8(instruction)
    if left.startswith("{"):
        raise NotImplementedError("A in registers")
    sources = ", ".join(scope.bits(operand) for operand in (left, right, accumulates))
    code = "".join(f"accumulators[{i}] = {register};" for i, register in enumerate(registers))
    code += f"wgmma(accumulators, {n_columns}, {sources}, {scope.site});"
    code += "".join(f"{register} = accumulators[{i}];" for i, register in enumerate(registers))
    return code


TRANSLATORS = {
    "bar": _barrier,
    "barrier": _barrier,
    "vote": _vote,
    "shfl": _shuffle,
    "match": _match,
    "redux": _reduce,
    "activemask": _active_mask,
    "mbarrier": _mbarrier,
    "cp": _copy,
    "mma": _mma,
    "wgmma": _wgmma,
}
