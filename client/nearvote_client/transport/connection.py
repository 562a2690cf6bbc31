"""How a client reaches a server: its channel, TLS, API key and retries."""

import ipaddress
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import grpc

from ..errors import InvalidInputError
from ..v1.service_pb2 import DESCRIPTOR
from ..wire import KEEPALIVE_MS

DEFAULT_ADDRESS = "127.0.0.1:50051"
SERVICE = DESCRIPTOR.services_by_name["NearVote"]

type FilePath = str | os.PathLike[str]

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),  # One row's probabilities cannot be split.
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)
# Any call may be repeated, for each write carries a request id. gRPC does so only before the first
# reply, and while it still holds what was sent. Overload is not retried, since that adds to it.
_RETRY_POLICY = {
    "maxAttempts": 5,
    "initialBackoff": "0.2s",
    "maxBackoff": "2s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}
_RETRIES = json.dumps(
    {"methodConfig": [{"name": [{"service": SERVICE.full_name}], "retryPolicy": _RETRY_POLICY}]}
)


class ConnectionOptions(TypedDict, total=False):
    """See `Connection`."""

    api_key: str | None
    tls: bool
    ca: FilePath | None
    client_cert: FilePath | None
    client_key: FilePath | None
    insecure: bool
    retry: bool


@dataclass(frozen=True)
class Connection:
    address: str = DEFAULT_ADDRESS
    api_key: str | None = field(default=None, repr=False)
    tls: bool = False
    """With the usual public authorities. `ca` and `client_cert` also turn TLS on."""
    ca: FilePath | None = None
    client_cert: FilePath | None = None
    client_key: FilePath | None = None
    insecure: bool = False
    """Whether the API key may go in clear text to another host."""
    retry: bool = True

    def __post_init__(self) -> None:
        if bool(self.client_cert) != bool(self.client_key):
            raise InvalidInputError("a client certificate and its key go together")
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise InvalidInputError("an API key is printable ASCII, with no line break")
        if self.api_key and not (self._is_encrypted or self._is_local or self.insecure):
            raise InvalidInputError(
                f"the API key would go to {self.address} in clear text; use TLS, or say `insecure`"
            )

    @property
    def _is_encrypted(self) -> bool:
        return bool(self.tls or self.ca or self.client_cert)

    @property
    def _is_local(self) -> bool:
        return self.address.startswith("unix:/") or is_loopback(self.address.rpartition(":")[0])

    @property
    def metadata(self) -> tuple[tuple[str, str], ...] | None:
        return (("authorization", f"Bearer {self.api_key}"),) if self.api_key else None

    def channel(self, api: Any = grpc) -> Any:
        """Open a channel. `api` is `grpc` or `grpc.aio`."""
        options: list[tuple[str, Any]] = list(_OPTIONS)
        if self.retry:
            options.append(("grpc.service_config", _RETRIES))
        else:
            options.append(("grpc.enable_retries", 0))
        if self._is_local:
            # Otherwise even loopback goes through $http_proxy.
            options.append(("grpc.enable_http_proxy", 0))
        if not self._is_encrypted:
            return api.insecure_channel(self.address, options)
        paths = (self.ca, self.client_key, self.client_cert)
        pems = [read_file(path) if path else None for path in paths]
        return api.secure_channel(self.address, grpc.ssl_channel_credentials(*pems), options)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def method_path(name: str) -> str:
    return f"/{SERVICE.full_name}/{name}"


def read_file(path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
