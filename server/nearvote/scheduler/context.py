"""Who is calling and whether they still wait, whatever transport brought the call."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from nearvote_client.errors import DeadlineError


@dataclass(frozen=True)
class Clock:
    """Time in seconds, as the scheduler sees it. Tests give it a simulated one."""

    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], object] = time.sleep


@dataclass(slots=True)
class RequestContext:
    """With its defaults it stands for the server's own work, which never ends early."""

    scopes: frozenset[str] | None = None
    """What the caller's key allows. None allows everything."""
    deadline: float = math.inf
    """On the scheduler's clock."""
    is_active: Callable[[], bool] = lambda: True
    """Returns False once the caller has cancelled. Any thread may call it."""
    can_wait: bool = False
    """Whether to wait for room when the bulk lane is full, instead of being refused."""

    def check(self, clock: Clock) -> None:
        """Raise if nobody waits for the answer any more."""
        if not self.is_active() or clock.now() >= self.deadline:
            raise DeadlineError("the call was cancelled, or its deadline passed")
