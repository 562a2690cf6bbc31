"""The workers that can be called. Dask finds them and carries the calls, but would wait minutes for a hung one."""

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
_REST_SECONDS, _JOINING_SECONDS = 30.0, 120.0

_log = logging.getLogger("nearvote.cluster")


class Worker:
    def __init__(self, address: str, future: Any) -> None:
        """`future` is the Dask future of its actor."""
        self.address, self._future, self._actor = (
            address,
            future,
            future.result(timeout=_JOINING_SECONDS),
        )
        self.lost_at, self.has_failed = math.inf, False
        self.dropped = deque[str]()
        """Shards that nothing refers to any more. The next ping says so."""
        self._pending, self._lock = set[Future[Any]](), threading.Lock()
        self._ping, self._ticks = self.call("ping", []), 0

    @property
    def is_lost(self) -> bool:
        return self.lost_at < math.inf

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Pass what it returns to `result`."""

        async def reply() -> Any:
            try:
                sent = getattr(self._actor, method)(*arguments)
            except RuntimeError as error:  # Dask has lost the actor.
                raise OSError(str(error)) from None
            return await sent

        with self._lock:
            if self.is_lost:
                (refused := Future[Any]()).cancel()
                return refused
            future = asyncio.run_coroutine_threadsafe(
                reply(), self._future.client.loop.asyncio_loop
            )
            self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def result(self, future: Future[Any]) -> Any:
        """None if the worker is lost."""
        try:
            return future.result()
        except (CancelledError, OSError, DeviceFaultError) as error:
            self.lose(str(error), has_failed=isinstance(error, DeviceFaultError))
            return None

    def check(self, patience: float) -> None:
        """Counting ticks, not seconds, keeps a stall of the front from looking like a hung worker."""
        self._ticks += 1
        if not self._ping.done():
            if self._ticks * _TICK_SECONDS > patience:
                self.lose(f"it has not answered for {patience:g} s")
        elif (self.result(self._ping) or 0) > _SEARCH_PATIENCE * patience:
            self.lose("a search has hung", has_failed=True)
        else:
            self._ping, self._ticks = (
                self.call("ping", [self.dropped.popleft() for _ in range(len(self.dropped))]),
                0,
            )

    def lose(self, why: str | None, has_failed: bool = False) -> None:
        with self._lock:
            if self.is_lost:
                return
            self.lost_at, self.has_failed = time.monotonic(), has_failed
        if why is not None:
            _log.warning("lost the worker %s: %s", self.address, why)
        for future in list(self._pending):
            future.cancel()
        self._future.release()
        self._actor = None


class Workers:
    def __init__(self, connect: Callable[[], Any], backend_name: str, patience: float) -> None:
        """`connect` returns a Dask client. A worker that is silent for `patience` seconds is lost."""
        self._connect, self._backend_name, self._patience = connect, backend_name, patience
        self._client, self._closing = connect(), threading.Event()
        self._workers: dict[str, Worker] = {}
        self._joining: dict[str, Any] = {}
        self._resting_until: dict[str, float] = {}
        self._failure = ""
        self._watcher = threading.Thread(target=self._watch, name="nearvote-workers", daemon=True)
        self._watcher.start()

    def alive(self) -> list[Worker]:
        return [worker for _, worker in sorted(self._workers.copy().items()) if not worker.is_lost]

    def wait_for_all(self) -> None:
        """Until each worker that the scheduler has is ready, or has failed. There must be one."""
        deadline = time.monotonic() + _JOINING_SECONDS
        while time.monotonic() < deadline and (
            self._joining or not (self._workers or self._failure)
        ):
            time.sleep(0.05)
        if not self.alive():
            raise UnavailableError(f"the cluster has no worker that can serve{self._failure}")

    def _watch(self) -> None:
        while True:
            try:
                self._take_roll()
            except Exception as error:
                _log.warning("the Dask scheduler does not answer: %s", type(error).__name__)
            for worker in self.alive():
                try:
                    worker.check(self._patience)
                except Exception as error:
                    worker.lose(type(error).__name__)
            if self._closing.wait(_TICK_SECONDS):
                return

    def _take_roll(self) -> None:
        if self._client.status == "closed":
            self._client, self._joining = self._connect(), {}
        present, now = self._client.nthreads(callback_timeout=self._patience), time.monotonic()
        for address, worker in list(self._workers.items()):
            if address not in present:
                worker.lose("it has left the cluster")
            if worker.is_lost:
                self._resting_until[address] = now + _REST_SECONDS * worker.has_failed
                del self._workers[address]
        self._resting_until = {
            address: until for address, until in self._resting_until.items() if until > now
        }
        self._joining = {
            address: self._joining.get(address)
            or self._client.submit(
                ShardActor,
                self._backend_name,
                actor=True,
                workers=[address],
                pure=False,
                priority=9,
            )
            for address in present.keys() - self._workers.keys() - self._resting_until.keys()
        }
        for address in [address for address, future in self._joining.items() if future.done()]:
            try:
                self._workers[address] = Worker(address, self._joining[address])
                _log.info("using the worker %s", address)
            except (Exception, asyncio.CancelledError) as error:
                _log.error("the worker %s cannot be used: %s", address, error)
                self._resting_until[address], self._failure = now + _REST_SECONDS, f": {error}"
            del self._joining[address]

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()
        for worker in self.alive():
            worker.lose(None)
        self._joining = {}
