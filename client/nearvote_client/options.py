"""What calls take."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from .arrays import ColumnLike
from .settings import Settings
from .tables import TableLike


class ConfigureOptions(Settings, total=False):
    metric: str | None
    p: float | None
    scale: str | None


class FitOptions(ConfigureOptions, total=False):
    """Here `k` may also be "auto" or "sqrt"."""

    task: str | None
    features: Sequence[str] | None
    categories: Sequence[str] | None
    feature_weights: Mapping[Any, float] | Sequence[float] | None
    pca: int | None
    replace: bool
    request_id: str | None


class QueryOptions(Settings, total=False):
    where: Mapping[str, Any] | None
    radius: float | None
    quantiles: Sequence[float] | None
    coverage: float | None
    novelty: bool
    abstain: float | None


class ValidationOptions(TypedDict, total=False):
    """With none of the first five, each row is predicted from all the others."""

    folds: int | None
    group: str | None
    past: str | None
    held_out: Any
    """(X, y), or an iterator of such batches."""
    training: bool | None
    sample: int | None
    seed: int
    target: str | None
    progress: Callable[[float], object] | None


class EvaluateOptions(Settings, ValidationOptions, total=False):
    """The settings to score, and the rows to score them on."""


class TuneOptions(ValidationOptions, total=False):
    k: int | Iterable[int] | None
    scoring: str | None
    weights: str | Sequence[str] | None
    """Also "all"."""
    metrics: str | Sequence[str] | None
    scales: str | Sequence[str] | None
    class_weights: str | Mapping[Any, float] | None


class Stored(NamedTuple):
    """In place of query rows: stored rows, by id. Each is left out of its own neighbours."""

    ids: ColumnLike


class Batch(NamedTuple):
    """Training rows."""

    X: TableLike
    y: TableLike
    ids: ColumnLike = None
    attributes: TableLike = None
    row_weights: ColumnLike = None
