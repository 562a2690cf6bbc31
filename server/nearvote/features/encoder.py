"""Everything that a fit learns about the features: the schema, any projection, and the space."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.tables import match_names
from nearvote_client.wire import Array, Table, count_rows, take_rows
from nearvote_kernels import Metric, Space, metric_named
from nearvote_kernels.parallel import blocks

from .buffers import BLOCK_VALUES, Matrix
from .categories import UNSEEN_CODE, Vocabulary, Words
from .cells import Faults, as_times
from .projection import Projection
from .roles import Feature, by_position, choose_roles
from .scaling import check_scale, learn_scaling
from .schema import Encoded, Schema

_WEIGHTS = 1e-9, 1e9


@dataclass(frozen=True)
class Geometry:
    """What a fit asks of the features."""

    metric: str = "euclidean"
    p: float = 2.0
    scale: str = "auto"
    features: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    feature_weights: dict[str, float] = field(default_factory=dict)
    pca: int = 0

    def __post_init__(self) -> None:
        check_scale(self.scale)
        metric = self.named_metric
        if metric.skips_missing and self.scale in ("standard", "robust"):
            raise InvalidInputError(
                "gower divides by each feature's range, so scale must be auto, minmax or none"
            )
        if self.pca and (metric.skips_missing or not metric.is_norm):
            raise InvalidInputError(f"pca cannot be used with {self.metric}")
        for name, weight in self.feature_weights.items():
            if not (weight == 0 or _WEIGHTS[0] <= weight <= _WEIGHTS[1]):
                raise InvalidInputError(
                    f"the weight of {name!r} must be 0, or from 1e-9 to 1e9, not {weight}"
                )
            if not metric.is_norm and weight not in (0, 1):
                raise InvalidInputError(
                    f"{self.metric} counts differences, so a feature's weight must be 0 or 1"
                )

    @property
    def named_metric(self) -> Metric:
        try:
            return metric_named(self.metric, self.p)
        except ValueError as error:
            raise InvalidInputError(str(error)) from None


class QueryRows(NamedTuple):
    values: Array
    codes: Array
    faults: Faults
    flags: dict[str, Table]
    """Under "missing" and "unseen": for each feature where that happens, in which rows."""
    categories: Sequence[Words] = ()


@dataclass(frozen=True)
class Encoder:
    geometry: Geometry
    schema: Schema
    projection: Projection | None
    space: Space
    vocabularies: tuple[Vocabulary, ...]

    @classmethod
    def learn(cls, geometry: Geometry, table: Table, spool: Path | None) -> tuple[Self, Encoded]:
        """Also the training rows, checked. With a `spool` folder, no matrix is made in memory."""
        columns = choose_roles(table, geometry.features, geometry.categories)
        schema = Schema(columns, imputes=not geometry.named_metric.skips_missing)
        table = by_position(table[""]) if "" in table and columns[0].name else table
        rows = (
            _encode_in_blocks(schema, table, spool)
            if spool
            else _without_faults(schema.encode(table))
        )
        if geometry.named_metric.unit_vectors and not schema.n_values:
            raise InvalidInputError("cosine needs a numeric feature")
        projection, space = _learn_space(geometry, schema, rows.values)
        encoder = cls(
            geometry, schema, projection, space, tuple(Vocabulary() for _ in schema.categories)
        )
        if projection:
            components = Matrix(geometry.pca, spool)
            for block in blocks(len(rows.values), BLOCK_VALUES // geometry.pca):
                components.append(projection.apply(rows.values[block]))
            rows = rows._replace(values=components.whole())
        encoder.require_sound(rows.values)
        return encoder, rows

    def changed(self, values: Array, **changes: Any) -> Self:
        """With another scale or metric, learned from these stored rows."""
        geometry = replace(self.geometry, **changes)
        if self.projection:
            raise InvalidInputError(
                "a model with pca holds only the components, so it must be fitted again"
            )
        if geometry.named_metric.skips_missing == self.schema.imputes:
            raise InvalidInputError(
                "gower keeps gaps where other metrics impute, so the model must be fitted again"
            )
        encoder = replace(
            self, geometry=geometry, space=_learn_space(geometry, self.schema, values)[1]
        )
        encoder.require_sound(values)
        return encoder

    def training_rows(self, table: Table) -> Encoded:
        """Check them with `require_sound`, against the space that they will be stored under."""
        rows = _without_faults(self.schema.encode(table))
        if not self.projection:
            return rows
        self.schema.require_sound(rows.values, self._finite)
        return rows._replace(values=self.projection.apply(rows.values))

    def require_sound(self, values: Array) -> None:
        self.stored_schema.require_sound(values, self.space)

    def query_rows(self, table: Table) -> QueryRows:
        values, categories, faults, missing = self.schema.encode(table)
        if self.projection:
            faults, values = (
                self.schema.faults(values, self._finite) | faults,
                self.projection.apply(values),
            )
        codes = self.codes(len(values), categories, learn=False)
        unseen = {f.name: codes[:, c] == UNSEEN_CODE for c, f in enumerate(self.schema.categories)}
        flags = {
            "missing": missing,
            "unseen": {name: rows for name, rows in unseen.items() if rows.any()},
        }
        return QueryRows(
            values, codes, self.stored_schema.faults(values, self.space) | faults, flags, categories
        )

    def codes(self, n_rows: int, categories: list[Words], learn: bool) -> Array:
        codes = np.empty((n_rows, len(categories)), np.int32)
        for c, (vocabulary, words) in enumerate(zip(self.vocabularies, categories, strict=True)):
            codes[:, c] = vocabulary.encode(words, learn)
        return codes

    def decode(self, values: Array, codes: Array) -> Table:
        """Stored rows (n, ..., columns) by feature, in the user's units. A column has at most two dimensions."""
        schema, table = self.stored_schema, {}
        words = {
            f.name: known.decode(codes[..., c])
            for c, (f, known) in enumerate(self._known_categories)
        }
        for name, feature in schema.features.items():
            if name in words:
                table[name] = words[name]
            elif feature.width:
                table[name] = values[..., schema.spans[name]].reshape(
                    len(values), feature.width * prod(values.shape[1:-1])
                )
            else:
                column = values[..., schema.spans[name].start]
                table[name] = as_times(column) if feature.role == "date" else column
        return table

    @property
    def _known_categories(self) -> list[tuple[Feature, Vocabulary]]:
        return list(zip(self.schema.categories, self.vocabularies, strict=True))

    def category_counts(self) -> dict[str, int]:
        return {feature.name: len(known.words) for feature, known in self._known_categories}

    @cached_property
    def stored_schema(self) -> Schema:
        """What the stored rows are made of."""
        if not self.projection:
            return self.schema
        return Schema(
            (Feature("components", "vector", self.space.n_values), *self.schema.categories),
            imputes=True,
        )

    @cached_property
    def _finite(self) -> Space:
        return _finite_space(self.schema)

    def to_json(self) -> dict[str, Any]:
        return {
            "geometry": asdict(self.geometry),
            "columns": [asdict(feature) for feature in self.schema.columns],
            "projection": self.projection and self.projection.to_json(),
            "space": {name: getattr(self.space, name).tolist() for name in _SPACE_ARRAYS},
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        metric = (geometry := Geometry(**stored["geometry"])).named_metric
        schema = Schema(
            tuple(Feature(**column) for column in stored["columns"]), not metric.skips_missing
        )
        projection = stored["projection"] and Projection.from_json(stored["projection"])
        vocabularies = tuple(Vocabulary() for _ in schema.categories)
        return cls(geometry, schema, projection, Space(metric, **stored["space"]), vocabularies)


_SPACE_ARRAYS = ("factors", "code_factors", "origin", "shares")


def _without_faults(rows: Encoded) -> Encoded:
    if rows.faults:
        raise RowError(*min(rows.faults.items()))
    return rows


def _encode_in_blocks(schema: Schema, table: Table, spool: Path) -> Encoded:
    matrix, categories = Matrix(schema.n_values, spool), list[list[Words]]()
    for block in blocks(
        count_rows(table.items()), max(256, BLOCK_VALUES // max(1, schema.n_values))
    ):
        rows = schema.encode(take_rows(table, block))
        _without_faults(
            rows._replace(faults={block.start + row: reason for row, reason in rows.faults.items()})
        )
        matrix.append(rows.values)
        categories.append(rows.categories)
    joined = [
        Words.of(np.concatenate([words.cells() for words in own]))
        for own in zip(*categories, strict=True)
    ]
    return Encoded(matrix.whole(), joined, {}, {})


def _finite_space(schema: Schema) -> Space:
    """It refuses only what no scaling could make sound."""
    return Space(
        metric_named("manhattan" if schema.imputes else "gower"), np.zeros(schema.n_values), [0]
    )


def _learn_space(
    geometry: Geometry, schema: Schema, values: Array
) -> tuple[Projection | None, Space]:
    metric = geometry.named_metric
    scale = "minmax" if metric.skips_missing and geometry.scale == "auto" else geometry.scale
    if geometry.pca or (scale != "none" and (scale != "auto" or schema.is_plain.any())):
        schema.require_sound(values, _finite_space(schema))
    factors, origin = learn_scaling(values, scale, schema.is_plain)
    shares = _feature_weights(geometry.feature_weights, schema)
    factors, code_factors = factors * shares[: schema.n_values], shares[schema.n_values :]
    if geometry.pca:
        return Projection.learn(values, factors, geometry.pca), Space(
            metric, np.ones(geometry.pca), code_factors
        )
    try:
        return None, Space(
            metric, factors, code_factors, origin if metric.unit_vectors else 0.0, shares
        )
    except ValueError as error:
        raise InvalidInputError(f"the features cannot be scaled: {error}") from None


def _feature_weights(given: dict[str, float], schema: Schema) -> Array:
    """One for each value, then one for each category."""
    weights = np.ones(schema.n_values + len(schema.categories))
    places: dict[str, Any] = schema.spans | {
        f.name: schema.n_values + c for c, f in enumerate(schema.categories)
    }
    if "" in places:
        places = {str(column): column for column in range(schema.n_values if given else 0)}
    names = list(places) if "" in schema.features else [feature.name for feature in schema.columns]
    matched = match_names(given, places)
    for key, weight in given.items():
        if key in matched:
            weights[places[matched[key]]] = weight
        elif key.isdecimal() and int(key) < len(names):
            weights[places.get(names[int(key)], slice(0))] = weight
        else:
            raise InvalidInputError(f"there is a weight for {key!r}, which is not a feature")
    if not weights.any():
        raise InvalidInputError("every feature has a weight of 0")
    return weights
