"""Loaded modules, and the launches of their kernels."""

import ctypes
import math
from ctypes import POINTER, c_char, c_int64, c_uint32, c_uint64, c_void_p
from functools import cached_property, partial

from . import memory, runtime, streams
from .state import MAX_WATCHES, KernelError, Watch, card, counts, watches
from .translation.layout import Layout
from .translation.program import Program
from .translation.syntax import Variable, elements, n_bits, parse_module

DEFAULT_SHARED_BYTES = 48 << 10
MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_BLOCK = (1024, 1024, 64)
_MAX_LOCAL_BYTES = 64 << 10  # It is taken from a fiber's stack.

Shape = tuple[int, int, int]


class _Range(ctypes.Structure):
    _fields_ = (("start", c_uint64), ("n_bytes", c_uint64))


class _Grid(ctypes.Structure):
    _fields_ = (
        ("n_blocks", c_uint32 * 3),
        ("n_threads", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("dynamic_shared_bytes", c_uint32),
        ("parameters", POINTER(c_char)),
        ("variables", POINTER(c_uint64)),
    )


class _Launch(ctypes.Structure):
    """The struct of runtime.h. It keeps alive the arrays that it points to."""

    _fields_ = (
        ("grid", _Grid),
        ("kernel", c_void_p),
        ("seed", c_uint64),
        ("parameter_bytes", c_uint64),
        ("local_bytes", c_uint64),
        ("n_shared_ranges", c_uint64),
        ("shared_ranges", POINTER(_Range)),
        ("n_watches", c_uint64),
        ("watches", _Range * MAX_WATCHES),
        ("watched_bytes", c_uint64 * MAX_WATCHES),
        ("multiply_adds", c_uint64),
        ("failed_site", c_int64),
        ("failure", c_char * 256),
    )


class Module:
    def __init__(self, image: bytes) -> None:
        if image.startswith(b"\x7fELF"):
            raise KernelError("the software card runs PTX, and this module is machine code")
        self.parsed = parse_module(image.rstrip(b"\0").decode())
        target = self.parsed.target
        capability = int(target.rstrip("af"))
        is_for_one_card = not target.isdigit()
        if capability > card.capability or (is_for_one_card and capability != card.capability):
            raise KernelError(f"a card of capability {card.capability} cannot load sm_{target}")
        self._addresses: dict[str, int] = {}

    def address_of(self, variable: Variable) -> int:
        """Return where a global or constant variable is, making it on first use."""
        with streams.exclusive():
            if variable.name not in self._addresses:
                initial = _initial_bytes(variable)
                address = memory.reserve(variable.n_bytes)
                ctypes.memmove(address, initial, len(initial))
                self._addresses[variable.name] = address
            return self._addresses[variable.name]


def _initial_bytes(variable: Variable) -> bytes:
    item_bits = n_bits(variable.type)
    result = b""
    for item in elements(variable.initial) if variable.initial else []:
        is_float = item[:2].lower() in ("0f", "0d")
        value = int(item[2:], 16) if is_float else int(item, 0)
        result += (value % 2**item_bits).to_bytes(item_bits // 8, "little")
    return result


class Kernel:
    def __init__(self, module: Module, name: str) -> None:
        self.name = name
        self._module = module
        self._max_dynamic_bytes: int | None = None

    @cached_property
    def layout(self) -> Layout:
        return Layout(self._module.parsed, self.name)

    @cached_property
    def max_threads(self) -> int:
        return self.layout.kernel.max_threads

    @property
    def max_dynamic_bytes(self) -> int:
        if self._max_dynamic_bytes is None:
            return DEFAULT_SHARED_BYTES - self.layout.static_shared_bytes
        return self._max_dynamic_bytes

    def allow_dynamic_bytes(self, n_bytes: int) -> None:
        if not 0 <= n_bytes <= card.max_shared_bytes - self.layout.static_shared_bytes:
            raise KernelError(f"{self.name}: the card lacks {n_bytes} bytes of shared memory")
        self._max_dynamic_bytes = n_bytes

    @cached_property
    def _code(self) -> int:
        return runtime.load_kernel(self.layout)

    @cached_property
    def _variables(self) -> ctypes.Array:
        addresses = [self._module.address_of(variable) for variable in self.layout.globals]
        return (c_uint64 * len(addresses))(*addresses)

    def launch(
        self, grid: Shape, block: Shape, shared_bytes: int, stream: streams.Stream, arguments: int
    ) -> None:
        """Queue a launch. `arguments` is the address of an array of pointers to their values."""
        self._check(grid, block, shared_bytes)
        layout = self.layout
        shared = [(span.start, span.n_bytes) for span in layout.shared]
        shared.append((layout.dynamic_shared_start, shared_bytes))
        watched = list(watches)

        launch = _Launch()
        launch.grid.n_blocks = grid
        launch.grid.n_threads = block
        launch.grid.dynamic_shared_bytes = shared_bytes
        launch.grid.parameters = self._copy_arguments(arguments)
        launch.grid.variables = self._variables
        launch.kernel = self._code
        launch.parameter_bytes = layout.parameter_bytes
        launch.local_bytes = layout.local_bytes
        launch.n_shared_ranges = len(shared)
        launch.shared_ranges = (_Range * len(shared))(*shared)
        launch.n_watches = len(watched)
        launch.watches = tuple((watch.address, watch.n_bytes) for watch in watched)
        launch.seed = card.seed
        card.seed += 1
        stream.submit(partial(self._run, launch, watched))

    def _check(self, grid: Shape, block: Shape, shared_bytes: int) -> None:
        limits = zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True)
        if not all(1 <= size <= limit for size, limit in limits):
            raise KernelError(f"{self.name}: the grid {grid} of {block} is empty or too large")
        if math.prod(block) > self.max_threads:
            raise KernelError(f"{self.name}: the block {block} is over {self.max_threads} threads")
        if not 0 <= shared_bytes <= self.max_dynamic_bytes:
            raise KernelError(
                f"{self.name}: {shared_bytes} bytes of dynamic shared memory are asked for, "
                f"and its limit is {self.max_dynamic_bytes}"
            )
        if self.layout.local_bytes > _MAX_LOCAL_BYTES:
            raise KernelError(f"{self.name}: it has more local memory than the software card")

    def _copy_arguments(self, arguments: int) -> ctypes.Array:
        spans = self.layout.parameters
        packed = ctypes.create_string_buffer(self.layout.parameter_bytes)
        pointers = (c_void_p * len(spans)).from_address(arguments)
        for index, span in enumerate(spans):
            ctypes.memmove(ctypes.byref(packed, span.start), pointers[index], span.n_bytes)
        return packed

    def _run(self, launch: _Launch, watched: list[Watch]) -> None:
        runtime.library().run_grid(ctypes.byref(launch))
        if launch.multiply_adds:
            counts["multiply_adds"] += launch.multiply_adds
        for index, watch in enumerate(watched):
            counts[watch.name] += launch.watched_bytes[index]
        if launch.failure:
            message = f"{self.name}: {launch.failure.decode()}"
            if launch.failed_site >= 0:
                message += f", in `{Program(self.layout).sites[launch.failed_site]}`"
            raise KernelError(message)
