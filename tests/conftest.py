import functools
import os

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
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=2000)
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
