import contextlib
import functools
import os
import time

import pytest
from hypothesis import HealthCheck, settings

from nearvote_kernels import open_backend
from tests import softcard
from tests.gpu_buffers import separate_buffers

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

HAS_CARD = softcard.has_card()
if not HAS_CARD and softcard.can_install():
    softcard.install()

if os.environ.get("TEST_SEPARATE_BUFFERS"):
    separate_buffers()

BACKENDS = os.environ.get("TEST_BACKENDS", "faiss,cpu,cuda").split(",")


def skip_without(present, what):
    """Users may lack a tool. CI may not."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@functools.cache
def backend_named(name):
    if name == "cuda":
        skip_without(HAS_CARD or softcard.is_installed(), "a GPU, or the software card")
        if os.environ.get("TEST_START_UP_CHECK") == "0":  # Only what is used is then compiled.
            from nearvote_kernels.cuda.backend import CudaBackend

            return CudaBackend(checked=False)
    return open_backend(name)


@pytest.fixture(scope="session", params=BACKENDS)
def backend(request):
    """Each backend. `cuda` is the real card if there is one, and otherwise the software one."""
    return backend_named(request.param)


@pytest.fixture(scope="session")
def cuda():
    return backend_named("cuda")


@pytest.fixture
def software_card():
    """For tests that read its counters or break it."""
    if HAS_CARD:
        pytest.skip("needs the software card, and a real one is in use")
    skip_without(softcard.is_installed(), "the software card")
    return softcard.card


@pytest.fixture
def card_in_children(monkeypatch):
    """Processes that the test starts have a card too: the real one, or a software one each."""
    if not HAS_CARD:
        skip_without(softcard.is_installed(), "a GPU, or the software card")
        for name, value in softcard.environment().items():
            monkeypatch.setenv(name, value)


def pytest_generate_tests(metafunc):
    """Run a test that is marked `every_handle` with each kind of client."""
    is_marked = metafunc.definition.get_closest_marker
    needs_server = is_marked("needs_server") or "run" in metafunc.fixturenames
    if is_marked("every_handle") and not needs_server and "handle" in metafunc.fixturenames:
        metafunc.parametrize("handle", ["blocking", "asyncio", "in_process"])


@pytest.fixture
def handle():
    """The kind of client that `client` and `any_client` are."""
    return "blocking"


@pytest.fixture
def client(handle):
    """A client of a new in-memory server on Faiss."""
    with connected_by(handle, "faiss") as connected:
        yield connected


@pytest.fixture
def any_client(handle, backend):
    """The same, on each backend."""
    with connected_by(handle, backend.name) as connected:
        yield connected


@contextlib.contextmanager
def connected_by(handle, backend):
    from nearvote.local import client_of
    from tests.async_handle import async_client

    if handle == "in_process":
        with client_of(registry_on(backend)) as connected:
            yield connected
        return
    with serving(backend) as connected:
        if handle == "blocking":
            yield connected
        else:
            with async_client(connected.server.address) as wrapped:
                yield wrapped


def registry_on(backend, data_dir=None, memory_bytes=None, builder=None):
    # These imports are late, so that the kernels' tests need none of the server's packages.
    from nearvote.model.registry import Registry
    from nearvote.snapshot.segment import SegmentBuilder

    if builder is None:
        opened = backend_named(backend) if isinstance(backend, str) else backend
        builder = SegmentBuilder(opened, memory_bytes)
    return Registry.open(None if data_dir is None else str(data_dir), lambda _: builder)


@contextlib.contextmanager
def serving(backend="faiss", data_dir=None, memory_bytes=None, builder=None, **options):
    """A real server on loopback. The client's `server` is that server."""
    from nearvote.frontends.grpc_server import Server, ServerOptions
    from nearvote_client import Client

    registry = registry_on(backend, data_dir, memory_bytes, builder)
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
