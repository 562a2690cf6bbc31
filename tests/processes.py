"""Servers in processes of their own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
NEARVOTE = [sys.executable, "-m", "nearvote"]


def environment(**extra):
    paths = [str(ROOT / part) for part in ("", "client", "kernels", "server")]
    return (
        os.environ
        | {"PYTHONPATH": os.pathsep.join([*paths, os.environ.get("PYTHONPATH", "")])}
        | extra
    )


@contextlib.contextmanager
def server_process(*options, command=NEARVOTE, **variables):
    """Yields the process, with its `address`. At the end it is stopped as an operator would."""
    arguments = [*command, "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(
        arguments,
        stderr=subprocess.PIPE,
        text=True,
        env=environment(**variables),
        start_new_session=True,
    ) as process:
        try:
            process.log = ""
            while '"message": "serving"' not in (line := process.stderr.readline()):
                assert line, f"the server did not start: {process.log}"
                process.log += line
            process.address, process.metrics_port = (
                json.loads(line)["address"],
                json.loads(line).get("metrics_port"),
            )
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
            process.log += process.communicate(timeout=120)[1]
