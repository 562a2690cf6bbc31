"""The gRPC server around the `Api`: its address, TLS, health, reflection and metrics."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Self

import grpc
import prometheus_client

from nearvote_client.errors import InvalidInputError, UnavailableError
from nearvote_client.transport.connection import SERVICE, read_file
from nearvote_client.v1 import inference_pb2
from nearvote_client.wire import KEEPALIVE_MS

from ..model.registry import Registry
from ..service.api import Api
from ..service.audit import AuditLog
from ..service.auth import Keys
from ..service.limits import MAX_CALLS, MAX_MESSAGE_BYTES
from .grpc_handlers import GrpcHandlers
from .open_inference import OpenInference

_INFERENCE = inference_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Otherwise a second server would silently share the port.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MS // 2),
    ("grpc.http2.max_pings_without_data", 0),
)


@dataclass(frozen=True)
class Access:
    """The files that say who may connect: API keys, and the certificates for TLS."""

    api_keys: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    client_ca: Path | None = None

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key) or (self.client_ca and not self.tls_cert):
            raise InvalidInputError(
                "TLS needs both --tls-cert and --tls-key, and --client-ca needs TLS"
            )

    def credentials(self) -> grpc.ServerCredentials | None:
        if not (self.tls_cert and self.tls_key):
            return None
        pair = (read_file(self.tls_key), read_file(self.tls_cert))
        roots = read_file(self.client_ca) if self.client_ca else None
        return grpc.ssl_server_credentials([pair], roots, require_client_auth=roots is not None)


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
        options = options or ServerOptions()
        self.registry = registry
        self._is_ready = True
        self._stopping = threading.Event()
        self._report_unhealthy: Callable[[], None] = lambda: None
        with ExitStack() as cleanup:
            cleanup.callback(registry.close)
            workers = cleanup.enter_context(ThreadPoolExecutor(MAX_CALLS, "nearvote-call"))
            self._server = grpc.server(workers, options=_OPTIONS, maximum_concurrent_rpcs=MAX_CALLS)

            keys = Keys(options.access.api_keys) if options.access.api_keys else None
            api = Api(registry, AuditLog(options.audit_log) if options.audit_log else None)
            self.metrics = api.metrics
            self._handlers = GrpcHandlers(api, keys, self._stop_being_ready)
            self._add_services(api)
            self._add_health_and_reflection()

            self.metrics_port = self._serve_metrics(options, cleanup)
            self.address = self._listen(address, options.access)
            self._server.start()
            self._cleanup = cleanup.pop_all()
        threading.Thread(
            target=self._watch_streams,
            args=(options.idle_seconds,),
            name="nearvote-idle",
            daemon=True,
        ).start()

    def _add_services(self, api: Api) -> None:
        inference = OpenInference(api, is_ready=lambda: self._is_ready)
        services = {
            SERVICE.full_name: self._handlers.handlers(SERVICE, api),
            f"inference.{_INFERENCE.name}": self._handlers.handlers(_INFERENCE, inference),
        }
        for name, handlers in services.items():
            generic = grpc.method_handlers_generic_handler(name, handlers)
            self._server.add_generic_rpc_handlers([generic])

    def _add_health_and_reflection(self) -> None:
        """Add gRPC's standard services. A checkout on a bare GPU host runs without them."""
        if not (find_spec("grpc_health") and find_spec("grpc_reflection")):
            return
        from grpc_health.v1 import health, health_pb2, health_pb2_grpc
        from grpc_reflection.v1alpha import reflection

        servicer = health.HealthServicer()
        servicer.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        self._report_unhealthy = servicer.enter_graceful_shutdown
        health_pb2_grpc.add_HealthServicer_to_server(servicer, self._server)
        reflection.enable_server_reflection((SERVICE.full_name, health.SERVICE_NAME), self._server)

    def _serve_metrics(self, options: ServerOptions, cleanup: ExitStack) -> int | None:
        """Start the metrics endpoint if there is to be one, and return its port."""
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
        """Bind an address, and return it with the port that it got."""
        credentials = access.credentials()
        try:
            if credentials:
                port = self._server.add_secure_port(address, credentials)
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError:
            causes = "is another server using it"
            if credentials:
                causes += ", or are the certificate and its key wrong"
            raise UnavailableError(f"cannot listen on {address}: {causes}?") from None
        if address.startswith("unix:"):
            return address
        host = address.rpartition(":")[0]
        return f"{host}:{port}"

    def _watch_streams(self, idle_seconds: float) -> None:
        while not self._stopping.wait(idle_seconds / 4):
            self._handlers.end_idle_streams(idle_seconds)

    def _stop_being_ready(self) -> None:
        self._is_ready = False
        self._report_unhealthy()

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
