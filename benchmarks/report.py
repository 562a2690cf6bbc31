"""Puts results into docs/benchmarks.md, each between its own pair of markers."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def publish(section: str, text: str) -> None:
    page = DOCS / "benchmarks.md"
    block = re.compile(rf"(?<=<!-- {section} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(
        block.sub(lambda _: f"{text}\n", page.read_text(encoding="utf-8"), 1), encoding="utf-8"
    )


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"
