"""A GPU host may have few packages. A server in memory must run there all the same."""

import subprocess
import sys

from tests.processes import environment

CODE = """
import sys
absent = "faiss filelock grpc_health grpc_reflection lance matplotlib rich sklearn typer"
for name in absent.split():
    sys.modules[name] = None

from nearvote.frontends.grpc_server import Server
from nearvote.model.registry import Registry
from nearvote.snapshot.segment import SegmentBuilder
from nearvote_client import Client
from nearvote_kernels import open_backend
import nearvote

registry = Registry(SegmentBuilder(open_backend("cpu")))
local = nearvote.open(backend="cpu")
with Server(registry) as server, Client(server.address) as remote, local:
    for client in (remote, local):
        model = client.fit("m", {"x": [1, 2, 9], "town": list("ppq")}, list("aab"), k=1)
        print(*model.predict({"x": ["8"], "town": ["q"]}))
"""


def test_a_server_in_memory_needs_only_the_core_packages():
    printed = subprocess.check_output([sys.executable, "-c", CODE], text=True, env=environment())
    assert printed == "b\nb\n"
