"""Streams files through a model: one row out for each row in. Reading, searching and writing overlap."""

import operator
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, astuple, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from nearvote_client import Model, ModelInfo
from nearvote_client.errors import InvalidInputError, ResourceError, UnavailableError
from nearvote_client.tables import Parsed

from .. import __version__
from .columns import feature_kinds, parsed_rows, read_features
from .journal import Journal
from .output import output_format, write_tables
from .results import Wanted, count_columns, result_table
from .sources import STANDARD_INPUT, Sources

_Result = TypeVar("_Result")
_CALLS_AT_ONCE = 3
_CELLS_A_CALL = 1 << 20
_ROWS_A_CALL = 1 << 14


@dataclass
class Outcome:
    n_rows: int = 0
    n_failed: int = 0
    n_empty: int = 0
    n_resumed: int = 0
    progress: float = 0.0

    def __add__(self, other: Outcome) -> Outcome:
        return Outcome(*map(operator.add, astuple(self), astuple(other), strict=True))


class _Part(NamedTuple):
    queries: Parsed
    kept: dict[str, Any]
    progress: float


class Job:
    def __init__(self, model: Model, sources: Sources, wanted: Wanted, wait_seconds: float) -> None:
        self._model, self._sources, self._wanted, self._wait_seconds = (
            model,
            sources,
            wanted,
            wait_seconds,
        )
        self._info, self._stopping, self._outcome = model.info(), threading.Event(), Outcome()

    def run(
        self, output: Path, report: Callable[[Outcome], object], may_be_empty: bool = False
    ) -> Outcome:
        """The output appears only once it is whole. If the job is interrupted, the same command carries on."""
        extension, can_resume = output_format(output), True
        self._refuse_to_overwrite(output)
        try:
            journal = Journal(output.resolve(), self._describe())
            try:
                with closing(self._tables(journal, report)) as tables:
                    write_tables(tables, extension, journal.draft)
                if not self._outcome.n_rows:
                    if may_be_empty:
                        output.unlink(missing_ok=True)
                        return self._outcome
                    raise InvalidInputError(
                        f"there are no rows in {', '.join(self._sources.names)}"
                    )
                if self._patiently(self._model.info).fit_id != self._info.fit_id:
                    raise InvalidInputError("the model was replaced during the job; run it again")
                journal.publish()
                can_resume = False
            except InvalidInputError:
                can_resume = False
                raise
            finally:
                journal.close(keep=can_resume)
        except OSError as error:
            raise InvalidInputError(f"cannot write {output}: {error.strerror or error}") from None
        return self._outcome

    def _refuse_to_overwrite(self, output: Path) -> None:
        if output.exists() and not output.is_file():
            raise InvalidInputError(f"{output} is not a file")
        for name in self._sources.names if output.exists() else ():
            with suppress(OSError):
                if os.path.samestat(
                    output.stat(), os.stat(sys.stdin.fileno() if name == STANDARD_INPUT else name)
                ):
                    raise InvalidInputError("the output would overwrite the input")

    def _describe(self) -> object:
        """All that the output depends on. None if the input cannot be read again."""
        paths = [Path(name).resolve() for name in self._sources.names]
        if STANDARD_INPUT in self._sources.names or not all(path.is_file() for path in paths):
            return None
        files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        model = self._info.fit_id, self._info.version
        return __version__, model, files, asdict(self._sources.options), asdict(self._wanted)

    def _tables(self, journal: Journal, report: Callable[[Outcome], object]) -> Any:
        outcome, n_earlier, schema = self._outcome, journal.n_parts, None
        fresh = self._score_all(islice(self._parts(self._info), n_earlier, None))
        with closing(fresh):
            for number, table in enumerate(chain(journal.earlier_parts(), fresh)):
                table = _as_schema(table, schema := schema or table.schema)
                if number < n_earlier:
                    outcome.n_resumed += len(table)
                else:
                    journal.add(table)
                outcome.n_rows += len(table)
                outcome.n_failed += len(table) - table.columns[-1].null_count
                report(outcome)
                yield table

    def _parts(self, info: ModelInfo) -> Iterator[_Part]:
        wanted, keep, n_classes = self._wanted, self._wanted.keep, sum(info.class_counts.values())
        step = min(_ROWS_A_CALL, _CELLS_A_CALL // count_columns(info, wanted, n_classes))
        for block, spelling in self._sources.blocks([*filter(None, info.features), *keep]):
            self._outcome.n_empty += block.n_empty
            if not len(block):
                continue
            keep = (
                list(filter(None, block.columns))
                if wanted.keep_all and keep is wanted.keep
                else keep
            )
            kept = block.select(keep, required=False)
            queries = read_features(
                block, spelling, feature_kinds(info, block, [*wanted.keep, *info.targets]), info
            )
            for start in range(0, len(block), size := -(-len(block) // -(-len(block) // step))):
                rows = slice(start, start + size)
                yield _Part(
                    parsed_rows(queries, rows),
                    {name: c[rows] for name, c in kept.items()},
                    block.progress,
                )

    def _score_all(self, parts: Iterator[_Part]) -> Any:
        pool, waiting = (
            ThreadPoolExecutor(_CALLS_AT_ONCE, "nearvote-score"),
            deque[tuple[Future[Any], float]](),
        )
        try:
            for part in chain(parts, [None]):
                if part:
                    waiting.append((pool.submit(self._score, part), part.progress))
                while len(waiting) > (_CALLS_AT_ONCE if part else 0):
                    scored, self._outcome.progress = waiting.popleft()
                    yield scored.result()
        finally:
            self._stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _score(self, part: _Part) -> Any:
        decisions = self._patiently(
            lambda: self._model.decide(part.queries, **self._wanted.options), self._stopping
        )
        return result_table(decisions, part.kept, self._wanted)

    def _patiently(
        self, call: Callable[[], _Result], stopping: threading.Event | None = None
    ) -> _Result:
        """Outlast a server's restart, or its overload."""
        deadline = None
        while True:
            try:
                return call()
            except UnavailableError, ResourceError:
                deadline = deadline or time.monotonic() + self._wait_seconds
                if time.monotonic() >= deadline or (stopping or threading.Event()).wait(0.5):
                    raise


def _as_schema(table: Any, schema: Any) -> Any:
    if table.column_names != schema.names:
        raise InvalidInputError("the model's classes or its k changed during the job; run it again")
    try:
        return table.cast(schema)
    except pa.ArrowException as error:
        raise InvalidInputError(
            f"a kept column has different types in different files: {error}"
        ) from None
