"""Who may do what: API keys with their scopes, and the certificates for TLS."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from nearvote_client.errors import InvalidInputError, UnauthenticatedError
from nearvote_client.transport.connection import read_file

from ..query.request import Options, Request
from ..scheduler.context import SCOPES

_SHORTEST_KEY = 16


class Keys:
    def __init__(self, path: Path) -> None:
        """Each line of the file has a key and then its scopes. No message repeats any part of a line."""
        self._scopes: dict[bytes, frozenset[str]] = {}
        for number, line in enumerate(
            read_file(path).decode("utf-8-sig", "replace").splitlines(), 1
        ):
            key, *scopes = line.replace(",", " ").split() or ["#"]
            if key.startswith("#"):
                continue
            scopes = " ".join(scopes).partition("#")[0].lower().split()
            if len(key) < _SHORTEST_KEY or not key.isascii():
                raise InvalidInputError(
                    f"{path}, line {number}: a key needs {_SHORTEST_KEY} or more ASCII characters"
                )
            if not scopes or set(scopes) - set(SCOPES):
                raise InvalidInputError(
                    f"{path}, line {number}: after the key, list some of {', '.join(SCOPES)}"
                )
            if self._scopes.setdefault(_digest(key), frozenset(scopes)) != set(scopes):
                raise InvalidInputError(
                    f"{path}, line {number}: this key is listed already, with other scopes"
                )
        if not self._scopes:
            raise InvalidInputError(f"{path} has no keys")

    def scopes_of(self, metadata: Any) -> frozenset[str]:
        scheme, _, key = next(
            (value for name, value in metadata if name == "authorization"), ""
        ).partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError(
                "this server needs an API key, sent as `authorization: Bearer KEY`"
            )
        if (scopes := self._scopes.get(_digest(key))) is None:
            raise UnauthenticatedError("the API key is not known")
        return scopes


def _digest(key: str) -> bytes:
    """Looking a digest up takes a time that says nothing of the key."""
    return hashlib.sha256(key.encode()).digest()


def reveals_rows(question: Request) -> bool:
    """Anything beyond the model's own kind of answer, since it can single a training row out."""
    options = question.options
    harmless = Options(with_probabilities=options.with_probabilities, coverage=options.coverage)
    return options != harmless or not isinstance(question.rows, dict)


@dataclass(frozen=True)
class Access:
    api_keys: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    client_ca: Path | None = None

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key) or (self.client_ca and not self.tls_cert):
            raise InvalidInputError(
                "TLS needs both --tls-cert and --tls-key, and --client-ca needs TLS"
            )

    def keys(self) -> Keys | None:
        return Keys(self.api_keys) if self.api_keys else None

    def credentials(self) -> grpc.ServerCredentials | None:
        if not (self.tls_cert and self.tls_key):
            return None
        pair = read_file(self.tls_key), read_file(self.tls_cert)
        roots = read_file(self.client_ca) if self.client_ca else None
        return grpc.ssl_server_credentials([pair], roots, require_client_auth=roots is not None)
