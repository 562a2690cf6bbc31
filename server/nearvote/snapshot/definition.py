"""Everything about a model except its rows."""

import hashlib
import json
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
from ..prediction.settings import WEIGHT_RANGE, Settings
from ..prediction.tasks import TASKS, infer_task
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
    """The targets, the attributes, then any row weight. A row's tags are in this order."""
    id_kind: str
    fit_id: str
    left_out: int
    """The rows that the fit left out, because they had no target."""

    @classmethod
    def learn(cls, config: FitConfig, upload: Upload) -> tuple[Self, Encoded]:
        """Return the definition that fits an upload, and the upload's features, encoded."""
        fields = _learn_fields(upload.table("targets"), upload.table("attributes"), config.task)
        ids = upload.ids()
        id_kind = "text" if ids is not None and kind_of(ids) == "text" else "integers"
        encoder, rows = Encoder.learn(config.geometry, upload.table("features"), upload.spool)
        settings = config.settings
        if config.k_rule == "sqrt":
            settings = replace(settings, k=round(upload.n_rows**0.5))
        definition = cls(settings, encoder, fields, id_kind, uuid.uuid4().hex, len(upload.left_out))
        return definition, rows

    @property
    def space(self) -> Space:
        return self.encoder.space

    @cached_property
    def targets(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.task)

    @cached_property
    def has_row_weights(self) -> bool:
        return self.fields[-1].name == ROW_WEIGHT and not self.fields[-1].task

    @property
    def named_fields(self) -> tuple[Field, ...]:
        """The targets and the attributes."""
        return self.fields[:-1] if self.has_row_weights else self.fields

    @cached_property
    def schema_id(self) -> int:
        """A hash of the features' names and widths, which decide what a client sends. Never 0."""
        widths = [[name, feature.width] for name, feature in self.encoder.schema.features.items()]
        digest = hashlib.blake2b(json.dumps(widths).encode(), digest_size=8).digest()
        return int.from_bytes(digest) or 1

    def target_column(self, name: str) -> int:
        """Return the position of a target. An empty name means the first."""
        names = [target.name for target in self.targets]
        if name and name not in names:
            raise InvalidInputError(
                f"there is no target {name!r}; the model has {', '.join(map(repr, names))}"
            )
        return names.index(name) if name else 0

    def as_ids(self, ids: Array) -> Array:
        """Return a caller's ids in the model's type, or raise."""
        return conform(ids, self.id_kind, "the id")

    def target_columns(self, given: Table) -> list[Array]:
        """Return the values of each target, checked. A single target may come under any name."""
        names = [target.name for target in self.targets]
        unnamed = [f"label_{number}" for number in range(len(names))]
        if len(given) == len(names) == 1 or list(given) == unnamed:
            given = dict(zip(names, given.values(), strict=True))
        return [_checked_column(target, given) for target in self.targets]

    def field_columns(self, targets: Table, attributes: Table) -> list[Array]:
        """Return the values of each of `fields`, checked."""
        columns = self.target_columns(targets)
        columns += [_checked_column(own, attributes) for own in self.named_fields if not own.task]
        unknown = attributes.keys() - {own.name for own in self.fields}
        if ROW_WEIGHT in unknown:
            raise InvalidInputError("the model has no row weights: fit it with some")
        if unknown:
            raise InvalidInputError(f"the model has no attribute {min(unknown)!r}")
        if self.has_row_weights:
            weights = attributes.get(ROW_WEIGHT, np.ones(len(columns[0])))
            columns.append(_checked_weights(weights))
        return columns

    def to_json(self) -> Json:
        return {
            "settings": asdict(self.settings),
            "encoder": self.encoder.to_json(),
            "fields": [[own.name, own.kind, own.task] for own in self.fields],
            "id_kind": self.id_kind,
            "fit_id": self.fit_id,
            "left_out": self.left_out,
        }

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        parts: Json = {
            "settings": Settings(**stored["settings"]),
            "encoder": Encoder.from_json(stored["encoder"]),
            "fields": tuple(Field(*own) for own in stored["fields"]),
        }
        return cls(**(stored | parts))


def _learn_fields(targets: Table, attributes: Table, task: str) -> tuple[Field, ...]:
    if not targets:
        raise InvalidInputError("there is no target")
    if len(targets) + len(attributes) > MAX_FIELDS:
        raise InvalidInputError(f"a model may have at most {MAX_FIELDS} targets and attributes")
    shared = targets.keys() & attributes.keys()
    if shared:
        raise InvalidInputError(
            f"{min(shared)!r} is both a target and an attribute; filters can use a target as it is"
        )
    fields = []
    for name, column in targets.items():
        kind = kind_of(column)
        own_task = task or infer_task(name, conform(column, kind, f"the target {name!r}"))
        fields.append(Field(name, "numbers" if own_task == "regress" else kind, own_task))
    for name, column in attributes.items():
        fields.append(Field(name, "numbers" if name == ROW_WEIGHT else kind_of(column)))
    return tuple(fields)


def _checked_column(field: Field, given: Table) -> Array:
    what = f"{'target' if field.task else 'attribute'} {field.name!r}"
    if field.name not in given:
        raise InvalidInputError(f"the rows have no {what}")
    column = conform(given[field.name], field.kind, f"the {what}")
    if field.task == "regress":
        too_large = np.flatnonzero(np.abs(column) > LARGEST_VALUE)
        if len(too_large):
            raise RowError(too_large.item(0), f"the {what} is so large that a mean could overflow")
    return column


def _checked_weights(given: Array) -> Array:
    weights = conform(given, "numbers", "the row weight")
    low, high = WEIGHT_RANGE
    outside = np.flatnonzero((weights < low) | (weights > high))
    if len(outside):
        row = outside.item(0)
        reason = f"the row weight must be from {low:g} to {high:g}, not {weights[row]:g}"
        raise RowError(row, reason)
    return weights
