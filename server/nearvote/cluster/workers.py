"""The workers that can be called.

Dask finds them and carries the calls, but it would wait minutes for one that has hung. So each is
pinged, and one that does not answer is given up as *lost*.
"""

import asyncio
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

from nearvote_client.errors import UnavailableError
from nearvote_kernels import DeviceFaultError

from .actor import ShardActor

_TICK_SECONDS = 0.25
_SEARCH_PATIENCE = 12
"""A search may take this many times as long as a ping."""
_BAN_SECONDS = 30.0
"""For how long a worker that has failed is not tried again."""
_JOINING_SECONDS = 120.0

_log = logging.getLogger("nearvote.cluster")


class Worker:
    """The front's handle on one worker's actor. Once it is lost it stays so."""

    def __init__(self, address: str, actor_future: Any) -> None:
        self.address = address
        self._actor_future = actor_future
        self._actor = actor_future.result(timeout=_JOINING_SECONDS)
        self.lost_at = math.inf
        self.has_failed = False
        """Whether it was lost to a fault that a new actor might meet again."""
        self.dropped = deque[str]()
        """Shards that nothing refers to any more. The next ping says so."""
        self._pending = set[Future[Any]]()
        self._lock = threading.Lock()
        self._send_ping()

    @property
    def is_lost(self) -> bool:
        return self.lost_at < math.inf

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Start a call to a method of the actor, and return a future to pass to `result`."""

        async def reply() -> Any:
            try:
                sent = getattr(self._actor, method)(*arguments)
            except RuntimeError as error:  # Dask has lost the actor.
                raise OSError(str(error)) from None
            return await sent

        with self._lock:
            if self.is_lost:
                refused = Future[Any]()
                refused.cancel()
                return refused
            loop = self._actor_future.client.loop.asyncio_loop
            future = asyncio.run_coroutine_threadsafe(reply(), loop)
            self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def result(self, future: Future[Any]) -> Any:
        """Wait for a call and return its result, or None if the worker is lost."""
        try:
            return future.result()
        except (CancelledError, OSError, DeviceFaultError) as error:
            self.lose(str(error), has_failed=isinstance(error, DeviceFaultError))
            return None

    def check(self, patience: float) -> None:
        """Once a tick, give the worker up if it has hung, or else keep a ping on its way."""
        # Counting ticks, not seconds, keeps a stall of the front from looking like a hung worker.
        self._ticks_since_ping += 1
        if not self._ping.done():
            if self._ticks_since_ping * _TICK_SECONDS > patience:
                self.lose(f"it has not answered for {patience:g} s")
            return
        longest_search = self.result(self._ping) or 0
        if longest_search > _SEARCH_PATIENCE * patience:
            self.lose("a search has hung", has_failed=True)
        else:
            self._send_ping()

    def _send_ping(self) -> None:
        # Other threads may add names meanwhile, so take them one by one.
        dropped = [self.dropped.popleft() for _ in range(len(self.dropped))]
        self._ping = self.call("ping", dropped)
        self._ticks_since_ping = 0

    def lose(self, why: str | None, has_failed: bool = False) -> None:
        """Give the worker up, and cancel its calls. Unless `why` is None, log it."""
        with self._lock:
            if self.is_lost:
                return
            self.has_failed = has_failed
            self.lost_at = time.monotonic()
        if why is not None:
            _log.warning("lost the worker %s: %s", self.address, why)
        for future in list(self._pending):
            future.cancel()
        self._actor_future.release()
        self._actor = None


class Workers:
    """Keeps an actor on each of a cluster's workers, as they come and go.

    `connect` returns a Dask client. A worker that is silent for `patience` seconds is lost.
    """

    def __init__(self, connect: Callable[[], Any], backend_name: str, patience: float) -> None:
        self._connect = connect
        self._backend_name = backend_name
        self._patience = patience
        self._client = connect()
        self._closing = threading.Event()
        # These three are keyed by address.
        self._workers: dict[str, Worker] = {}
        self._joining: dict[str, Any] = {}
        """The Dask futures of the actors that are starting."""
        self._banned_until: dict[str, float] = {}
        self._last_failure: str | None = None
        self._watcher = threading.Thread(target=self._watch, name="nearvote-workers", daemon=True)
        self._watcher.start()

    def alive(self) -> list[Worker]:
        """Return the workers that can be called, in order of address."""
        workers = self._workers.copy()  # The watcher may be changing it.
        return [worker for _, worker in sorted(workers.items()) if not worker.is_lost]

    def wait_for_all(self) -> None:
        """Wait until each of the cluster's workers is ready or has failed. One must be ready."""
        deadline = time.monotonic() + _JOINING_SECONDS
        while time.monotonic() < deadline and not self._have_all_joined():
            time.sleep(0.05)
        if not self.alive():
            reason = "" if self._last_failure is None else f": {self._last_failure}"
            raise UnavailableError(f"the cluster has no worker that can serve{reason}")

    def _have_all_joined(self) -> bool:
        if self._joining:
            return False
        return bool(self._workers) or self._last_failure is not None

    def _watch(self) -> None:
        while True:
            try:
                self._update_membership()
            except Exception as error:
                _log.warning("the Dask scheduler does not answer: %s", type(error).__name__)
            for worker in self.alive():
                try:
                    worker.check(self._patience)
                except Exception as error:
                    worker.lose(type(error).__name__)
            if self._closing.wait(_TICK_SECONDS):
                return

    def _update_membership(self) -> None:
        """Ask the scheduler which workers it has, and follow suit."""
        if self._client.status == "closed":
            self._client = self._connect()
            self._joining = {}
        present = set(self._client.nthreads(callback_timeout=self._patience))
        now = time.monotonic()
        self._forget_lost(present, now)
        self._banned_until = {
            address: until for address, until in self._banned_until.items() if until > now
        }
        newcomers = present - self._workers.keys() - self._banned_until.keys()
        self._joining = {
            address: self._joining.get(address) or self._start_actor(address)
            for address in newcomers
        }
        self._admit_started(now)

    def _forget_lost(self, present: set[str], now: float) -> None:
        for address, worker in list(self._workers.items()):
            if address not in present:
                worker.lose("it has left the cluster")
            if worker.is_lost:
                if worker.has_failed:
                    self._banned_until[address] = now + _BAN_SECONDS
                del self._workers[address]

    def _start_actor(self, address: str) -> Any:
        return self._client.submit(
            ShardActor, self._backend_name, actor=True, workers=[address], pure=False, priority=9
        )

    def _admit_started(self, now: float) -> None:
        for address, future in list(self._joining.items()):
            if not future.done():
                continue
            try:
                self._workers[address] = Worker(address, future)
                _log.info("using the worker %s", address)
            except (Exception, asyncio.CancelledError) as error:
                _log.error("the worker %s cannot be used: %s", address, error)
                self._banned_until[address] = now + _BAN_SECONDS
                self._last_failure = str(error)
            del self._joining[address]

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()
        for worker in self.alive():
            worker.lose(None)
        self._joining = {}
