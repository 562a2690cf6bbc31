"""The files that a command reads: paths, globs or standard input, in any of the formats."""

import csv
import glob
import gzip
import re
import shutil
import sys
import tempfile
import zlib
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
# The reader that each extension gets.
_TEXT_READERS = frozendict(csv="csv", tsv="csv", txt="csv", jsonl="jsonl", ndjson="jsonl")
_BINARY_READERS = frozendict(parquet="parquet", pq="parquet", xlsx="xlsx", xlsm="xlsx", npy="npy")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class ReadOptions:
    """What a user may say about files. Whatever is None is found out from each file."""

    format: str | None = None
    """An extension, such as "csv.gz"."""
    sheet: str | None = None
    decimal: str | None = None
    """The decimal mark: "." or ","."""
    dates: str | None = None
    """The order of day and month: "dmy" or "mdy"."""


@dataclass(frozen=True)
class _Format:
    reader: str
    is_gzipped: bool

    @property
    def is_text(self) -> bool:
        """Whether it is read from start to end, with no seeking."""
        return self.reader in _TEXT_READERS.values()


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever a bad file makes its reader raise into an error that names the file."""
    try:
        yield
    except UnicodeDecodeError:
        raise InvalidInputError(
            f"cannot read {name}: it is not UTF-8 text; save it as UTF-8"
        ) from None
    except (OSError, ValueError, EOFError, KeyError, csv.Error, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidInputError(f"cannot read {name}: {reason}") from None


class Sources:
    """Some files, read one after another.

    It is a context manager, since standard input is copied to a temporary file if it must be read
    twice, or if its format needs seeking.
    """

    def __init__(self, patterns: list[str], options: ReadOptions, read_twice: bool = False) -> None:
        self.names = [name for pattern in patterns for name in _expand(pattern)]
        self.options = options
        self._read_twice = read_twice
        self._cleanup = ExitStack()
        self._paths = {name: Path(name) for name in self.names if name != STANDARD_INPUT}
        self._formats = {name: _format_of(name, options.format) for name in self.names}
        self._spellings = {name: Spelling(options.decimal, options.dates) for name in self.names}
        self.is_matrix = any(found.reader == "npy" for found in self._formats.values())

    def __enter__(self) -> Self:
        piped = self._formats.get(STANDARD_INPUT)
        if piped and (self._read_twice or not piped.is_text):
            copy = self._cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="nearvote-"))
            with reading("standard input"):
                shutil.copyfileobj(sys.stdin.buffer, copy)
                copy.flush()
            self._paths[STANDARD_INPUT] = Path(copy.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def blocks(self, expected: Collection[str]) -> Iterator[tuple[Block, Spelling]]:
        """Yield each block, with what its file has shown so far of its numbers and dates.

        `expected` are names that help to find the header.
        """
        for n_done, name in enumerate(self.names):
            source = "standard input" if name == STANDARD_INPUT else name
            spelling = self._spellings[name]
            with reading(source):
                for block in self._read(name, expected):
                    block.source = source
                    block.progress = (n_done + block.progress) / len(self.names)
                    spelling.observe(block)
                    yield block, spelling

    def _read(self, name: str, expected: Collection[str]) -> Iterator[Block]:
        """Yield one file's blocks, with their progress through that file."""
        file_format = self._formats[name]
        reader = file_format.reader
        path = self._paths.get(name)
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
            stream: Any = gzip.GzipFile(fileobj=file) if file_format.is_gzipped else file
            if reader == "npy" and path:
                yield from read_matrix(path)
            elif reader == "parquet":
                yield from read_parquet(stream, _partition_of(name))
            elif reader == "xlsx":
                yield from read_workbook(stream, expected, self.options.sheet)
            else:
                size = path.stat().st_size if path and path.is_file() else 0
                is_csv = reader == "csv"
                blocks = read_delimited(stream, expected) if is_csv else read_json_lines(stream)
                for block in blocks:
                    block.progress = file.tell() / size if size else 0.0
                    yield block


def _expand(pattern: str) -> list[str]:
    """Return the files that a path, a glob or a folder stands for, in their natural order."""
    if Path(pattern).is_dir():
        names = _parquet_files_in(pattern)
        pattern = str(Path(pattern, "*.parquet"))
    elif pattern == STANDARD_INPUT or Path(pattern).exists():
        names = [pattern]
    else:
        names = glob.glob(pattern, recursive=True)
    if not names:
        raise InvalidInputError(f"there is no file {pattern}")
    return sorted(names, key=_with_padded_numbers)


def _parquet_files_in(folder: str) -> list[str]:
    """List a data set. As in Spark and Arrow, names that start with "_" or "." are left out."""
    names = []
    for name in glob.glob("**/*.parquet", root_dir=folder, recursive=True):  # This skips ".".
        if not any(part.startswith("_") for part in Path(name).parts):
            names.append(str(Path(folder, name)))
    return names


def _with_padded_numbers(name: str) -> str:
    """Return a key by which "part-9" sorts before "part-10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _partition_of(name: str) -> dict[str, str | None]:
    """Return the columns that Hive's layout keeps in the folders' names, such as year=2024."""
    innermost_first = reversed(Path(name).absolute().parent.parts)
    folders = list(takewhile(lambda folder: "=" in folder[1:], innermost_first))
    columns = {}
    for folder in reversed(folders):
        column, value = map(unquote, folder.split("=", 1))
        columns[column] = None if value == _HIVE_NULL else value
    return columns


def _format_of(name: str, given: str | None) -> _Format:
    """Return the format that was `given`, or else the one that the file's name ends in."""
    default = "csv" if name == STANDARD_INPUT else name
    spelled = (given or default).lower()
    is_gzipped = spelled.endswith(".gz")
    _, _, extension = spelled.removesuffix(".gz").rpartition(".")
    readers = _TEXT_READERS if is_gzipped else _TEXT_READERS | _BINARY_READERS
    if extension not in readers:
        raise InvalidInputError(
            f"cannot tell the format of {name}: pass --format with csv, tsv or jsonl"
            " (or csv.gz and so on), parquet, xlsx or npy"
        )
    return _Format(readers[extension], is_gzipped)
