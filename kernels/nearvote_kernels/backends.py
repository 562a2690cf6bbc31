"""Choosing a backend. Each one's libraries are imported only when it is tried."""

import logging

from .errors import BackendUnavailableError, DeviceFaultError
from .index import Backend

BACKEND_NAMES = ("auto", "cuda", "cpu", "faiss")

_log = logging.getLogger("nearvote.backend")


def open_backend(name: str = "auto") -> Backend:
    """Open a backend by name. `auto` takes the first of cuda, cpu and faiss that works here."""
    if name not in BACKEND_NAMES:
        raise ValueError(f"unknown backend {name!r}; choose one of {', '.join(BACKEND_NAMES)}")
    backend, reason = _first_working() if name == "auto" else (_open(name), "as requested")
    _log.info("backend %s (%s): %s", backend.name, backend.description, reason)
    return backend


def _first_working() -> tuple[Backend, str]:
    reasons: list[str] = []
    for name in ("cuda", "cpu"):
        try:
            return _open(name), "; ".join(reasons) or "a GPU is present"
        except BackendUnavailableError as error:
            reasons.append(str(error))
        except DeviceFaultError as error:
            _log.error("the GPU is not used: %s", error)
            reasons.append("the GPU failed its start-up check")
    return _open("faiss"), "; ".join(reasons)


def _open(name: str) -> Backend:
    try:
        if name == "cuda":
            from .cuda.backend import CudaBackend

            return CudaBackend()
        if name == "cpu":
            from .cpu.backend import CpuBackend

            return CpuBackend()
        from .faiss_backend import FaissBackend

        return FaissBackend()
    except (ImportError, OSError) as error:
        hint = " (install the cuda12 or cuda13 extra)" if name == "cuda" else ""
        raise BackendUnavailableError(f"the {name} backend cannot load: {error}{hint}") from error
