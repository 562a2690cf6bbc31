"""The arguments and options that several commands share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from nearvote_client import Model

    from ..files.sources import Sources

_READING = "Reading files"

Name = Annotated[str, typer.Argument(help="The model's name.")]
Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="CSV, TSV, JSON Lines, Parquet, xlsx or npy: paths, globs, or - for stdin.",
    ),
]
IdOption = Annotated[
    str | None,
    typer.Option(
        "--id", envvar="NEARVOTE_ID", metavar="COLUMN", help="The column that identifies a row."
    ),
]
KOption = Annotated[
    int | None, typer.Option("--k", help="How many neighbours vote.", show_default="the model's")
]
WeightsOption = Annotated[str | None, typer.Option(help="uniform, distance or gaussian.")]
AggregateOption = Annotated[str | None, typer.Option(help="For regression: mean or median.")]
ClassWeightsOption = Annotated[str | None, typer.Option(help="balanced, none, or LABEL=WEIGHT,...")]
RowWeightsOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="It multiplies each row's vote.")
]
SCALES = "auto, standard, minmax, robust or none."
METRICS = "euclidean, cosine, manhattan, chebyshev, minkowski, hamming or gower."

LabelCaseOption = Annotated[
    Literal["merge", "keep"] | None,
    typer.Option(help="For labels that differ only in letter case.", rich_help_panel=_READING),
]


@dataclass(frozen=True)
class Reading:
    format: Annotated[
        str | None,
        typer.Option(
            help="Such as csv.gz.", show_default="the extension", rich_help_panel=_READING
        ),
    ] = None
    sheet: Annotated[
        str | None, typer.Option(help="Of a workbook with several.", rich_help_panel=_READING)
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None,
        typer.Option(
            help="The decimal mark, if the file leaves it open.", rich_help_panel=_READING
        ),
    ] = None
    dates: Annotated[
        Literal["dmy", "mdy"] | None,
        typer.Option(help="What 01/02/2024 means, likewise.", rich_help_panel=_READING),
    ] = None

    def sources(self, files: list[str], read_twice: bool = False) -> Sources:
        from ..files.sources import ReadOptions, Sources

        return Sources(files, ReadOptions(**vars(self)), read_twice)


def ids_for(model: Model, given: list[str]) -> list[int] | list[str]:
    try:
        return given if model.info().dtypes[None].kind == "O" else [int(each) for each in given]
    except ValueError:
        raise typer.BadParameter("this model's ids are integers") from None


def names(listed: str | None) -> list[str]:
    return [name.strip() for name in listed.split(",")] if listed else []


def named_weights(listed: str | None) -> dict[str, float] | None:
    try:
        return {
            pair.rpartition("=")[0].strip(): float(pair.rpartition("=")[2])
            for pair in names(listed)
        } or None
    except ValueError:
        raise typer.BadParameter(f"expected NAME=WEIGHT,... and got {listed!r}") from None


def class_weights_of(given: str | None) -> str | dict[str, float] | None:
    return given if given in ("balanced", "none") else named_weights(given)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
