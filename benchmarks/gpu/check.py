"""`make gpu-check`: everything that needs a real card, in about eight minutes, with no network.

nearvote is timed first. The peers then compile while the untimed stages run, and are timed after
them. Every process has a time limit, and the report is written again after each result.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests import softcard

from .contestant import NEARVOTE
from .peers import PEERS
from .processes import Child
from .race import SHAPES, TINY_SHAPES, Race
from .summary import cases_of, longest_launch, summary

STAGES = ("speed", "peers", "conformance", "memcheck", "racecheck", "huge", "service", "profile")


def stage_command(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", "benchmarks.gpu.stages", name, *map(str, arguments)]


class Check:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self._options = options
        self._race = Race(TINY_SHAPES if options.rehearse else SHAPES, folder, self._add_timing)
        self.report = {
            "measured": not options.rehearse,
            "card": "the software card" if options.rehearse else _card_name(),
            "stages": {},
            "results": [],
            "timings": [],
            "logs": {},
        }

    def run(self) -> None:
        chosen = self._options.only
        try:
            if "speed" in chosen:
                self._time_nearvote()
                if "peers" in chosen:
                    self._start_peers()
            deadline = self._deadline(self._options.limit)
            self._run_stages(self._untimed_commands(), deadline)
            self._race.wait_until_ready(deadline)
            self._race.time_each()
        finally:
            self._race.stop()
        if "service" in chosen:
            self._run_stages({"service": stage_command("service")}, self._deadline(60))
        if "profile" in chosen and not self._options.rehearse:
            self._profile()

    def has_passed(self) -> bool:
        """Whether everything ran and was exact. A missed speed target is only reported."""
        ours = [timing for timing in self.report["timings"] if timing["contestant"] == NEARVOTE]
        all_exact = all(timing.get("wrong") == 0 for timing in ours)
        return all_exact and all(status == "ran" for status in self.report["stages"].values())

    def _deadline(self, seconds: float) -> float:
        return time.monotonic() + seconds * (4 if self._options.rehearse else 1)

    def _time_nearvote(self) -> None:
        self._race.write_data()
        self._race.start(NEARVOTE)
        self._race.find_truths()
        self._race.wait_until_ready(self._deadline(60))
        self._race.time_each()
        self._run_stages({"bandwidth": stage_command("bandwidth")}, self._deadline(20))

    def _start_peers(self) -> None:
        for name, peer in PEERS.items():
            if peer.missing():
                failure = f"{peer.missing()[0]} is not installed"
                self._add_timing({"contestant": name, "shape": "all shapes", "failure": failure})
            else:
                self._race.start(name)

    def _untimed_commands(self) -> dict[str, list[str]]:
        suite = [sys.executable, "-m", "pytest", "-q", "tests/kernels/test_conformance.py"]
        commands = {"conformance": suite, "huge": stage_command("huge")}
        if self._options.rehearse:
            # The software card checks addresses itself, and `make test` runs the whole suite on it.
            suite += ["-k", "key_matrix"]
            commands["memcheck"] = stage_command("every_kernel")
        else:
            for tool in ("memcheck", "racecheck"):
                sanitizer = ["compute-sanitizer", "--error-exitcode=1", f"--tool={tool}"]
                commands[tool] = [*sanitizer, *stage_command("every_kernel")]
        return {name: command for name, command in commands.items() if name in self._options.only}

    def _run_stages(self, commands: dict[str, list[str]], deadline: float) -> None:
        """Run some stages side by side."""
        children = {}
        for name, command in commands.items():
            if shutil.which(command[0]):
                children[name] = Child(command, TEST_BACKENDS="cuda")
            else:
                self.report["stages"][name] = f"not run: {command[0]} is missing"
        for name, child in children.items():
            for line in child.lines(deadline):
                if line.startswith('{"measure"'):
                    self.report["results"].append(json.loads(line))
                    self._save()
            self.report["stages"][name] = child.status
            self.report["logs"][name] = child.log
            self._save()
            print(f"{name}: {child.status}", flush=True)
            if child.status != "ran":
                print(child.log[-2000:], flush=True)

    def _profile(self) -> None:
        """Run Nsight Compute on the slowest kernel of the work with the least lead over a peer."""
        cases = cases_of(self.report["timings"])
        if not cases:
            return
        case = min(cases, key=lambda case: case.speedup())
        shape = next(shape for shape in SHAPES if str(shape) == case.ours["shape"])
        kernel = case.slowest_kernel
        command = ["ncu", "--csv", "--print-units=base", "--clock-control=none"]
        command += [f"--kernel-name={kernel}", "--launch-count=6"]
        folder = self._race.data_folder(shape)
        command += stage_command("one_search", folder, shape.k, case.ours["size"])
        self._run_stages({"profile": command}, self._deadline(40))
        if self.report["stages"]["profile"] == "ran":
            result = longest_launch(self.report["logs"]["profile"])
            measure = f"{case.name}: the longest launch of `{kernel}`"
            self.report["results"].append({"measure": measure, "result": result, "met": None})
            self._save()

    def _add_timing(self, timing: dict) -> None:
        self.report["timings"].append(timing)
        self._save()

    def _save(self) -> None:
        self._options.output.parent.mkdir(parents=True, exist_ok=True)
        self._options.output.write_text(json.dumps(self.report, indent=1))


def _card_name() -> str:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).splitlines()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, on the software card")
    parser.add_argument("--output", type=Path, default=Path("build/gpu-check.json"))
    parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument(
        "--limit", type=float, default=150, help="seconds for the untimed stages and for compiling"
    )
    options = parser.parse_args()
    if options.rehearse:
        # The start-up check is slow on the software card, so only the memcheck stage runs it.
        os.environ.update(softcard.environment(), TEST_START_UP_CHECK="0")
    elif not softcard.has_card():
        sys.exit("error: this Python has no CuPy, or there is no GPU. Try ARGS=--rehearse.")

    with tempfile.TemporaryDirectory() as folder:
        check = Check(options, Path(folder))
        check.run()
    print(summary(check.report))
    sys.exit(not check.has_passed())


if __name__ == "__main__":
    main()
