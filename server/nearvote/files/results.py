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
    keep_all: bool = False
    prefix: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    """For `Model.decide`."""


def count_columns(model: ModelInfo, wanted: Wanted, n_classes: int) -> int:
    options = wanted.options
    n_columns = 2 * (options.get("k") or model.k) * bool(options.get("neighbors"))
    if (
        n_columns := n_columns
        + n_classes * bool(options.get("probabilities") or options.get("coverage"))
    ) > MAX_COLUMNS:
        raise InvalidInputError(
            f"the output would have {n_columns:,} columns; the limit is {MAX_COLUMNS:,}"
        )
    return n_columns + len(model.targets)


def result_table(decisions: Decisions, kept: dict[str, Any], wanted: Wanted) -> Any:
    n_rows = decisions.n_rows
    errors, failed = np.full(n_rows, None, TEXT), np.zeros(n_rows, np.bool_)
    for row, error in decisions.errors.items():
        errors[row], failed[row] = error.reason, True
    own = {
        name: _arrow(values, failed | absent)
        for name, values, absent in _answer_columns(
            decisions, wanted.options.get("quantiles") or []
        )
    }
    own |= {"flags": _arrow(_flags(decisions, n_rows), failed), "error": _arrow(errors, ~failed)}
    own = {wanted.prefix + name: column for name, column in own.items()}
    for name in match_names(kept, own):
        raise InvalidInputError(
            f"the output would write over the input's column {name!r}; pass --prefix, or do not keep it"
        )
    return pa.table(kept | own)


def _answer_columns(decisions: Decisions, levels: list[float]) -> Iterator[tuple[str, Array, Any]]:
    """(Name, values, where there are none.)"""
    for target, values in decisions.targets.items():
        suffix = "" if len(decisions.targets) == 1 else f"_{target}"
        yield f"prediction{suffix}", values, False
        extras = {
            kind: table[target] for kind, table in decisions.tables.items() if target in table
        }
        labels = (
            [spell(label) or "" for label in decisions.labels[target].tolist()]
            if target in decisions.labels
            else []
        )
        for column, label in enumerate(labels if "probabilities" in extras else ()):
            yield f"probability{suffix}_{label}", extras["probabilities"][:, column], False
        if "sets" in extras:
            yield (
                f"set{suffix}",
                np.array(
                    ["|".join(compress(labels, row)) for row in extras["sets"].tolist()], TEXT
                ),
                False,
            )
        for kind, names in (
            ("intervals", ("lower", "upper")),
            ("quantiles", [f"quantile_{q:g}" for q in levels]),
        ):
            yield from (
                (f"{name}{suffix}", extras[kind][:, c], False)
                for c, name in enumerate(names)
                if kind in extras
            )
    if "novelty" in decisions.arrays:
        yield "novelty", decisions.novelty, False
    for rank, (ids, distances) in enumerate(
        zip(decisions.ids.T, decisions.distances.T, strict=True), 1
    ):
        yield f"neighbor_{rank}", ids, np.isinf(distances)
        yield f"distance_{rank}", distances, np.isinf(distances)


def _flags(decisions: Decisions, n_rows: int) -> Array:
    flags = np.full(n_rows, "", TEXT)
    for kind, table in (
        ("missing", decisions.missing),
        ("unseen", decisions.unseen),
        ("tied", decisions.ties),
    ):
        for name, rows in table.items():
            flag = (
                kind
                if not name or (kind == "tied" and len(decisions.targets) == 1)
                else f"{kind} {name}"
            )
            flags[rows] = [f"{earlier}; {flag}" if earlier else flag for earlier in flags[rows]]
    return flags


def _arrow(values: Array, absent: Array) -> Any:
    return pa.array(values, pa.string() if values.dtype == TEXT else None, mask=absent)
