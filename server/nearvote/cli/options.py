"""The arguments and options that several commands share."""

from dataclasses import Field, dataclass, fields
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal

import typer

lazy from nearvote_client import Model

from ..prediction.settings import Settings
lazy from ..files.sources import ReadOptions, Sources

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
        return Sources(files, ReadOptions(**vars(self)), read_twice)


def _setting_option(setting: Field[Any]) -> Parameter:
    choices = setting.metadata["choices"]
    option = typer.Option(
        help=setting.metadata["description"],
        metavar="|".join(choices) or None,
        show_default=f"the model's, or at fit {setting.default}",
        rich_help_panel="Settings",
    )
    kind: Any = type(setting.default) | None
    annotation = Annotated[kind, option]
    return Parameter(setting.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


class SettingOptions:
    """A group with an option for each of a model's settings but k, whose form varies by command."""

    __signature__ = Signature([_setting_option(own) for own in fields(Settings) if own.name != "k"])

    def __init__(self, **given: Any) -> None:
        self.values = given
        """The settings as the client's calls take them."""
        if given["class_weights"] not in ("balanced", "none"):
            self.values["class_weights"] = named_weights(given["class_weights"])


def ids_for(model: Model, given: list[str]) -> list[int] | list[str]:
    """Return ids from the command line in the type that the model's have."""
    if model.info().dtypes[None].kind == "O":
        return given
    try:
        return [int(each) for each in given]
    except ValueError:
        raise typer.BadParameter("this model's ids are integers") from None


def names(listed: str | None) -> list[str]:
    """Split a list such as "A, B"."""
    return [name.strip() for name in listed.split(",")] if listed else []


def named_weights(listed: str | None) -> dict[str, float] | None:
    """Read a list such as "A=2,B=0.5"."""
    weights = {}
    for pair in names(listed):
        name, _, weight = pair.rpartition("=")
        try:
            weights[name.strip()] = float(weight)
        except ValueError:
            raise typer.BadParameter(f"expected NAME=WEIGHT,... and got {listed!r}") from None
    return weights or None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
