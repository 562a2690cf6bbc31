"""What gRPC adds around every call: its key, its bytes, its timing, and its error as a status."""

import logging
import math
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

import grpc
from google.protobuf import message_factory
from google.protobuf.message import DecodeError

from nearvote_client.errors import InvalidInputError, NearvoteError, ResourceError
from nearvote_kernels import DeviceFaultError

from ..scheduler.context import RequestContext
from ..service.api import Api, public_error
from ..service.auth import Keys
from ..service.limits import MAX_STREAMS

_OPEN_TO_ALL = ("ServerLive", "ServerReady")
_LOGGED = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAVAILABLE,
)
_MESSAGE_CHARACTERS = 600
"""An error's message travels in a header, and those are limited."""

_log = logging.getLogger("nearvote.server")


@dataclass(frozen=True)
class _Method:
    name: str
    request_type: Any
    takes_stream: bool
    gives_stream: bool
    serve: Callable[[Any, RequestContext], Any]

    def parse(self, content: bytes) -> Any:
        """Parse a request. gRPC would do so before the key's check, and call a failure INTERNAL."""
        try:
            return self.request_type.FromString(content)
        except DecodeError:
            kind = self.request_type.DESCRIPTOR.name
            raise InvalidInputError(f"the request is not a {kind} message") from None


@dataclass(eq=False)
class _Stream:
    """An open streaming call."""

    call: grpc.ServicerContext
    idle_since: float = math.inf
    """Since when it has waited for its caller to send or to read."""

    def receive(self, contents: Iterator[bytes]) -> Iterator[bytes]:
        self.idle_since = time.monotonic()
        for content in contents:
            self.idle_since = math.inf
            yield content
            self.idle_since = time.monotonic()


class GrpcHandlers:
    """Makes gRPC's handlers from methods that take a message and a `RequestContext`."""

    def __init__(self, api: Api, keys: Keys | None, on_device_fault: Callable[[], None]) -> None:
        self._clock = api.scheduler.clock
        self._keys = keys
        self._on_device_fault = on_device_fault
        self._timer = cache(lambda method, code: api.metrics.calls.labels(method, code.name))
        self._streams: set[_Stream] = set()
        self._lock = threading.Lock()

    def handlers(self, service: Any, implementation: object) -> dict[str, Any]:
        """Return a handler for each method in a service's descriptor."""
        handlers = {}
        for described in service.methods:
            method = _Method(
                described.name,
                message_factory.GetMessageClass(described.input_type),
                described.client_streaming,
                described.server_streaming,
                getattr(implementation, described.name),
            )
            handlers[method.name] = self._handler(method)
        return handlers

    def _handler(self, method: _Method) -> Any:
        if method.takes_stream and method.gives_stream:
            return grpc.stream_stream_rpc_method_handler(partial(self._stream, method))
        if method.gives_stream:
            return grpc.unary_stream_rpc_method_handler(partial(self._stream, method))
        if method.takes_stream:
            return grpc.stream_unary_rpc_method_handler(partial(self._upload, method))
        return grpc.unary_unary_rpc_method_handler(partial(self._unary, method))

    def end_idle_streams(self, seconds: float) -> None:
        """Cancel the streams that have waited this long for their callers."""
        cutoff = time.monotonic() - seconds
        with self._lock:
            idle = [stream for stream in self._streams if stream.idle_since < cutoff]
        for stream in idle:
            stream.call.cancel()

    def _context(self, method: _Method, call: Any) -> RequestContext:
        """Check the caller's key, and return the call as the `Api` sees it."""
        scopes = None
        if self._keys and method.name not in _OPEN_TO_ALL:
            headers = (
                value for name, value in call.invocation_metadata() if name == "authorization"
            )
            scopes = self._keys.scopes_of(next(headers, ""))
        seconds = call.time_remaining()
        deadline = math.inf if seconds is None else self._clock.now() + seconds
        is_stream = method.takes_stream or method.gives_stream
        return RequestContext(scopes, deadline, call.is_active, can_wait=is_stream)

    def _unary(self, method: _Method, content: bytes, call: Any) -> bytes:
        start = time.perf_counter()
        try:
            context = self._context(method, call)
            reply: bytes = method.serve(method.parse(content), context).SerializeToString()
        except Exception as error:
            self._abort(method, start, call, error)
        self._timer(method.name, grpc.StatusCode.OK).observe(time.perf_counter() - start)
        return reply

    def _upload(self, method: _Method, contents: Any, call: Any) -> bytes:
        with closing(self._stream(method, contents, call)) as replies:
            (reply,) = replies
            return reply

    def _stream(self, method: _Method, contents: Any, call: Any) -> Generator[bytes, None, None]:
        start = time.perf_counter()
        stream = _Stream(call)
        try:
            context = self._context(method, call)
            self._open(stream)
            if method.takes_stream:
                request = map(method.parse, stream.receive(contents))
            else:
                request = method.parse(contents)
            served = method.serve(request, context)
            for reply in served if method.gives_stream else [served]:
                stream.idle_since = time.monotonic()
                yield reply.SerializeToString()
                stream.idle_since = math.inf
        except GeneratorExit:
            self._timer(method.name, grpc.StatusCode.CANCELLED).observe(time.perf_counter() - start)
            raise
        except Exception as error:
            self._abort(method, start, call, error)
        finally:
            with self._lock:
                self._streams.discard(stream)
        self._timer(method.name, grpc.StatusCode.OK).observe(time.perf_counter() - start)

    def _open(self, stream: _Stream) -> None:
        with self._lock:
            if len(self._streams) >= MAX_STREAMS:
                raise ResourceError(f"{MAX_STREAMS} streams are open, which is the limit")
            self._streams.add(stream)

    def _abort(
        self, method: _Method, start: float, call: grpc.ServicerContext, error: Exception
    ) -> NoReturn:
        code, message = _status(method, error)
        if isinstance(error, DeviceFaultError):
            self._on_device_fault()
        if code in _LOGGED:
            details = {"method": method.name, "code": code.name, "peer": call.peer()}
            _log.warning("a call was refused", extra=details)
        self._timer(method.name, code).observe(time.perf_counter() - start)
        # This gives a failed upload's rows back to the budget at once.
        traceback.clear_frames(error.__traceback__)
        call.abort(code, message[:_MESSAGE_CHARACTERS])


def _status(method: _Method, error: Exception) -> tuple[grpc.StatusCode, str]:
    if isinstance(error, grpc.RpcError):
        return grpc.StatusCode.CANCELLED, str(error)
    public = public_error(error)
    if public is not None:
        return public.code, str(public)
    # The text of an unexpected error could hold a caller's values, so it goes nowhere.
    kind = type(error).__name__
    place = "".join(traceback.format_tb(error.__traceback__))
    _log.error("a call failed", extra={"method": method.name, "error": kind, "traceback": place})
    return NearvoteError.code, f"the server failed with {kind}; see its log"
