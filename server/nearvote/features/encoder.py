"""Everything that a fit learns about the features: the schema, any projection, and the space."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array, Table, count_rows, take_rows
from nearvote_kernels import Metric, Space, metric_named
from nearvote_kernels.parallel import blocks

from .buffers import BLOCK_VALUES, Matrix
from .categories import UNSEEN_CODE, Vocabulary, Words
from .cells import Faults, as_times, require_no_faults
from .projection import Projection
from .roles import Feature, by_position, choose_roles
from .scaling import check_scale, learn_scaling
from .schema import Encoded, Schema
from .weights import check_weight, column_weights

_STORED_SPACE_ARRAYS = ("factors", "code_factors", "origin", "shares")


@dataclass(frozen=True)
class Geometry:
    """What a fit asks of the features.

    Pickled estimators name this class and its module, so it must stay here.
    """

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
            check_weight(name, weight, metric)

    @property
    def named_metric(self) -> Metric:
        """The kernels' definition of the metric."""
        try:
            return metric_named(self.metric, self.p)
        except ValueError as error:
            raise InvalidInputError(str(error)) from None


class QueryRows(NamedTuple):
    """Queries as a search takes them, and what was odd about each."""

    values: Array
    """(n_queries, n_values)"""
    codes: Array
    """(n_queries, n_categories)"""
    faults: Faults
    flags: dict[str, Table]
    """Under "missing" and "unseen": for each feature where that happens, a mask of the rows."""
    categories: Sequence[Words] = ()
    """The words behind the codes."""


@dataclass(frozen=True)
class Encoder:
    """Turns the tables that users give into the rows that are stored and searched, and back."""

    geometry: Geometry
    schema: Schema
    projection: Projection | None
    space: Space
    vocabularies: tuple[Vocabulary, ...]
    """One for each of the schema's categories."""

    @classmethod
    def learn(cls, geometry: Geometry, table: Table, spool: Path | None) -> tuple[Self, Encoded]:
        """Return the encoder that the training rows teach, and those rows, encoded and checked.

        With a `spool` folder, no matrix is made in memory.
        """
        metric = geometry.named_metric
        columns = choose_roles(table, geometry.features, geometry.categories)
        schema = Schema(columns, imputes=not metric.skips_missing)
        if "" in table and columns[0].name:
            table = by_position(table[""])  # `choose_roles` has taken the matrix apart.
        if spool:
            rows = _encode_in_blocks(schema, table, spool)
        else:
            rows = schema.encode(table)
            require_no_faults(rows.faults)
        if metric.unit_vectors and not schema.n_values:
            raise InvalidInputError("cosine needs a numeric feature")

        projection, space = _learn_space(geometry, schema, rows.values)
        if projection:
            components = Matrix(geometry.pca, spool)
            for block in blocks(len(rows.values), BLOCK_VALUES // geometry.pca):
                components.append(projection.apply(rows.values[block]))
            rows = rows._replace(values=components.whole())
        encoder = cls(geometry, schema, projection, space, _empty_vocabularies(schema))
        encoder.require_sound(rows.values)
        return encoder, rows

    def changed(self, values: Array, **changes: Any) -> Self:
        """Return an encoder with changes to its geometry, learned from the stored `values`."""
        geometry = replace(self.geometry, **changes)
        if self.projection:
            raise InvalidInputError(
                "a model with pca holds only the components, so it must be fitted again"
            )
        would_impute = not geometry.named_metric.skips_missing
        if would_impute != self.schema.imputes:
            raise InvalidInputError(
                "gower keeps gaps where other metrics impute, so the model must be fitted again"
            )
        _, space = _learn_space(geometry, self.schema, values)
        encoder = replace(self, geometry=geometry, space=space)
        encoder.require_sound(values)
        return encoder

    def training_rows(self, table: Table) -> Encoded:
        """Encode rows that are to be stored. A bad cell is an error.

        The caller must still call `require_sound`, on the encoder that they will be stored under.
        """
        rows = self.schema.encode(table)
        require_no_faults(rows.faults)
        if not self.projection:
            return rows
        self.schema.require_sound(rows.values, self._lenient_space)
        return rows._replace(values=self.projection.apply(rows.values))

    def require_sound(self, values: Array) -> None:
        """Raise `RowError` for the first of some stored rows that has no distance."""
        self.stored_schema.require_sound(values, self.space)

    def query_rows(self, table: Table) -> QueryRows:
        """Encode queries. A bad row is noted in the result, and fails alone."""
        rows = self.schema.encode(table)
        values = rows.values
        # Where a row has several faults, the one that was found first is kept.
        faults = rows.faults
        if self.projection:
            faults = self.schema.faults(values, self._lenient_space) | faults
            values = self.projection.apply(values)
        faults = self.stored_schema.faults(values, self.space) | faults

        codes = self.codes(len(values), rows.categories, learn=False)
        unseen = {}
        for column, feature in enumerate(self.schema.categories):
            is_unseen = codes[:, column] == UNSEEN_CODE
            if is_unseen.any():
                unseen[feature.name] = is_unseen
        flags = {"missing": rows.missing, "unseen": unseen}
        return QueryRows(values, codes, faults, flags, rows.categories)

    def codes(self, n_rows: int, categories: list[Words], learn: bool) -> Array:
        """Return the int32 codes (n_rows, n_categories) of words. See `Vocabulary.encode`."""
        codes = np.empty((n_rows, len(categories)), np.int32)
        pairs = zip(self.vocabularies, categories, strict=True)
        for column, (vocabulary, words) in enumerate(pairs):
            codes[:, column] = vocabulary.encode(words, learn)
        return codes

    def decode(self, values: Array, codes: Array) -> Table:
        """Return stored rows by feature, in the user's units.

        `values` is (n, ..., n_values) and `codes` is (n, ..., n_categories). A column of the result
        is (n, ...), and a vector's is flattened to two dimensions.
        """
        schema = self.stored_schema
        words = {
            name: vocabulary.decode(codes[..., column])
            for column, (name, vocabulary) in enumerate(self._vocabulary_of.items())
        }
        table = {}
        for name, feature in schema.features.items():
            if name in words:
                table[name] = words[name]
            elif feature.width:
                vectors = values[..., schema.spans[name]]
                table[name] = vectors.reshape(len(values), math.prod(vectors.shape[1:]))
            else:
                numbers = values[..., schema.spans[name].start]
                table[name] = as_times(numbers) if feature.role == "date" else numbers
        return table

    @cached_property
    def _vocabulary_of(self) -> dict[str, Vocabulary]:
        names = [feature.name for feature in self.schema.categories]
        return dict(zip(names, self.vocabularies, strict=True))

    def category_counts(self) -> dict[str, int]:
        """Return how many categories each such feature has had."""
        return {name: len(vocabulary.words) for name, vocabulary in self._vocabulary_of.items()}

    @cached_property
    def stored_schema(self) -> Schema:
        """What the stored rows are made of. With a projection, their values are its components."""
        if not self.projection:
            return self.schema
        components = Feature("components", "vector", self.space.n_values)
        return Schema((components, *self.schema.categories), imputes=True)

    @cached_property
    def _lenient_space(self) -> Space:
        return _lenient_space(self.schema)

    def to_json(self) -> dict[str, Any]:
        """Return what is stored. The vocabularies are not, for the rows teach them again."""
        return {
            "geometry": asdict(self.geometry),
            "columns": [asdict(feature) for feature in self.schema.columns],
            "projection": self.projection.to_json() if self.projection else None,
            "space": {name: getattr(self.space, name).tolist() for name in _STORED_SPACE_ARRAYS},
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        geometry = Geometry(**stored["geometry"])
        metric = geometry.named_metric
        columns = tuple(Feature(**column) for column in stored["columns"])
        schema = Schema(columns, imputes=not metric.skips_missing)
        projection = Projection.from_json(stored["projection"]) if stored["projection"] else None
        space = Space(metric, **stored["space"])
        return cls(geometry, schema, projection, space, _empty_vocabularies(schema))


def _empty_vocabularies(schema: Schema) -> tuple[Vocabulary, ...]:
    return tuple(Vocabulary() for _ in schema.categories)


def _encode_in_blocks(schema: Schema, table: Table, spool: Path) -> Encoded:
    """Encode training rows a block at a time, into a matrix on disk. A bad cell is an error."""
    matrix = Matrix(schema.n_values, spool)
    category_blocks: list[list[Words]] = [[] for _ in schema.categories]
    block_rows = max(256, BLOCK_VALUES // max(1, schema.n_values))
    for block in blocks(count_rows(table.items()), block_rows):
        rows = schema.encode(take_rows(table, block))
        require_no_faults(rows.faults, first_row=block.start)
        matrix.append(rows.values)
        for parts, words in zip(category_blocks, rows.categories, strict=True):
            parts.append(words)
    categories = [
        Words.of(np.concatenate([words.cells() for words in parts])) for parts in category_blocks
    ]
    return Encoded(matrix.whole(), categories, faults={}, missing={})


def _lenient_space(schema: Schema) -> Space:
    """Return a space that finds fault only with values that no scaling could make usable."""
    metric = metric_named("manhattan" if schema.imputes else "gower")
    # A space needs a feature, and the schema may have no values, so it gets one category.
    return Space(metric, factors=np.zeros(schema.n_values), code_factors=[0])


def _learn_space(
    geometry: Geometry, schema: Schema, values: Array
) -> tuple[Projection | None, Space]:
    """Learn the scaling and any projection from the training `values` (n_rows, n_values)."""
    metric = geometry.named_metric
    scale = geometry.scale
    if scale == "auto" and metric.skips_missing:
        scale = "minmax"
    is_scaled = schema.is_plain.any() if scale == "auto" else scale != "none"
    if is_scaled or geometry.pca:
        # One infinite value would spoil what is learned, and the error would name the wrong row.
        schema.require_sound(values, _lenient_space(schema))

    scale_factors, origin = learn_scaling(values, scale, schema.is_plain)
    weights = column_weights(geometry.feature_weights, schema)
    factors = scale_factors * weights[: schema.n_values]
    code_factors = weights[schema.n_values :]
    if geometry.pca:
        projection = Projection.learn(values, factors, geometry.pca)
        return projection, Space(metric, np.ones(geometry.pca), code_factors)
    try:
        space = Space(
            metric, factors, code_factors, origin if metric.unit_vectors else 0.0, shares=weights
        )
    except ValueError as error:
        raise InvalidInputError(f"the features cannot be scaled: {error}") from None
    return None, space
