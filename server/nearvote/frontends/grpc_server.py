"""The gRPC server around the servicers: its addresses, health, reflection and metrics."""

import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from nearvote_client import Client
from nearvote_client.errors import UnavailableError
from nearvote_client.v1 import inference_pb2, service_pb2
from nearvote_client.wire import KEEPALIVE_MS

from ..model.registry import Registry
from ..scheduler.interactive import Scheduler
from ..scheduler.metrics import Metrics
from ..service.api import Api
from ..service.audit import AuditLog
from ..service.auth import Access
from ..service.desk import Desk
from ..service.limits import MAX_CALLS, MAX_MESSAGE_BYTES
from .grpc_handlers import GrpcHandlers
from .open_inference import OpenInference

_SERVICE = service_pb2.DESCRIPTOR.services_by_name["NearVote"]
_INFERENCE = inference_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Otherwise a second server would silently share the port.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MS // 2),
    ("grpc.http2.max_pings_without_data", 0),
)


@dataclass(frozen=True)
class ServerOptions:
    access: Access = field(default_factory=Access)
    audit_log: Path | None = None
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
    idle_seconds: float = 600


class Server:
    """Serves from the moment it is made. It owns the registry, and closes it."""

    def __init__(
        self, registry: Registry, address: str = "127.0.0.1:0", options: ServerOptions | None = None
    ) -> None:
        self.registry, self.metrics = registry, Metrics(registry.budget)
        self._stopping, self._health = threading.Event(), health.HealthServicer()
        with ExitStack() as cleanup:
            cleanup.callback(registry.close)
            workers = cleanup.enter_context(ThreadPoolExecutor(MAX_CALLS, "nearvote-call"))
            self._server = grpc.server(workers, options=_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS)
            options = options or ServerOptions()
            self._handling = self._add_services(options)
            self.metrics_port = self._serve_metrics(options, cleanup)
            self.address = self._listen(address, options.access)
            self._server.start()
            self._cleanup = cleanup.pop_all()
        threading.Thread(
            target=self._watch, args=(options.idle_seconds,), name="nearvote-idle", daemon=True
        ).start()

    def _add_services(self, options: ServerOptions) -> GrpcHandlers:
        handling = GrpcHandlers(options.access.keys(), self.metrics, self._stop_being_ready)
        desk = Desk(
            Scheduler(self.metrics), AuditLog(options.audit_log) if options.audit_log else None
        )
        self._is_ready = True
        inference = OpenInference(self.registry, desk, lambda: self._is_ready)
        services = {
            _SERVICE.full_name: handling.handlers(_SERVICE, Api(self.registry, desk)),
            f"inference.{_INFERENCE.name}": handling.handlers(_INFERENCE, inference),
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*each) for each in services.items()]
        )
        self._health.set(_SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection((_SERVICE.full_name, health.SERVICE_NAME), self._server)
        return handling

    def _serve_metrics(self, options: ServerOptions, cleanup: ExitStack) -> int | None:
        if options.metrics_port is None:
            return None
        try:
            http, _ = prometheus_client.start_http_server(
                options.metrics_port, options.metrics_host, self.metrics.registry
            )
        except OSError as error:
            raise UnavailableError(
                f"cannot serve metrics on port {options.metrics_port}: {error.strerror}"
            ) from None
        cleanup.callback(http.server_close)
        cleanup.callback(http.shutdown)
        return http.server_port

    def _listen(self, address: str, access: Access) -> str:
        credentials = access.credentials()
        try:
            port = (
                self._server.add_secure_port(address, credentials)
                if credentials
                else self._server.add_insecure_port(address)
            )
        except RuntimeError:
            causes = (
                "is another server using it"
                + ", or are the certificate and its key wrong" * bool(credentials)
            )
            raise UnavailableError(f"cannot listen on {address}: {causes}?") from None
        return address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"

    def _watch(self, idle_seconds: float) -> None:
        while not self._stopping.wait(idle_seconds / 4):
            self._handling.end_idle_streams(idle_seconds)

    def _stop_being_ready(self) -> None:
        self._is_ready = False
        self._health.enter_graceful_shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self, grace_seconds: float = 0) -> None:
        """Refuse new calls, and give the open ones this long to finish."""
        self._stop_being_ready()
        self._stopping.set()
        self._server.stop(grace_seconds).wait()
        self._cleanup.close()


@contextmanager
def private_client(registry: Registry) -> Iterator[Client]:
    """A client of a server in this process, on a socket that other users cannot reach."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(registry, f"unix:{folder}/socket") as server,
        Client(server.address) as client,
    ):
        yield client
