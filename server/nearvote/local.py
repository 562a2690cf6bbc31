"""`nearvote.open`: the client's API in the caller's own process, with no server and no socket.

A call runs on its caller's thread, and hands its messages straight to the `Api`. Queries and their
answers pass as arrays, with no copy.
"""

import math
import os
import signal
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from types import FrameType, TracebackType
from typing import Any

import numpy as np

from nearvote_client import Client, Decisions
from nearvote_client.errors import InvalidInputError, NearvoteError, UnavailableError
from nearvote_client.queries import QueryBatch
from nearvote_client.wire import Array, row_blocks
from nearvote_kernels import BackendUnavailableError, DeviceFaultError, open_backend

from .model.registry import Registry
from .query.request import Result
from .scheduler.context import RequestContext
from .service import decode
from .service.api import Api, public_error
from .service.limits import MAX_MESSAGE_ROWS
from .snapshot.segment import SegmentBuilder

_CELLS_AT_ONCE = 1 << 23
"""A larger batch is encoded in blocks, which bounds the memory of one that needs converting."""


def open(data_dir: str | os.PathLike[str] | None = None, backend: str = "auto") -> Client:
    """Return a client that keeps its models in this process.

    With a `data_dir` they are durable, and `nearvote serve` can serve that directory once the
    client is closed. A stored model is loaded when it is first named. With None they are in memory.
    `backend` is "auto", "cuda", "cpu" or "faiss".
    """
    location = None
    if data_dir is not None:
        location = os.fspath(data_dir)
        if not location:
            raise InvalidInputError("data_dir is empty: name a directory, or pass None for memory")
        os.environ.setdefault("LANCE_LOG", "error")  # It would warn of each dataset that it makes.
    return client_of(Registry.open(location, lambda _: _builder(backend), on_demand=True))


def _builder(backend: str) -> SegmentBuilder:
    try:
        return SegmentBuilder(open_backend(backend))
    except ValueError as error:
        raise InvalidInputError(str(error)) from None
    except (BackendUnavailableError, DeviceFaultError) as error:
        raise UnavailableError(str(error)) from error


def client_of(registry: Registry) -> Client:
    """Return a client of a registry in this process. Closing it closes the registry."""
    return Client.over(LocalTransport(registry))


class _Call:
    """One call in this process. The server's code runs inside `with call:`, the caller's outside.

    That code passes locks and turns between threads, which a KeyboardInterrupt at an arbitrary
    line would leave taken for good. So inside, Ctrl-C only cancels the call, as a remote caller
    can. The interrupt is raised on the way out.
    """

    def __init__(self, deadline: float, is_open: Callable[[], bool]) -> None:
        self._deadline = deadline
        self._is_open = is_open
        self._is_cancelled = False
        self._is_interrupted = False
        self._handler: Any = None
        """The SIGINT handler that is suspended."""

    def context(self) -> RequestContext:
        return RequestContext(deadline=self._deadline, is_active=self._is_active, can_wait=True)

    def _is_active(self) -> bool:
        return not self._is_cancelled and self._is_open()

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        self._is_interrupted = True
        # A program's own handler may mean to let the call finish.
        self._is_cancelled = self._handler is signal.default_int_handler

    def __enter__(self) -> None:
        # Python runs signal handlers on the main thread alone.
        if threading.current_thread() is threading.main_thread():
            handler = signal.getsignal(signal.SIGINT)
            if callable(handler):
                self._handler = handler
                signal.signal(signal.SIGINT, self._on_interrupt)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.resume_interrupts()
        if isinstance(error, Exception):
            if isinstance(error, NearvoteError) and not self._is_open():
                raise UnavailableError("the client was closed during the call") from error
            public = public_error(error)
            if public is not None and public is not error:
                raise public from error

    def resume_interrupts(self) -> None:
        """Put the SIGINT handler back, and call it if Ctrl-C was pressed meanwhile."""
        handler = self._handler
        if handler is None:
            return
        signal.signal(signal.SIGINT, handler)
        self._handler = None
        if self._is_interrupted:
            self._is_interrupted = False
            try:
                handler(signal.SIGINT, None)
            except BaseException as interrupt:
                raise interrupt from None  # The cancelled call's own error is of no interest.


class LocalTransport:
    """The client's `Transport` to an `Api` in this process. It owns the registry."""

    def __init__(self, registry: Registry) -> None:
        self._api = Api(registry)
        self._pid = os.getpid()
        self._closer = weakref.finalize(self, _close, registry, self._pid)
        self._is_open = True

    def close(self) -> None:
        self._is_open = False
        with _Call(math.inf, lambda: True):
            self._closer()

    def _begin(self, timeout: float | None) -> _Call:
        self._require_usable()
        deadline = math.inf if timeout is None else self._api.scheduler.clock.now() + timeout
        return _Call(deadline, lambda: self._is_open)

    def _require_usable(self) -> None:
        if os.getpid() != self._pid:
            raise UnavailableError(
                "this client was opened before a fork, and its threads and locks stayed in the"
                " parent. Use threads, or run `nearvote serve` and connect from each process"
            )
        if not self._is_open:
            raise UnavailableError("the client has been closed")

    def readable[T](self, items: Iterable[T]) -> AbstractContextManager[Iterable[T]]:
        return nullcontext(items)

    def call(self, method: str, request: Any, timeout: float | None) -> Any:
        call = self._begin(timeout)
        with call:
            return self._serve(method, request, call)

    def upload(self, method: str, requests: Iterator[Any], timeout: float | None) -> Any:
        call = self._begin(timeout)
        with call:
            return self._serve(method, self._receive(requests, call), call)

    def stream(
        self, method: str, requests: Any, timeout: float | None
    ) -> Generator[Any, None, None]:
        call = self._begin(timeout)
        if isinstance(requests, Iterator):
            requests = self._receive(requests, call)
        with call:
            replies = self._serve(method, requests, call)
        try:
            while True:
                self._require_usable()
                with call:
                    call.context().check(self._api.scheduler.clock)
                    reply = next(replies, None)
                if reply is None:
                    return
                yield reply
        finally:
            if os.getpid() == self._pid:
                with call:
                    replies.close()

    def _serve(self, method: str, request: Any, call: _Call) -> Any:
        context = call.context()
        context.check(self._api.scheduler.clock)
        return getattr(self._api, method)(request, context)

    def _receive(self, requests: Iterator[Any], call: _Call) -> Iterator[Any]:
        """Yield the caller's messages. Its code makes them, so Ctrl-C works as usual meanwhile."""
        while True:
            call.resume_interrupts()
            try:
                request = next(requests, None)
            finally:
                call.__enter__()
            if request is None:
                return
            call.context().check(self._api.scheduler.clock)
            yield request

    def query(self, method: str, batch: QueryBatch, timeout: float | None) -> Decisions:
        call = self._begin(timeout)
        with call:
            return self._decide(batch, call.context(), with_predictions=method == "Predict")

    def query_stream(
        self, batches: Iterable[QueryBatch], timeout: float | None
    ) -> Generator[Decisions, None, None]:
        call = self._begin(timeout)
        for batch in batches:
            self._require_usable()
            with call:
                decisions = self._decide(batch, call.context(), with_predictions=True)
            yield decisions

    def _decide(
        self, batch: QueryBatch, context: RequestContext, with_predictions: bool
    ) -> Decisions:
        """Answer a batch from one snapshot, reading the caller's arrays where they are."""
        name = batch.header.model
        model = self._api.registry.get(name)
        snapshot = model.snapshot
        width = len(snapshot.definition.space.shares)
        results: list[Result] = []
        for rows in row_blocks(batch.n_rows, min(MAX_MESSAGE_ROWS, _CELLS_AT_ONCE // width)):
            query = batch.message(rows, with_table=False)
            table = {column: _read_only(array[rows]) for column, array in batch.table.items()}
            request = decode.read_request(query, snapshot, with_predictions, table)
            results += self._api.answer(name, model, request, context, first_row=rows.start)
        result = Result.join(results)
        errors = {row: type(error)(row, error.reason) for row, error in result.errors.items()}
        labels = {target: own.copy() for target, own in result.labels(snapshot).items()}
        return Decisions.of(
            snapshot.version, errors, result.tables, result.arrays, labels, result.n_rows
        )


def _read_only(array: Array) -> Array:
    """Return an array as one from a message is: in row order, and safe from the server's writes."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _close(registry: Registry, owner_pid: int) -> None:
    """Close a registry, when its client is closed or collected, or the program ends."""
    if os.getpid() != owner_pid:
        return  # The data directory is the parent's.
    if threading.current_thread().name.startswith("nearvote-"):
        # A collection can run on one of the threads that closing waits for.
        threading.Thread(target=registry.close).start()
    else:
        registry.close()
