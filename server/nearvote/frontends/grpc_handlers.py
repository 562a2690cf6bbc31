"""What happens around every call: its key, its message, its timing, and its error as a status."""

import logging
import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from typing import Any, NoReturn

import grpc
from google.protobuf import message_factory
from google.protobuf.message import DecodeError

from nearvote_client.errors import InvalidInputError, NearvoteError, ResourceError, UnavailableError
from nearvote_kernels import DeviceFaultError

from ..scheduler.context import RequestContext
from ..scheduler.metrics import Metrics
from ..service.auth import Keys
from ..service.limits import MAX_STREAMS

_HANDLERS: dict[tuple[bool, bool], Any] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}
_OPEN_TO_ALL = ("ServerLive", "ServerReady")
_LOGGED = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAVAILABLE,
)

_log = logging.getLogger("nearvote.server")


class GrpcHandlers:
    def __init__(self, keys: Keys | None, metrics: Metrics, on_fault: Callable[[], None]) -> None:
        self._keys, self._on_fault = keys, on_fault
        self._timer = cache(lambda method, code: metrics.calls.labels(method, code.name))
        self._streams, self._lock = set[RequestContext](), threading.Lock()

    def handlers(self, service: Any, servicer: object) -> dict[str, Any]:
        """For each method of a service's descriptor. The servicer's methods take (request, call)."""
        return {
            method.name: self._handler(method, getattr(servicer, method.name))
            for method in service.methods
        }

    def end_idle_streams(self, seconds: float) -> None:
        with self._lock:
            idle = [call for call in self._streams if call.idle_since < time.monotonic() - seconds]
        for call in idle:
            call.cancel()

    def _handler(self, method: Any, serve: Callable[[Any, RequestContext], Any]) -> Any:
        name, kind = method.name, message_factory.GetMessageClass(method.input_type)
        keys = None if name in _OPEN_TO_ALL else self._keys
        takes_stream, gives_stream = method.client_streaming, method.server_streaming

        def decode(content: bytes) -> Any:
            """Here and not in gRPC, which would decode before the key is checked, and call a failure INTERNAL."""
            try:
                return kind.FromString(content)
            except DecodeError:
                raise InvalidInputError(
                    f"the request is not a {method.input_type.name} message"
                ) from None

        def reply(content: bytes, context: Any) -> bytes:
            start = time.perf_counter()
            try:
                call = RequestContext(context, keys)
                answer: bytes = serve(decode(content), call).SerializeToString()
            except Exception as error:
                self._abort(name, start, context, error)
            self._timer(name, grpc.StatusCode.OK).observe(time.perf_counter() - start)
            return answer

        def stream(contents: Any, context: Any) -> Any:
            start, call, code = time.perf_counter(), None, grpc.StatusCode.CANCELLED
            try:
                call = self._opened(RequestContext(context, keys, is_stream=True))
                answers = serve(
                    map(decode, _received(contents, call)) if takes_stream else decode(contents),
                    call,
                )
                for answer in answers if gives_stream else [answers]:
                    call.idle_since = time.monotonic()
                    yield answer.SerializeToString()
                    call.idle_since = math.inf
                code = grpc.StatusCode.OK
            except Exception as error:
                start, failed_at = math.nan, start
                self._abort(name, failed_at, context, error)
            finally:
                with self._lock:
                    self._streams.discard(call)
                if not math.isnan(start):
                    self._timer(name, code).observe(time.perf_counter() - start)

        def upload(contents: Any, context: Any) -> Any:
            with closing(stream(contents, context)) as answers:
                (answer,) = answers
                return answer

        return _HANDLERS[takes_stream, gives_stream](
            stream if gives_stream else upload if takes_stream else reply
        )

    def _opened(self, call: RequestContext) -> RequestContext:
        with self._lock:
            if len(self._streams) >= MAX_STREAMS:
                raise ResourceError(f"{MAX_STREAMS} streams are open, which is the limit")
            self._streams.add(call)
        return call

    def _abort(
        self, method: str, start: float, context: grpc.ServicerContext, error: Exception
    ) -> NoReturn:
        message = str(error)[:600]  # It travels in a header, and those are limited.
        if isinstance(error, grpc.RpcError):
            code = grpc.StatusCode.CANCELLED
        elif isinstance(error, NearvoteError):
            code = error.code
        elif isinstance(error, MemoryError):
            code = ResourceError.code
        elif isinstance(error, DeviceFaultError):
            _log.error("%s", error)
            self._on_fault()
            code = UnavailableError.code
        else:  # Its text could hold a caller's values, so only its type and place are logged.
            place = "".join(traceback.format_tb(error.__traceback__))
            _log.error(
                "a call failed",
                extra={"method": method, "error": type(error).__name__, "traceback": place},
            )
            code, message = (
                NearvoteError.code,
                f"the server failed with {type(error).__name__}; see its log",
            )
        if code in _LOGGED:
            _log.warning(
                "a call was refused",
                extra={"method": method, "code": code.name, "peer": context.peer()},
            )
        self._timer(method, code).observe(time.perf_counter() - start)
        traceback.clear_frames(
            error.__traceback__
        )  # A failed upload's rows go back to the budget at once.
        context.abort(code, message)


def _received(contents: Iterator[bytes], call: RequestContext) -> Iterator[bytes]:
    call.idle_since = time.monotonic()
    for content in contents:
        call.idle_since = math.inf
        yield content
        call.idle_since = time.monotonic()
