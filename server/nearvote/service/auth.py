"""Who may do what: API keys and their scopes."""

import hashlib
from pathlib import Path

from nearvote_client.errors import InvalidInputError, PermissionDeniedError, UnauthenticatedError
from nearvote_client.transport.connection import read_file

from ..query.request import Options, Request
from ..scheduler.context import RequestContext

PREDICT = "predict"
READ = "read"
WRITE = "write"
SCOPES = (PREDICT, READ, WRITE)

_SHORTEST_KEY = 16
_REVEALING = (
    "a query with neighbours, an explanation, quantiles, novelty, a radius or its own settings"
)


class Keys:
    """The keys in a file, of which each line has a key and then its scopes.

    No message repeats any part of a line, since that could be a key.
    """

    def __init__(self, path: Path) -> None:
        self._scopes: dict[bytes, frozenset[str]] = {}
        lines = read_file(path).decode("utf-8-sig", "replace").splitlines()
        for number, line in enumerate(lines, 1):
            words = line.replace(",", " ").split()
            if words and not words[0].startswith("#"):
                scopes = " ".join(words[1:]).partition("#")[0].lower().split()
                self._add(words[0], frozenset(scopes), f"{path}, line {number}")
        if not self._scopes:
            raise InvalidInputError(f"{path} has no keys")

    def _add(self, key: str, scopes: frozenset[str], place: str) -> None:
        if len(key) < _SHORTEST_KEY or not key.isascii():
            raise InvalidInputError(
                f"{place}: a key needs {_SHORTEST_KEY} or more ASCII characters"
            )
        if not scopes or not scopes.issubset(SCOPES):
            raise InvalidInputError(f"{place}: after the key, list some of {', '.join(SCOPES)}")
        if self._scopes.setdefault(_digest(key), scopes) != scopes:
            raise InvalidInputError(f"{place}: this key is listed already, with other scopes")

    def scopes_of(self, authorization: str) -> frozenset[str]:
        """Return the scopes of the key in an `authorization` header, or raise."""
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError(
                "this server needs an API key, sent as `authorization: Bearer KEY`"
            )
        scopes = self._scopes.get(_digest(key))
        if scopes is None:
            raise UnauthenticatedError("the API key is not known")
        return scopes


def _digest(key: str) -> bytes:
    """Hash a key, so that the time of a look-up says nothing about it."""
    return hashlib.sha256(key.encode()).digest()


def require(context: RequestContext, scope: str, what: str = "this call") -> None:
    """Raise unless the caller has the scope."""
    if context.scopes is not None and scope not in context.scopes:
        raise PermissionDeniedError(f"{what} needs an API key with the scope {scope!r}")


def authorize_query(context: RequestContext, request: Request) -> None:
    """Raise unless the caller may have this request's result.

    Anything beyond the model's own kind of answer can single a training row out, so it needs READ.
    """
    options = request.options
    if options.with_predictions:
        require(context, PREDICT)
    harmless = Options(with_probabilities=options.with_probabilities, coverage=options.coverage)
    if options != harmless or request.has_own_settings or request.is_by_id:
        require(context, READ, _REVEALING)
