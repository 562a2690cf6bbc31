"""One caller's call, as the servicer and the batcher see it."""

import math
import time
from typing import Any

from nearvote_client.errors import DeadlineError, PermissionDeniedError

PREDICT, READ, WRITE = SCOPES = ("predict", "read", "write")


class RequestContext:
    """With no context it stands for the server's own work, which never ends early."""

    __slots__ = ("_context", "_scopes", "deadline", "idle_since", "is_stream")

    def __init__(self, context: Any = None, keys: Any = None, is_stream: bool = False) -> None:
        self._context, self.is_stream = context, is_stream
        self._scopes = keys.scopes_of(context.invocation_metadata()) if keys else SCOPES
        remaining = context and context.time_remaining()
        self.deadline = math.inf if remaining is None else time.monotonic() + remaining
        self.idle_since = math.inf
        """Since when a stream has waited for its caller to send or to read."""

    @property
    def is_restricted(self) -> bool:
        return len(self._scopes) < len(SCOPES)

    def require(self, scope: str, why: str = "this call") -> None:
        if scope not in self._scopes:
            raise PermissionDeniedError(f"{why} needs an API key with the scope {scope!r}")

    def check(self) -> None:
        """Raises if nobody waits for the answer any more."""
        if self._context and not (self._context.is_active() and time.monotonic() < self.deadline):
            raise DeadlineError("the call was cancelled, or its deadline passed")

    def cancel(self) -> None:
        self._context.cancel()
