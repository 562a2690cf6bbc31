"""Turns the results of `make gpu-check` into tables. Run by itself, it puts them in the docs."""

import csv
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from ..report import publish, verdict
from ..timing import markdown_table, readable
from .contestant import NEARVOTE

_NSIGHT_METRICS = (
    "Duration",
    "Compute (SM) Throughput",
    "DRAM Throughput",
    "L2 Cache Throughput",
    "Achieved Occupancy",
    "Registers Per Thread",
)


@dataclass(frozen=True)
class Case:
    """One shape and batch size."""

    ours: dict
    peers: list[dict]

    @property
    def name(self) -> str:
        size = self.ours["size"]
        return f"{self.ours['shape']}, {size:,} {'query' if size == 1 else 'queries'}"

    @property
    def slowest_kernel(self) -> str:
        return max(self.ours["kernel_ms"], key=self.ours["kernel_ms"].get)

    def best_peer(self, precision: str = "") -> dict | None:
        chosen = [peer for peer in self.peers if peer["contestant"].endswith(precision)]
        return min(chosen, key=lambda peer: peer["seconds"], default=None)

    def speedup(self) -> float:
        best = self.best_peer()
        return best["seconds"] / self.ours["seconds"] if best else 0


def cases_of(timings: list[dict]) -> list[Case]:
    timed = [timing for timing in timings if "seconds" in timing]

    def rivals(ours: dict) -> list[dict]:
        same = [t for t in timed if (t["shape"], t["size"]) == (ours["shape"], ours["size"])]
        return [timing for timing in same if timing is not ours]

    return [Case(ours, rivals(ours)) for ours in timed if ours["contestant"] == NEARVOTE]


def longest_launch(nsight_csv: str) -> str:
    """Describe the longest of the launches in Nsight Compute's output."""
    launches: dict[str, dict[str, dict]] = {}
    for row in csv.DictReader(line for line in nsight_csv.splitlines() if line.startswith('"')):
        launches.setdefault(row["ID"], {})[row["Metric Name"]] = row
    if not launches:
        return "no launch was profiled"
    longest = max(
        launches.values(),
        key=lambda metrics: float(metrics["Duration"]["Metric Value"].replace(",", "")),
    )
    shown = [longest[name] for name in _NSIGHT_METRICS if name in longest]
    return "; ".join("{Metric Name} {Metric Value} {Metric Unit}".format_map(row) for row in shown)


def _peer_cell(case: Case, precision: str) -> str:
    peer = case.best_peer(precision)
    if peer is None:
        return "none ran"
    library = peer["contestant"].removesuffix(precision).strip()
    return f"{readable(peer['seconds'])} ({library}, {peer['wrong']:,} wrong)"


def _speed_table(cases: list[Case], has_flashlib: bool) -> str:
    header = ["Work", "nearvote", "Best TF32 peer", "Best bf16 peer", "Speed-up", "2×"]
    lines = []
    for case in cases:
        # A peer that refuses a shape has lost it, but one that is missing has not been beaten.
        is_met = case.speedup() >= 2 and has_flashlib and not case.ours["wrong"]
        ours = f"{readable(case.ours['seconds'])} ({case.ours['wrong']} wrong)"
        peers = [_peer_cell(case, precision) for precision in ("TF32", "bf16")]
        lines.append([case.name, ours, *peers, f"{case.speedup():.1f}×", verdict(is_met)])
    return markdown_table(header, lines)


def _profile_table(cases: list[Case]) -> str:
    lines = []
    for case in cases:
        kernel_ms = case.ours["kernel_ms"]
        share = kernel_ms[case.slowest_kernel] / sum(kernel_ms.values())
        on_card = readable(case.ours["device_ms"] / 1e3)
        slowest = f"`{case.slowest_kernel}`, {share:.0%}"
        lines.append([case.name, on_card, slowest, f"{case.ours['verified']:,.0f}"])
    return markdown_table(["Work", "On the card", "Slowest kernel", "Keys a query"], lines)


def _device_targets(cases: list[Case], results: list[dict]) -> list[dict]:
    device_ms = {case.name: case.ours["device_ms"] for case in cases}
    bandwidths = [result["bytes_per_ms"] for result in results if "bytes_per_ms" in result]
    targets = []
    name = "1,000,000 × 128, k = 10, 10,000 queries"
    if name in device_ms:
        result = f"{device_ms[name]:.2f} ms"
        measure = f"{name}, on the card (6 ms)"
        targets.append({"measure": measure, "result": result, "met": device_ms[name] <= 6})
    name = "10,000,000 × 96, k = 10, 1 query"
    if name in device_ms and bandwidths:
        share = 10_000_000 * 96 / device_ms[name] / bandwidths[0]
        measure = f"{name}, share of copy bandwidth (70%)"
        targets.append({"measure": measure, "result": f"{share:.0%}", "met": share >= 0.7})
    return targets


def summary(report: dict) -> str:
    cases = cases_of(report["timings"])
    lines = [[name, status, verdict(status == "ran")] for name, status in report["stages"].items()]
    for result in report["results"] + _device_targets(cases, report["results"]):
        is_met = "" if result["met"] is None else verdict(result["met"])
        lines.append([result["measure"], result["result"], is_met])
    absent = [
        f"- {timing['contestant']}, {timing['shape']}: {timing['failure']}."
        for timing in report["timings"]
        if "failure" in timing
    ]
    has_flashlib = any("FlashLib" in peer["contestant"] for case in cases for peer in case.peers)
    parts = [
        f"Measured on {report['card']}."
        if report["measured"]
        else "A rehearsal: ignore the figures.",
        _speed_table(cases, has_flashlib),
        *(["These did not finish:", "\n".join(absent)] if absent else []),
        _profile_table(cases),
        markdown_table(["Check", "Result", "Target"], lines),
    ]
    return "\n\n".join(parts)


if __name__ == "__main__":
    saved = json.loads(Path(sys.argv[1]).read_text())
    if not saved["measured"]:
        sys.exit("error: a rehearsal has no figures to publish")
    publish("gpu", summary(saved))
