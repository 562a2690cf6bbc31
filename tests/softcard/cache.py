"""Files that are slow to make, kept under the hash of what they are made from."""

import fcntl
import hashlib
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

FOLDER = Path(os.environ.get("SOFTCARD_CACHE") or Path(__file__).parents[2] / "build" / "softcard")


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """Return the file `name`. If it is missing, one thread of one process calls `make` for it."""
    path = FOLDER / name
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            draft = Path(f"{path}.{os.getpid()}.draft")
            make(draft)
            draft.rename(path)
    return path


def compile_c(text: str, library: Path, *options: str) -> None:
    command = ["gcc", "-shared", "-fPIC", "-pipe", "-o", library, "-xc", "-", "-xnone", *options]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"gcc failed:\n{result.stderr[:4000]}")
