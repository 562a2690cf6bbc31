"""The files that a command reads: paths, globs or standard input, in any of the formats."""

import csv
import glob
import gzip
import re
import shutil
import sys
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from nearvote_client.errors import InvalidInputError

from .blocks import Block
from .delimited import read_delimited
from .formats import read_json_lines, read_matrix, read_parquet, read_workbook
from .spelling import Spelling

STANDARD_INPUT = "-"
_TEXT_FORMATS = {"csv": "csv", "tsv": "csv", "txt": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}
_FORMATS = _TEXT_FORMATS | {
    "parquet": "parquet",
    "pq": "parquet",
    "xlsx": "xlsx",
    "xlsm": "xlsx",
    "npy": "npy",
}


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InvalidInputError(
            f"cannot read {name}: it is not UTF-8 text; save it as UTF-8"
        ) from None
    except (OSError, ValueError, EOFError, KeyError, csv.Error, zlib.error) as error:
        raise InvalidInputError(
            f"cannot read {name}: {getattr(error, 'strerror', None) or error}"
        ) from None


class Sources:
    """A context manager, since standard input is copied to a temporary file if it must be read twice or sought in."""

    def __init__(self, patterns: list[str], options: ReadOptions, read_twice: bool = False) -> None:
        self.names = [name for pattern in patterns for name in _expand(pattern)]
        self.options, self._read_twice, self._cleanup = options, read_twice, ExitStack()
        self._paths = {name: Path(name) for name in self.names if name != STANDARD_INPUT}
        self._formats = {name: _format_of(name, options.format) for name in self.names}
        self._spellings: dict[str, Spelling] = defaultdict(
            lambda: Spelling(options.decimal, options.dates)
        )
        self.is_matrix = any(kind == "npy" for kind, _ in self._formats.values())

    def __enter__(self) -> Self:
        if STANDARD_INPUT in self.names and (
            self._read_twice or self._formats[STANDARD_INPUT][0] not in _TEXT_FORMATS
        ):
            copy = self._cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="nearvote-"))
            with reading("standard input"):
                shutil.copyfileobj(sys.stdin.buffer, copy)
                copy.flush()
            self._paths[STANDARD_INPUT] = Path(copy.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def blocks(self, expected: Collection[str]) -> Iterator[tuple[Block, Spelling]]:
        """`expected` are names that help to find the header. A block comes with what its file has shown so far."""
        for number, name in enumerate(self.names):
            source = "standard input" if name == STANDARD_INPUT else name
            with reading(source):
                for block in self._read(name, expected):
                    block.source, block.progress = (
                        source,
                        (number + block.progress) / len(self.names),
                    )
                    self._spellings[name].observe(block)
                    yield block, self._spellings[name]

    def _read(self, name: str, expected: Collection[str]) -> Iterator[Block]:
        (kind, is_gzipped), path = self._formats[name], self._paths.get(name)
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
            size = path.stat().st_size if path and path.is_file() else 0
            stream: Any = gzip.GzipFile(fileobj=file) if is_gzipped else file
            if kind == "npy" and path:
                yield from read_matrix(path)
            elif kind == "parquet":
                yield from read_parquet(stream, _partition_of(name))
            elif kind == "xlsx":
                yield from read_workbook(stream, expected, self.options.sheet)
            else:
                for block in (
                    read_delimited(stream, expected) if kind == "csv" else read_json_lines(stream)
                ):
                    block.progress = file.tell() / size if size else 0.0
                    yield block


def _expand(pattern: str) -> list[str]:
    """A folder is a Parquet data set, in which Spark and Arrow ignore what starts with "_" or "."."""
    if Path(pattern).is_dir():
        found = glob.glob("**/*.parquet", root_dir=pattern, recursive=True)
        names = [
            str(Path(pattern, name))
            for name in found
            if not any(p[0] == "_" for p in Path(name).parts)
        ]
        pattern = str(Path(pattern, "*.parquet"))
    else:
        names = (
            [pattern]
            if pattern == STANDARD_INPUT or Path(pattern).exists()
            else glob.glob(pattern, recursive=True)
        )
    if not names:
        raise InvalidInputError(f"there is no file {pattern}")
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def _partition_of(name: str) -> dict[str, str | None]:
    """The columns that Hive's layout keeps in the folders' names, such as year=2024."""
    folders = takewhile(
        lambda folder: "=" in folder[1:], reversed(Path(name).absolute().parent.parts)
    )
    pairs = (map(unquote, folder.split("=", 1)) for folder in reversed(list(folders)))
    return {
        column: None if value == "__HIVE_DEFAULT_PARTITION__" else value for column, value in pairs
    }


def _format_of(name: str, given: str | None) -> tuple[str, bool]:
    """(Format, whether it is gzipped.)"""
    spelled = (given or ("csv" if name == STANDARD_INPUT else name)).lower()
    extension, is_gzipped = spelled.removesuffix(".gz").rpartition(".")[2], spelled.endswith(".gz")
    if extension not in (_TEXT_FORMATS if is_gzipped else _FORMATS):
        raise InvalidInputError(
            f"cannot tell the format of {name}: pass --format with csv, tsv or jsonl (or csv.gz and so on), parquet,"
            " xlsx or npy"
        )
    return _FORMATS[extension], is_gzipped
