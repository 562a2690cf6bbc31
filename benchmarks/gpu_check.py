"""`make gpu-check`: everything that needs a real card, in under eight minutes, with no network.

Each stage is a process with a time limit, so one that fails or hangs does not stop the others.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests import emulator

from .report import verdict
from .timing import markdown_table


def run_stage(name: str, command: list[str], limit: int) -> dict:
    if not shutil.which(command[0]):
        return {"stage": name, "status": f"not run: {command[0]} is missing", "results": []}
    start, environment = time.monotonic(), os.environ | {"TEST_BACKENDS": "cuda"}
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=limit)[0]
            status = "failed" if process.returncode else "ran"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, status = process.communicate()[0], f"stopped after {limit} s"
    results = [json.loads(line) for line in output.splitlines() if line.startswith('{"measure"')]
    print(f"{name}: {status}" + ("" if status == "ran" else f"\n{output[-1500:]}"), flush=True)
    return {
        "stage": name,
        "status": status,
        "seconds": time.monotonic() - start,
        "results": results,
        "log": output[-6000:],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="tiny sizes on the emulator; no figure means anything",
    )
    parser.add_argument("--output", type=Path, default=Path("build/gpu-check.json"))
    parser.add_argument("--only", nargs="+", metavar="STAGE", help="run just these stages")
    options = parser.parse_args()
    if not options.rehearse and not emulator.has_card():
        sys.exit(
            "error: this Python has no CuPy, or CuPy sees no GPU. ARGS=--rehearse runs on the emulator."
        )

    def stage(name: str) -> list[str]:
        return [
            sys.executable,
            "-m",
            "benchmarks.gpu_stages",
            name,
            *["--rehearse"] * options.rehearse,
        ]

    suite = [sys.executable, "-m", "pytest", "-q", "tests/kernels/test_conformance.py"]
    sanitized = {
        tool: ["compute-sanitizer", "--error-exitcode=1", f"--tool={tool}", *stage("small_shapes")]
        for tool in ("memcheck", "racecheck")
    }
    untimed = {
        "conformance": suite + ["-k", "key_matrix"] * options.rehearse,
        **({"start-up": stage("small_shapes")} if options.rehearse else sanitized),
        "huge": stage("huge"),
    }
    # The untimed stages share the card, and fill CuPy's cache of kernels for the timed ones.
    turns = [(untimed, 150), ({"service": stage("service")}, 60), ({"speed": stage("speed")}, 260)]
    stages = []
    for commands, limit in turns:
        chosen = {
            name: command
            for name, command in commands.items()
            if name in (options.only or commands)
        }
        with ThreadPoolExecutor(4) as pool:
            stages += pool.map(run_stage, chosen, chosen.values(), [limit] * len(chosen))

    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(
        json.dumps({"measured": not options.rehearse, "stages": stages}, indent=1)
    )
    lines = []
    for done in stages:
        lines.append([done["stage"], done["status"], verdict(done["status"] == "ran")])
        lines += [
            [result["measure"], result["result"], verdict(result["met"])]
            for result in done["results"]
        ]
    print("A rehearsal on the emulator: no figure below was measured.\n" * options.rehearse)
    print(markdown_table(["Measure", "Result", "Target"], lines))
    sys.exit(any(done["status"] != "ran" for done in stages))


if __name__ == "__main__":
    main()
