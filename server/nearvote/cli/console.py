"""Printing. Names, labels and cells come from users, so none is read as markup or as codes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import Progress

lazy from nearvote_client.explanations import shown

_CONTROLS = frozendict({code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))})


def say(line: str = "") -> None:
    print(line.translate(_CONTROLS))


def show(value: object) -> str:
    return "-" if value is None or value != value else shown(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[show(cell).translate(_CONTROLS) for cell in line] for line in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, strict=True)
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in cells]
        print("  ".join(padded).rstrip())


@contextmanager
def progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yield `update(share_done, note)`. It draws on standard error, if that is a terminal."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, note: bar.update(task, completed=share, description=note)
