"""Printing. Names, labels and cells come from users, so none of it is read as markup or as a terminal's codes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}


def say(line: str = "") -> None:
    print(line.translate(_CONTROLS))


def show(value: object) -> str:
    from nearvote_client.explanations import shown

    return "-" if value is None or value != value else shown(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.cells import cell_len

    lines = [[show(cell).translate(_CONTROLS) for cell in line] for line in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(
                cell + " " * (width - cell_len(cell))
                for cell, width in zip(line, widths, strict=True)
            ).rstrip()
        )


@contextmanager
def progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yields `update(share done, note)`. It draws on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, note: bar.update(task, completed=share, description=note)
