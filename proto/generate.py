"""Writes the Python stubs under the given folder. Run it with `make stubs`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

outputs = [f"--{plugin}_out={sys.argv[1]}" for plugin in ("python", "grpc_python", "mypy")]
plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
with tempfile.TemporaryDirectory() as folder:
    files = []
    for path in sorted(Path(__file__).parent.glob("nearvote/v1/*.proto")):
        # Under their own path, the stubs would import the server's package.
        Path(folder, path.name).write_text(
            path.read_text().replace('import "nearvote/', 'import "nearvote_client/')
        )
        files.append(f"nearvote_client/v1/{path.name}")
    command = [
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        f"-Inearvote_client/v1={folder}",
        *outputs,
        *files,
    ]
    subprocess.run(
        command, check=True, env=os.environ | {"PATH": plugins}, stdout=subprocess.DEVNULL
    )
