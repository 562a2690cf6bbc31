"""The speed stage: nearvote and its peers, on the same rows and queries.

Contestants load and compile side by side. They are then timed one at a time, on an idle machine.
"""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..truth import Truth
from .contestant import N_CHECKED, READY
from .processes import Child

_TIMING_LIMIT = 40
_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Shape:
    n_rows: int
    n_values: int
    k: int
    sizes: tuple[int, ...]
    """Queries in a batch."""

    @property
    def data_name(self) -> str:
        return f"{self.n_rows:,} × {self.n_values}"

    def __str__(self) -> str:
        return f"{self.data_name}, k = {self.k:,}"


_SIZES = (1, 64, 10_000)
SHAPES = (
    Shape(1_000_000, 128, 10, _SIZES),
    Shape(1_000_000, 128, 1000, _SIZES),
    Shape(10_000_000, 96, 10, _SIZES),
    Shape(1_000_000, 768, 10, _SIZES),
    Shape(10_000_000, 16, 10, _SIZES),
)
TINY_SHAPES = (Shape(300, 128, 10, (1, 65)), Shape(300, 96, 10, (1,)))


@dataclass
class Race:
    shapes: tuple[Shape, ...]
    folder: Path
    record: Callable[[dict], None]
    """Takes each result as it comes."""
    _truths: dict[Shape, Truth] = field(default_factory=dict)
    _children: dict[tuple[str, Shape], Child] = field(default_factory=dict)

    def data_folder(self, shape: Shape) -> Path:
        return self.folder / f"{shape.n_rows}x{shape.n_values}"

    def write_data(self) -> None:
        for shape in {shape.data_name: shape for shape in self.shapes}.values():
            folder = self.data_folder(shape)
            folder.mkdir()
            _write_gaussian(folder / "rows.npy", shape.n_rows, shape.n_values, seed=0)
            _write_gaussian(folder / "queries.npy", max(shape.sizes), shape.n_values, seed=1)

    def find_truths(self) -> None:
        def find(shape: Shape) -> Truth:
            rows = np.load(self.data_folder(shape) / "rows.npy", mmap_mode="r")
            queries = np.load(self.data_folder(shape) / "queries.npy")
            return Truth(rows, queries[:N_CHECKED], shape.k)

        with ThreadPoolExecutor() as pool:
            self._truths = dict(zip(self.shapes, pool.map(find, self.shapes), strict=True))

    def start(self, name: str) -> None:
        for shape in self.shapes:
            arguments = map(str, (name, self.data_folder(shape), shape.k, *shape.sizes))
            command = [sys.executable, "-m", "benchmarks.gpu.contestant", *arguments]
            self._children[name, shape] = Child(command)

    def wait_until_ready(self, deadline: float) -> None:
        for (name, shape), child in list(self._children.items()):
            if READY not in child.lines(deadline):
                self._finish(name, shape, "while it compiled")

    def time_each(self) -> None:
        for (name, shape), child in list(self._children.items()):
            child.release()
            for line in child.lines(time.monotonic() + _TIMING_LIMIT):
                if line.startswith('{"size"'):
                    result = json.loads(line)
                    wrong = self._truths[shape].count_wrong(np.array(result.pop("found")))
                    self.record({"contestant": name, "shape": str(shape), "wrong": wrong, **result})
            self._finish(name, shape, "while it was timed")

    def stop(self) -> None:
        for child in self._children.values():
            child.stop()

    def _finish(self, name: str, shape: Shape, when: str) -> None:
        child = self._children.pop((name, shape))
        if child.status != "ran":
            failure = {"failure": f"{child.status} {when}", "log": child.log[-1500:]}
            self.record({"contestant": name, "shape": str(shape), **failure})


def _write_gaussian(path: Path, n_rows: int, n_values: int, seed: int) -> None:
    values = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, n_values))

    def fill(start: int) -> None:
        generator = np.random.default_rng([seed, start])
        generator.standard_normal(dtype=np.float32, out=values[start : start + _ROWS_AT_ONCE])

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, n_rows, _ROWS_AT_ONCE)))
