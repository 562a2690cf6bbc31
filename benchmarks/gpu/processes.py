"""A child process whose output is read with a time limit."""

import os
import queue
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil


class Child:
    def __init__(self, command: list[str], **variables: str) -> None:
        self.log = ""
        self.timed_out = False
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | variables,
        )
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in self._process.stdout:
            self._lines.put(line)
        self._process.wait()
        self._lines.put(None)

    def lines(self, deadline: float) -> Iterator[str]:
        """Yield lines until the process ends. At `deadline`, on the monotonic clock, stop it."""
        while True:
            try:
                line = self._lines.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                self.timed_out = True
                self.stop()
                return
            if line is None:
                return
            if not line.startswith("{"):
                self.log += line
            yield line.strip()

    def release(self) -> None:
        """Give it the line that it waits for."""
        print(file=self._process.stdin, flush=True)

    def stop(self) -> None:
        """End it, with the processes that it started."""
        if self._process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for descendant in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        descendant.kill()
            self._process.kill()
        self._process.wait()

    @property
    def status(self) -> str:
        if self.timed_out:
            return "stopped at its time limit"
        return "failed" if self._process.returncode else "ran"
