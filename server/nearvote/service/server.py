"""The gRPC server around the servicer: its address, health, reflection and statuses."""

import logging
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, NoReturn, Self

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from nearvote_client.errors import NearvoteError, ResourceError, UnavailableError
from nearvote_client.v1 import service_pb2, service_pb2_grpc
from nearvote_client.wire import KEEPALIVE_MS
from nearvote_kernels import DeviceFaultError

from ..model.registry import Registry
from .servicer import MAX_MESSAGE_BYTES, Servicer

MAX_CALLS = 512
_SERVICE = service_pb2.DESCRIPTOR.services_by_name["NearVote"]
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Otherwise a second server would silently share the port.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MS // 2),
    ("grpc.http2.max_pings_without_data", 0),
)

_log = logging.getLogger("nearvote.server")


class Server:
    """Serves from the moment it is made. It owns the registry, and closes it."""

    def __init__(self, registry: Registry, address: str = "127.0.0.1:0") -> None:
        self.registry = registry
        self._workers = ThreadPoolExecutor(MAX_CALLS, "nearvote-call")
        self._server = grpc.server(self._workers, options=_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS)
        servicer = Servicer(registry)
        handlers = {
            method.name: self._handler(getattr(servicer, method.name), method.server_streaming)
            for method in _SERVICE.methods
        }
        service_pb2_grpc.add_NearVoteServicer_to_server(SimpleNamespace(**handlers), self._server)  # type: ignore[no-untyped-call]
        self._health = health.HealthServicer()
        self._health.set(_SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection((_SERVICE.full_name, health.SERVICE_NAME), self._server)
        try:
            port = self._server.add_insecure_port(address)
        except RuntimeError:
            registry.close()
            raise UnavailableError(f"cannot listen on {address}: is another server using it?") from None
        self.address = address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"
        self._server.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self, grace_seconds: float = 0) -> None:
        self._health.enter_graceful_shutdown()
        self._server.stop(grace_seconds).wait()
        self._workers.shutdown()
        self.registry.close()

    def _handler(self, method: Callable[[Any], Any], is_streaming: bool) -> Callable[[Any, Any], Any]:
        def reply(request: Any, context: Any) -> Any:
            try:
                return method(request)
            except Exception as error:
                self._abort(context, error)

        def stream(request: Any, context: Any) -> Iterator[Any]:
            try:
                yield from method(request)
            except Exception as error:
                self._abort(context, error)

        return stream if is_streaming else reply

    def _abort(self, context: grpc.ServicerContext, error: Exception) -> NoReturn:
        if isinstance(error, grpc.RpcError):  # The caller has gone.
            raise error
        if isinstance(error, NearvoteError):
            code = error.code
        elif isinstance(error, MemoryError):
            code = ResourceError.code
        elif isinstance(error, DeviceFaultError):
            _log.error("%s", error)
            self._health.enter_graceful_shutdown()
            code = UnavailableError.code
        else:
            _log.error("a call failed", exc_info=error)
            context.abort(NearvoteError.code, f"the server failed with {type(error).__name__}; see its log")
        message = str(error)[:1500]  # It travels in a header, and those are limited.
        traceback.clear_frames(error.__traceback__)  # A failed upload's rows go back to the budget at once.
        context.abort(code, message)
