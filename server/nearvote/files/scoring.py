"""Streams files through a model, with one row out for each row in.

Reading, searching and writing overlap.
"""

import operator
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import asdict, astuple, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from nearvote_client import Model
from nearvote_client.errors import InvalidInputError, ResourceError, UnavailableError
from nearvote_client.tables import Parsed
from nearvote_kernels.parallel import blocks, ceil_div

from .. import __version__
from .columns import feature_kinds, feature_names, parsed_rows, read_features
from .journal import Journal
from .output import output_format, write_tables
from .results import Wanted, count_columns, result_table
from .sources import STANDARD_INPUT, Sources

_CALLS_AT_ONCE = 3
_CELLS_PER_CALL = 1 << 20
_ROWS_PER_CALL = 1 << 14
_RETRY_SECONDS = 0.5


@dataclass
class Outcome:
    """What a job has done so far."""

    n_rows: int = 0
    n_failed: int = 0
    n_empty: int = 0
    """Rows that were skipped, which `n_rows` does not count."""
    n_resumed: int = 0
    """Rows that an earlier run had scored."""
    progress: float = 0.0

    def __add__(self, other: Outcome) -> Outcome:
        return Outcome(*map(operator.add, astuple(self), astuple(other), strict=True))


@dataclass(frozen=True)
class _Part:
    """The rows that one call scores."""

    queries: Parsed
    kept: dict[str, Any]
    """The columns that are copied to the output."""
    progress: float


class Job:
    """One run of files through a model. A server that is away is waited for, for `wait_seconds`."""

    def __init__(self, model: Model, sources: Sources, wanted: Wanted, wait_seconds: float) -> None:
        self._model = model
        self._info = model.info()
        self._sources = sources
        self._wanted = wanted
        self._wait_seconds = wait_seconds
        self._stopping = threading.Event()
        self._outcome = Outcome()

    def run(
        self, output: Path, report: Callable[[Outcome], object], may_be_empty: bool = False
    ) -> Outcome:
        """Score every row, calling `report` after each part.

        The output appears only once it is whole. If the job is interrupted, the same command
        carries on. An input with no rows is an error, unless it `may_be_empty`.
        """
        extension = output_format(output)
        self._refuse_to_overwrite(output)
        try:
            journal = Journal(output.resolve(), self._describe())
            should_resume = True
            try:
                with closing(self._tables(journal, report)) as tables:
                    write_tables(tables, extension, journal.partial_output)
                self._finish(journal, output, may_be_empty)
                should_resume = False
            except InvalidInputError:
                should_resume = False  # Something must change first, and then no part counts.
                raise
            finally:
                journal.close(keep_parts=should_resume)
        except OSError as error:
            raise InvalidInputError(f"cannot write {output}: {error.strerror or error}") from None
        return self._outcome

    def _finish(self, journal: Journal, output: Path, may_be_empty: bool) -> None:
        if not self._outcome.n_rows:
            if not may_be_empty:
                raise InvalidInputError(f"there are no rows in {', '.join(self._sources.names)}")
            output.unlink(missing_ok=True)
            return
        if self._with_retries(self._model.info).fit_id != self._info.fit_id:
            raise InvalidInputError("the model was replaced during the job; run it again")
        journal.publish()

    def _refuse_to_overwrite(self, output: Path) -> None:
        if not output.exists():
            return
        if not output.is_file():
            raise InvalidInputError(f"{output} is not a file")
        for name in self._sources.names:
            with suppress(OSError):
                source = sys.stdin.fileno() if name == STANDARD_INPUT else name
                if os.path.samestat(output.stat(), os.stat(source)):
                    raise InvalidInputError("the output would overwrite the input")

    def _describe(self) -> object:
        """Return all that the output depends on, or None if the input cannot be read again."""
        paths = [Path(name).resolve() for name in self._sources.names]
        if STANDARD_INPUT in self._sources.names or not all(path.is_file() for path in paths):
            return None
        files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        model = (self._info.fit_id, self._info.version)
        return [__version__, model, files, asdict(self._sources.options), asdict(self._wanted)]

    def _tables(self, journal: Journal, report: Callable[[Outcome], object]) -> Generator[Any]:
        """Yield each part of the output as an Arrow table: those in the journal, then the rest."""
        outcome = self._outcome
        n_earlier = journal.n_parts
        schema = None
        remaining_parts = islice(self._parts(), n_earlier, None)
        with closing(self._score_all(remaining_parts)) as fresh_tables:
            for number, table in enumerate(chain(journal.earlier_parts(), fresh_tables)):
                if schema is None:
                    schema = table.schema
                table = _as_schema(table, schema)
                if number < n_earlier:
                    outcome.n_resumed += len(table)
                else:
                    journal.add(table)
                errors = table.columns[-1]
                outcome.n_rows += len(table)
                outcome.n_failed += len(table) - errors.null_count
                report(outcome)
                yield table

    def _parts(self) -> Iterator[_Part]:
        """Cut the input into parts. An equal job always makes the same cuts."""
        info = self._info
        wanted = self._wanted
        most_rows = min(_ROWS_PER_CALL, _CELLS_PER_CALL // count_columns(info, wanted))
        kept_names = None if wanted.keep_all else wanted.keep
        for block, spelling in self._sources.blocks([*feature_names(info), *wanted.keep]):
            self._outcome.n_empty += block.n_empty
            if not len(block):
                continue
            if kept_names is None:  # The first block decides the output's columns.
                kept_names = [name for name in block.columns if name]
            kept = block.select(kept_names, required=False)
            kinds = feature_kinds(info, block, others=[*wanted.keep, *info.targets])
            queries = read_features(block, spelling, kinds, info)
            n_parts = ceil_div(len(block), most_rows)
            for rows in blocks(len(block), ceil_div(len(block), n_parts)):
                kept_cells = {name: column[rows] for name, column in kept.items()}
                yield _Part(parsed_rows(queries, rows), kept_cells, block.progress)

    def _score_all(self, parts: Iterator[_Part]) -> Generator[Any]:
        """Yield each part's table in order, while the next few are being scored."""
        pool = ThreadPoolExecutor(_CALLS_AT_ONCE, "nearvote-score")
        in_flight = deque[tuple[Future[Any], float]]()

        def oldest_table() -> Any:
            future, progress = in_flight.popleft()
            self._outcome.progress = progress
            return future.result()

        try:
            for part in parts:
                in_flight.append((pool.submit(self._score, part), part.progress))
                if len(in_flight) > _CALLS_AT_ONCE:
                    yield oldest_table()
            while in_flight:
                yield oldest_table()
        finally:
            self._stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _score(self, part: _Part) -> Any:
        options = self._wanted.options
        decisions = self._with_retries(
            lambda: self._model.decide(part.queries, **options), give_up=self._stopping
        )
        return result_table(decisions, part.kept, self._wanted)

    def _with_retries[Result](
        self, call: Callable[[], Result], give_up: threading.Event | None = None
    ) -> Result:
        """Make a call again while the server restarts or is overloaded, until `give_up` is set."""
        give_up = give_up or threading.Event()
        deadline = None
        while True:
            try:
                return call()
            except UnavailableError, ResourceError:
                if deadline is None:
                    deadline = time.monotonic() + self._wait_seconds
                if time.monotonic() >= deadline or give_up.wait(_RETRY_SECONDS):
                    raise


def _as_schema(table: Any, schema: Any) -> Any:
    """Return a part of the output with the types of the first part."""
    if table.column_names != schema.names:
        raise InvalidInputError("the model's classes or its k changed during the job; run it again")
    try:
        return table.cast(schema)
    except pa.ArrowException as error:
        raise InvalidInputError(
            f"a kept column has different types in different files: {error}"
        ) from None
