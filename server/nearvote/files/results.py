"""The columns that a scored file has."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from nearvote_client import Decisions, ModelInfo
from nearvote_client.arrays import spell
from nearvote_client.errors import InvalidInputError
from nearvote_client.tables import match_names
from nearvote_client.wire import TEXT, Array

MAX_COLUMNS = 16_384


@dataclass(frozen=True)
class Wanted:
    """What a scoring job asks for."""

    keep: list[str] = field(default_factory=list)
    """The input's columns that are copied to the output."""
    keep_all: bool = False
    prefix: str = ""
    """What the name of each new column starts with."""
    options: dict[str, Any] = field(default_factory=dict)
    """The arguments for `Model.decide`."""


def count_columns(model: ModelInfo, wanted: Wanted) -> int:
    """Return about how many columns the answers take, or raise an error if that is too many."""
    options = wanted.options
    n_columns = 0
    if options.get("neighbors"):
        n_columns += 2 * (options.get("k") or model.k)
    if options.get("probabilities") or options.get("coverage"):
        n_columns += sum(model.class_counts.values())
    if n_columns > MAX_COLUMNS:
        raise InvalidInputError(
            f"the output would have {n_columns:,} columns; the limit is {MAX_COLUMNS:,}"
        )
    return n_columns + len(model.targets)


def result_table(decisions: Decisions, kept: dict[str, Any], wanted: Wanted) -> Any:
    """Return an Arrow table of the `kept` columns, the answers, the flags, and last the error.

    A row that failed has only its kept columns and its error.
    """
    errors = np.full(decisions.n_rows, None, TEXT)
    has_failed = np.zeros(decisions.n_rows, np.bool_)
    for row, error in decisions.errors.items():
        errors[row] = error.reason
        has_failed[row] = True

    columns = {}
    quantile_levels = wanted.options.get("quantiles") or []
    for target in decisions.targets:
        for name, values in _target_columns(decisions, target, quantile_levels):
            columns[name] = _as_arrow(values, has_failed)
    if "novelty" in decisions.arrays:
        columns["novelty"] = _as_arrow(decisions.novelty, has_failed)
    neighbors = zip(decisions.ids.T, decisions.distances.T, strict=True)
    for rank, (ids, distances) in enumerate(neighbors, start=1):
        is_absent = has_failed | np.isinf(distances)
        columns[f"neighbor_{rank}"] = _as_arrow(ids, is_absent)
        columns[f"distance_{rank}"] = _as_arrow(distances, is_absent)
    columns["flags"] = _as_arrow(_flags(decisions), has_failed)
    columns["error"] = _as_arrow(errors, ~has_failed)

    columns = {wanted.prefix + name: column for name, column in columns.items()}
    clashes = list(match_names(kept, columns))
    if clashes:
        raise InvalidInputError(
            f"the output would write over the input's column {clashes[0]!r};"
            " pass --prefix, or do not keep it"
        )
    return pa.table(kept | columns)


def _target_columns(
    decisions: Decisions, target: str, quantile_levels: list[float]
) -> Iterator[tuple[str, Array]]:
    """Yield the name and the values (n_rows,) of each column about one target."""
    suffix = "" if len(decisions.targets) == 1 else f"_{target}"
    yield f"prediction{suffix}", decisions.targets[target]

    extras = {kind: table[target] for kind, table in decisions.tables.items() if target in table}
    labels = []
    if target in decisions.labels:
        labels = [spell(label) or "" for label in decisions.labels[target].tolist()]
    if "probabilities" in extras:
        for column, label in enumerate(labels):
            yield f"probability{suffix}_{label}", extras["probabilities"][:, column]
    if "sets" in extras:
        sets = ["|".join(compress(labels, is_member)) for is_member in extras["sets"].tolist()]
        yield f"set{suffix}", np.array(sets, TEXT)
    if "intervals" in extras:
        yield f"lower{suffix}", extras["intervals"][:, 0]
        yield f"upper{suffix}", extras["intervals"][:, 1]
    if "quantiles" in extras:
        for column, level in enumerate(quantile_levels):
            yield f"quantile_{level:g}{suffix}", extras["quantiles"][:, column]


def _flags(decisions: Decisions) -> Array:
    """Return what was odd about each row, as text (n_rows,) such as "missing age; tied"."""
    flags = np.full(decisions.n_rows, "", TEXT)
    tables = {"missing": decisions.missing, "unseen": decisions.unseen, "tied": decisions.ties}
    for kind, table in tables.items():
        is_about_the_only_target = kind == "tied" and len(decisions.targets) == 1
        for name, rows in table.items():
            flag = f"{kind} {name}" if name and not is_about_the_only_target else kind
            flags[rows] = [f"{earlier}; {flag}" if earlier else flag for earlier in flags[rows]]
    return flags


def _as_arrow(values: Array, is_null: Array) -> Any:
    arrow_type = pa.string() if values.dtype == TEXT else None
    return pa.array(values, arrow_type, mask=is_null)
