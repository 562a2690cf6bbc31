"""What calls return, and how it is put together from messages."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from .errors import AbstainedError, InvalidInputError, NoNeighborsError, RowError
from .settings import SettingValues
from .v1 import data_pb2 as data
from .v1 import service_pb2 as pb
from .wire import DTYPES, Array, Table, read_array, read_table, stack_tables

ROLES_IN_USE = ("number", "boolean", "date", "category", "vector")


@dataclass(frozen=True)
class Decisions:
    """A batch's answers. A row in `errors` keeps its place, with values that mean nothing."""

    version: int
    errors: dict[int, RowError]
    tables: dict[str, Table]
    """By the names in the `Answer` message."""
    arrays: Table
    labels: Table
    """The classes that the columns of probabilities and sets stand for."""
    n_rows: int

    @classmethod
    def of(
        cls,
        version: int,
        errors: dict[int, RowError],
        tables: dict[str, Table],
        arrays: Table,
        labels: Table,
        n_rows: int,
    ) -> Self:
        """Return decisions with no empty table, and with arrays that the caller may change."""
        tables = {name: _writable(table) for name, table in tables.items() if table}
        return cls(version, errors, tables, _writable(arrays), labels, n_rows)

    @classmethod
    def gather(cls, answers: list[pb.Answer]) -> Self:
        """Put the messages that answer one batch together."""
        errors: dict[int, RowError] = {}
        tables: dict[str, list[Table]] = {}
        arrays: list[Table] = []
        for number, answer in enumerate(answers):
            arrays.append({})
            for described, value in answer.ListFields():
                if isinstance(value, data.Table):
                    parts = tables.setdefault(described.name, [{}] * len(answers))
                    parts[number] = read_table(value)
                elif isinstance(value, data.Array):
                    arrays[number][described.name] = read_array(value)
                elif described.name == "errors":
                    errors |= read_errors(value)
        sizes = [answer.rows for answer in answers]
        stacked = {name: stack_tables(parts, sizes) for name, parts in tables.items()}
        first = answers[0]
        labels = {column.name: read_array(column.values) for column in first.classes}
        return cls.of(
            first.version, errors, stacked, stack_tables(arrays, sizes), labels, sum(sizes)
        )

    @property
    def targets(self) -> Table:
        """The predictions for each target."""
        return self.tables.get("predictions", {})

    @property
    def ties(self) -> Table:
        """For each target that classifies, whether each vote was tied."""
        return self.tables.get("tied", {})

    @property
    def distances(self) -> Array:
        """(n_rows, k) if neighbours were asked for. It is infinite where too few rows qualify."""
        return self.arrays.get("distances", np.empty((self.n_rows, 0)))

    @property
    def ids(self) -> Array:
        return self.arrays.get("ids", np.empty((self.n_rows, 0)))

    @property
    def missing(self) -> Table:
        """Which rows lack each feature, if any do. It was imputed, or under Gower skipped."""
        return self.tables.get("missing", {})

    @property
    def unseen(self) -> Table:
        """For each feature in which some rows have a new category, which those are."""
        return self.tables.get("unseen", {})

    @property
    def novelty(self) -> Array:
        if "novelty" not in self.arrays:
            raise InvalidInputError("novelty was not asked for")
        return self.arrays["novelty"]

    def _per_target(self, name: str) -> Any:
        return one_or_list(list(self.tables.get(name, {}).values()), name)

    @property
    def quantiles(self) -> Any:
        """(n_rows, n_quantiles), or a list of those if several targets regress."""
        return self._per_target("quantiles")

    @property
    def intervals(self) -> Any:
        """(n_rows, 2), or a list of those."""
        return self._per_target("intervals")

    @property
    def sets(self) -> Any:
        """For each row a list of classes, or a list of those if several targets classify."""
        by_target = []
        for target, members in self.tables.get("sets", {}).items():
            by_target.append([self.labels[target][is_member].tolist() for is_member in members])
        return one_or_list(by_target, "sets")

    @property
    def predictions(self) -> Array:
        """(n_rows,), or (n_rows, n_targets) if there are several."""
        return _side_by_side(self.targets)

    @property
    def tied(self) -> Array:
        """Shaped as `predictions`."""
        untied = {name: np.zeros(len(column), np.bool_) for name, column in self.targets.items()}
        return _side_by_side(untied | self.ties)

    @property
    def probabilities(self) -> Any:
        """(n_rows, n_classes), or a list of those if several targets classify."""
        return self._per_target("probabilities")

    @property
    def classes(self) -> Any:
        return one_or_list(list(self.labels.values()))

    def checked(self, allow_no_neighbors: bool = False) -> Self:
        """Raise the first row's error, if there is one."""
        for error in self.errors.values():
            if not (allow_no_neighbors and isinstance(error, NoNeighborsError)):
                raise error
        return self


def _writable(table: Table) -> Table:
    return {name: own if own.flags.writeable else own.copy() for name, own in table.items()}


def read_errors(messages: Iterable[pb.RowError]) -> dict[int, RowError]:
    errors = {}
    for message in messages:
        kind = RowError
        if message.abstained:
            kind = AbstainedError
        elif message.no_neighbors:
            kind = NoNeighborsError
        errors[message.row] = kind(message.row, message.message)
    return errors


def _side_by_side(columns: Table) -> Array:
    arrays = list(columns.values())
    if len({array.dtype for array in arrays}) > 1:
        arrays = [array.astype(object) for array in arrays]
    return arrays[0] if len(arrays) == 1 else np.stack(arrays, axis=1)


def one_or_list(arrays: list[Any], what: str = "classes") -> Any:
    """Return the one target's value, or a list with each target's."""
    if not arrays:
        raise InvalidInputError(
            f"there are no {what}: the model's task has none, or they were not asked for"
        )
    return arrays[0] if len(arrays) == 1 else arrays


@dataclass(frozen=True)
class DistanceBlock:
    """Part of a distance matrix of `columns` columns. The blocks that start at row 0 have `ids`."""

    first_row: int
    first_column: int
    columns: int
    distances: Array
    ids: Array | None

    @classmethod
    def read(cls, block: pb.DistanceBlock) -> Self:
        if block.errors:
            raise next(iter(read_errors(block.errors).values()))
        ids = read_array(block.ids) if block.HasField("ids") else None
        return cls(
            block.first_row, block.first_column, block.columns, read_array(block.distances), ids
        )

    def paste(self, matrix: Array | None, n_rows: int) -> Array:
        """Put this block in its place. The first block makes the matrix."""
        if matrix is None:
            matrix = np.empty((n_rows, self.columns))
        height, width = self.distances.shape
        rows = slice(self.first_row, self.first_row + height)
        columns = slice(self.first_column, self.first_column + width)
        matrix[rows, columns] = self.distances
        return matrix


@dataclass(frozen=True)
class Receipt:
    version: int
    inserted: int
    replaced: int
    deleted: int
    left_out: int
    """Rows that had no target."""
    new_ids: range
    """The ids that were given to rows which came with none, one for each row that was sent."""

    @classmethod
    def read(cls, receipt: pb.Receipt) -> Self:
        n_new = receipt.inserted + receipt.left_out if receipt.HasField("first_id") else 0
        new_ids = range(receipt.first_id, receipt.first_id + n_new)
        return cls(
            receipt.version,
            receipt.inserted,
            receipt.replaced,
            receipt.deleted,
            receipt.left_out,
            new_ids,
        )


def read_settings(settings: pb.Settings, names: Iterable[str]) -> dict[str, Any]:
    """Return some of a message's settings, as Python values."""
    fields = {name: getattr(settings, name) for name in names}
    if "class_weights" in fields:
        weights = settings.class_weights
        fields["class_weights"] = "balanced" if weights.balanced else dict(weights.given) or "none"
    return fields


@dataclass(frozen=True)
class ModelInfo(SettingValues):
    """A model's description. Its settings, such as `k`, are attributes too."""

    name: str
    version: int
    rows: int
    features: dict[str, int]
    """Each feature's width, which is 0 unless it is a vector. A bare matrix is named ""."""
    roles: dict[str, str]
    """What the fit made of each column that it was given."""
    categories: dict[str, int]
    """How many categories each such feature has."""
    targets: dict[str, str]
    """Each target's task."""
    class_counts: dict[str, int]
    attributes: list[str]
    metric: str
    p: float
    scale: str
    pca: int
    has_row_weights: bool
    left_out: int
    """The rows that the fit left out, because they had no target."""
    fit_id: str
    schema_id: int = field(repr=False)
    """It changes when the model is replaced by one with other `features`."""
    backend: str
    bytes: int
    error: str
    """Why the model could not be loaded, if it could not."""
    dtypes: dict[str | None, Any] = field(repr=False)
    """The type of each target and attribute, and under None that of the ids."""

    @classmethod
    def read(cls, info: pb.ModelInfo) -> Self:
        in_use = [feature for feature in info.features if feature.role in ROLES_IN_USE]
        categories = [feature for feature in in_use if feature.role == "category"]
        classifying = [target for target in info.targets if target.task == "classify"]
        dtypes: dict[str | None, Any] = {None: DTYPES.get(info.id_type)}
        for column in (*info.targets, *info.attributes):
            dtypes[column.name] = DTYPES.get(column.type)
        return cls(
            name=info.name,
            version=info.version,
            rows=info.rows,
            features={feature.name: feature.width for feature in in_use},
            roles={feature.name: feature.role for feature in info.features},
            categories={feature.name: feature.categories for feature in categories},
            targets={target.name: target.task for target in info.targets},
            class_counts={target.name: target.class_count for target in classifying},
            attributes=[attribute.name for attribute in info.attributes],
            metric=info.metric,
            p=info.p,
            scale=info.scale,
            pca=info.pca,
            has_row_weights=info.has_row_weights,
            left_out=info.left_out,
            fit_id=info.fit_id,
            schema_id=info.schema_id,
            backend=info.backend,
            bytes=info.bytes,
            error=info.error,
            dtypes=dtypes,
            **read_settings(info.settings, pb.Settings.DESCRIPTOR.fields_by_name),
        )

    @property
    def n_features(self) -> int:
        return sum(max(1, width) for width in self.features.values())


@dataclass(frozen=True)
class ServerInfo:
    version: str
    backend: str
    device: str
    durable: bool
    limits: dict[str, int]
    memory_budget_bytes: int
    memory_used_bytes: int

    @classmethod
    def read(cls, info: pb.ServerInfo) -> Self:
        fields = {name: getattr(info, name) for name in info.DESCRIPTOR.fields_by_name}
        fields["limits"] = dict(info.limits)
        return cls(**fields)
