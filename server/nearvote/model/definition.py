"""Everything about a model except its rows."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.wire import Array, Table
from nearvote_kernels import Space, metric_named
from nearvote_kernels.space import LARGEST_VALUE

from ..features.fields import Field, conform, kind_of
from ..features.scaling import check_scale, learn_scaling
from ..features.schema import Schema
from ..prediction.settings import TASKS, Settings, infer_task
from ..storage.records import Json

MAX_FIELDS = 256


@dataclass(frozen=True)
class Recipe:
    """What a fit asks for."""

    settings: Settings = field(default_factory=Settings)
    task: str = ""
    metric: str = "euclidean"
    p: float = 2.0
    scale: str = "auto"

    def __post_init__(self) -> None:
        if self.task and self.task not in TASKS:
            raise InvalidInputError(f"unknown task {self.task!r}; choose one of {', '.join(TASKS)}")
        check_scale(self.scale)
        try:
            metric_named(self.metric, self.p)
        except ValueError as error:
            raise InvalidInputError(str(error)) from None


@dataclass(frozen=True)
class Definition:
    recipe: Recipe
    schema: Schema
    fields: tuple[Field, ...]
    """The targets, then the attributes. A row's tags are in this order."""
    id_kind: str
    space: Space

    @classmethod
    def learn(
        cls,
        recipe: Recipe,
        schema: Schema,
        values: Array,
        targets: Table,
        attributes: Table,
        ids: Array | None,
    ) -> Self:
        if not targets:
            raise InvalidInputError("there is no target")
        if len(targets) + len(attributes) > MAX_FIELDS:
            raise InvalidInputError(f"a model may have at most {MAX_FIELDS} targets and attributes")
        for name in targets.keys() & attributes.keys():
            raise InvalidInputError(f"{name!r} is both a target and an attribute; filters can use a target as it is")
        fields = []
        for name, column in targets.items():
            task = recipe.task or infer_task(name, conform(column, kind_of(column), f"the target {name!r}"))
            fields.append(Field(name, "numbers" if task == "regress" else kind_of(column), task))
        fields += [Field(name, kind_of(column)) for name, column in attributes.items()]
        id_kind = "text" if ids is not None and kind_of(ids) == "text" else "integers"
        return cls(recipe, schema, tuple(fields), id_kind, _learn_space(recipe, schema, values))

    def rescaled(self, scale: str, values: Array) -> Self:
        recipe = replace(self.recipe, scale=scale)
        return replace(self, recipe=recipe, space=_learn_space(recipe, self.schema, values))

    @cached_property
    def targets(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.task)

    def columns(self, targets: Table, attributes: Table) -> list[Array]:
        """The values of each field, checked. A single target matches whatever its name."""
        names = [target.name for target in self.targets]
        if len(targets) == len(names) and (len(names) == 1 or list(targets) == _unnamed(len(names))):
            targets = dict(zip(names, targets.values(), strict=True))
        columns = []
        for own in self.fields:
            given, what = (targets, "target") if own.task else (attributes, "attribute")
            if own.name not in given:
                raise InvalidInputError(f"the rows have no {what} {own.name!r}")
            columns.append(conform(given[own.name], own.kind, f"the {what} {own.name!r}"))
            if own.task == "regress":
                for row in np.flatnonzero(np.abs(columns[-1]) > LARGEST_VALUE)[:1].tolist():
                    raise RowError(row, f"the target {own.name!r} is so large that a mean could overflow")
        for name in attributes.keys() - {own.name for own in self.fields}:
            raise InvalidInputError(f"the model has no attribute {name!r}")
        return columns

    def to_json(self) -> Json:
        return {
            "recipe": asdict(self.recipe),
            "features": self.schema.features,
            "fields": [[own.name, own.kind, own.task] for own in self.fields],
            "id_kind": self.id_kind,
            "factors": self.space.factors.tolist(),
            "origin": self.space.origin.tolist(),
        }

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        recipe = Recipe(**stored["recipe"] | {"settings": Settings(**stored["recipe"]["settings"])})
        space = Space(metric_named(recipe.metric, recipe.p), stored["factors"], origin=stored["origin"])
        fields = tuple(Field(*own) for own in stored["fields"])
        return cls(recipe, Schema(stored["features"]), fields, stored["id_kind"], space)


def _unnamed(n_targets: int) -> list[str]:
    return [f"label_{i}" for i in range(n_targets)]


def _learn_space(recipe: Recipe, schema: Schema, values: Array) -> Space:
    metric, is_plain = metric_named(recipe.metric, recipe.p), schema.is_plain()
    if recipe.scale != "none" and (recipe.scale != "auto" or is_plain.any()):
        schema.require_sound(values, Space(metric_named("manhattan"), np.zeros(schema.n_values)))
    factors, origin = learn_scaling(values, recipe.scale, is_plain)
    space = Space(metric, factors, origin=origin if metric.unit_vectors else 0.0)
    schema.require_sound(values, space)
    return space
