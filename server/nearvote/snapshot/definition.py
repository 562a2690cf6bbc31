"""Everything about a model except its rows."""

import uuid
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.wire import Array, Table
from nearvote_kernels import Space
from nearvote_kernels.space import LARGEST_VALUE

from ..features.encoder import Encoder, Geometry
from ..features.fields import Field, conform, kind_of
from ..features.schema import Encoded
from ..prediction.settings import TASKS, WEIGHT_RANGE, Settings, infer_task
from ..storage.records import Json
from .upload import ROW_WEIGHT, Upload

MAX_FIELDS = 256


@dataclass(frozen=True)
class FitConfig:
    """What a fit asks for."""

    settings: Settings = field(default_factory=Settings)
    geometry: Geometry = field(default_factory=Geometry)
    task: str = ""
    k_rule: str = ""

    def __post_init__(self) -> None:
        if self.k_rule not in ("", "auto", "sqrt"):
            raise InvalidInputError(f'k must be a number, "auto" or "sqrt", not {self.k_rule!r}')
        if self.task and self.task not in TASKS:
            raise InvalidInputError(f"unknown task {self.task!r}; choose one of {', '.join(TASKS)}")


@dataclass(frozen=True)
class Definition:
    settings: Settings
    encoder: Encoder
    fields: tuple[Field, ...]
    """The targets, the attributes, then the row weight if there is one. A row's tags are in this order."""
    id_kind: str
    fit_id: str
    left_out: int

    @classmethod
    def learn(cls, config: FitConfig, upload: Upload) -> tuple[Self, Encoded]:
        """Also the upload's features, encoded."""
        targets, attributes, ids = upload.table("targets"), upload.table("attributes"), upload.ids()
        if not targets:
            raise InvalidInputError("there is no target")
        if len(targets) + len(attributes) > MAX_FIELDS:
            raise InvalidInputError(f"a model may have at most {MAX_FIELDS} targets and attributes")
        for name in targets.keys() & attributes.keys():
            raise InvalidInputError(
                f"{name!r} is both a target and an attribute; filters can use a target as it is"
            )
        fields = []
        for name, column in targets.items():
            task = config.task or infer_task(
                name, conform(column, kind_of(column), f"the target {name!r}")
            )
            fields.append(Field(name, "numbers" if task == "regress" else kind_of(column), task))
        fields += [
            Field(name, "numbers" if name == ROW_WEIGHT else kind_of(c))
            for name, c in attributes.items()
        ]
        id_kind = "text" if ids is not None and kind_of(ids) == "text" else "integers"
        encoder, rows = Encoder.learn(config.geometry, upload.table("features"), upload.spool)
        settings = (
            replace(config.settings, k=round(upload.n_rows**0.5))
            if config.k_rule == "sqrt"
            else config.settings
        )
        return cls(
            settings, encoder, tuple(fields), id_kind, uuid.uuid4().hex, len(upload.left_out)
        ), rows

    @property
    def space(self) -> Space:
        return self.encoder.space

    @cached_property
    def targets(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.task)

    def target_column(self, name: str) -> int:
        """With no name, the first."""
        names = [target.name for target in self.targets]
        if name and name not in names:
            raise InvalidInputError(
                f"there is no target {name!r}; the model has {', '.join(map(repr, names))}"
            )
        return names.index(name) if name else 0

    @property
    def has_row_weights(self) -> bool:
        return self.fields[-1].name == ROW_WEIGHT and not self.fields[-1].task

    def columns(self, targets: Table, attributes: Table | None) -> list[Array]:
        """The values of each field, checked; with no `attributes`, of the targets. One target may have any name."""
        names = [target.name for target in self.targets]
        if len(targets) == len(names) and (
            len(names) == 1 or list(targets) == _unnamed(len(names))
        ):
            targets = dict(zip(names, targets.values(), strict=True))
        columns: list[Array] = []
        for own in (
            self.targets
            if attributes is None
            else self.fields[: len(self.fields) - self.has_row_weights]
        ):
            given, what = (targets, "target") if own.task else (attributes or {}, "attribute")
            if own.name not in given:
                raise InvalidInputError(f"the rows have no {what} {own.name!r}")
            columns.append(conform(given[own.name], own.kind, f"the {what} {own.name!r}"))
            if own.task == "regress":
                for row in np.flatnonzero(np.abs(columns[-1]) > LARGEST_VALUE)[:1].tolist():
                    raise RowError(
                        row, f"the target {own.name!r} is so large that a mean could overflow"
                    )
        if attributes is None:
            return columns
        for name in attributes.keys() - {own.name for own in self.fields}:
            lacking = (
                "row weights: fit it with some" if name == ROW_WEIGHT else f"attribute {name!r}"
            )
            raise InvalidInputError(f"the model has no {lacking}")
        if self.has_row_weights:
            columns.append(_checked_weights(attributes.get(ROW_WEIGHT, np.ones(len(columns[0])))))
        return columns

    def to_json(self) -> Json:
        return {
            "settings": asdict(self.settings),
            "encoder": self.encoder.to_json(),
            "fields": [[own.name, own.kind, own.task] for own in self.fields],
            **{name: getattr(self, name) for name in ("id_kind", "fit_id", "left_out")},
        }

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        parts: Json = {
            "settings": Settings(**stored["settings"]),
            "encoder": Encoder.from_json(stored["encoder"]),
            "fields": tuple(Field(*own) for own in stored["fields"]),
        }
        return cls(**stored | parts)


def _unnamed(n_targets: int) -> list[str]:
    return [f"label_{i}" for i in range(n_targets)]


def _checked_weights(given: Array) -> Array:
    weights, (low, high) = conform(given, "numbers", "the row weight"), WEIGHT_RANGE
    for row in np.flatnonzero((weights < low) | (weights > high))[:1].tolist():
        raise RowError(
            row, f"the row weight must be from {low:g} to {high:g}, not {weights[row]:g}"
        )
    return weights
