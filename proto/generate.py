"""Writes the Python stubs under the given folder. Run it with `make stubs`."""

import os
import subprocess
import sys
from pathlib import Path

contract = Path(__file__).parent / "nearvote" / "v1"
outputs = [f"--{plugin}_out={sys.argv[1]}" for plugin in ("python", "grpc_python", "mypy")]
# Under their own path, the stubs would import the server's package.
command = [sys.executable, "-m", "grpc_tools.protoc", f"-Inearvote_client/v1={contract}", *outputs]
files = [f"nearvote_client/v1/{path.name}" for path in sorted(contract.glob("*.proto"))]
plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
subprocess.run([*command, *files], check=True, env=os.environ | {"PATH": plugins}, stdout=subprocess.DEVNULL)
