"""Carries messages between a client and the server's API.

grpc_sync.py and grpc_async.py do so over a network. `nearvote.open` has a transport that stays in
the caller's process.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ..queries import QueryBatch
from ..results import Decisions


class Transport(Protocol):
    """`method` is a name in service.proto, and `timeout` is in seconds.

    A failure raises a `NearvoteError`, or whatever the caller's own iterator raised.
    """

    def call(self, method: str, request: Any, timeout: float | None) -> Any:
        """Send one request, and return its reply."""

    def upload(self, method: str, requests: Iterator[Any], timeout: float | None) -> Any:
        """Send a stream of requests, and return its one reply."""

    def stream(self, method: str, requests: Any, timeout: float | None) -> Generator[Any]:
        """Send a request or an iterator of them, and yield the replies. Closing ends the call."""

    def query(self, method: str, batch: QueryBatch, timeout: float | None) -> Decisions:
        """Answer a batch of any size with "Predict" or "Neighbors"."""

    def query_stream(
        self, batches: Iterable[QueryBatch], timeout: float | None
    ) -> Generator[Decisions]:
        """Yield the predictions for each batch."""

    def readable[T](self, items: Iterable[T]) -> AbstractContextManager[Iterable[T]]:
        """Wrap the caller's batches, so that the other methods can iterate over them."""

    def close(self) -> None:
        """End the open calls, and release whatever the transport holds."""
