import contextlib
import functools
import os
import time

import pytest
from hypothesis import HealthCheck, settings

from nearvote_kernels import open_backend
from tests import emulator

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), derandomize=False, max_examples=2000
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

HAS_CARD = emulator.has_card()
if not HAS_CARD and emulator.can_install():
    emulator.install()

BACKENDS = os.environ.get("TEST_BACKENDS", "faiss,cpu,cuda").split(",")


def skip_without(present, what):
    """Users may lack a tool. CI may not."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@functools.cache
def backend_named(name):
    if name == "cuda":
        skip_without(HAS_CARD or emulator.is_installed(), "a GPU, or g++ for the emulator")
    return open_backend(name)


@pytest.fixture(scope="session", params=BACKENDS)
def backend(request):
    """Each backend. `cuda` is the real card if there is one, and otherwise the emulator."""
    return backend_named(request.param)


@pytest.fixture(scope="session")
def cuda():
    return backend_named("cuda")


@pytest.fixture
def emulated(cuda):
    """The CuPy stand-in, for tests that read its counters or break its card."""
    if HAS_CARD:
        pytest.skip("needs the emulator, and a real card is in use")
    from tests.emulator import fake_cupy

    return fake_cupy


@pytest.fixture
def client():
    """A client of a new in-memory server on Faiss."""
    with serving() as connected:
        yield connected


@pytest.fixture
def any_client(backend):
    """The same, on each backend."""
    with serving(backend.name) as connected:
        yield connected


@contextlib.contextmanager
def serving(backend="faiss", data_dir=None, memory_bytes=None, builder=None, **options):
    """A real server on loopback. The client's `server` is that server."""
    # Imported here, so that the kernels' tests run on a GPU machine that lacks the server's packages.
    from nearvote.frontends.grpc_server import Server, ServerOptions
    from nearvote.model.registry import Registry
    from nearvote.snapshot.segment import SegmentBuilder
    from nearvote_client import Client

    store = None
    if data_dir is not None:
        from nearvote.storage.store import Store

        store = Store(str(data_dir))
    builder = builder or SegmentBuilder(
        backend_named(backend) if isinstance(backend, str) else backend, memory_bytes
    )
    registry = Registry(builder, store)
    with (
        Server(registry, options=ServerOptions(**options)) as server,
        Client(server.address, timeout=300) as connected,
    ):
        connected.server = server
        yield connected


def eventually(condition, what):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.02)
