"""Writes the Python stubs under the given folder. Run it with `make stubs`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGE = "nearvote_client/v1"


def write_stubs(destination: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for path in sorted(Path(__file__).parent.glob("nearvote/v1/*.proto")):
            # Under their own path, the stubs would import the server's package.
            text = path.read_text().replace('import "nearvote/', 'import "nearvote_client/')
            Path(folder, path.name).write_text(text)
            files.append(f"{PACKAGE}/{path.name}")
        outputs = [f"--{plugin}_out={destination}" for plugin in ("python", "grpc_python", "mypy")]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PACKAGE}={folder}"]
        plugin_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(
            [*protoc, *outputs, *files],
            check=True,
            env=os.environ | {"PATH": plugin_path},
            stdout=subprocess.DEVNULL,
        )


if __name__ == "__main__":
    write_stubs(sys.argv[1])
    # The client's own generated modules follow from the stubs beside them.
    generator = Path(sys.argv[1], "generate.py")
    if generator.exists():
        subprocess.run([sys.executable, generator], check=True)
