"""Why one query got its answer."""

import datetime
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .results import Decisions
from .wire import Table

_REASONS_SAID = 3
_REMARKS = {"missing": "was missing", "unseen": "is a category that no training row has"}


@dataclass(frozen=True)
class Neighbor:
    id: Any
    label: Any
    distance: float
    weight: float
    """Its share of the vote."""
    values: dict[str, Any]


@dataclass(frozen=True)
class Reason:
    """A feature that sets the query apart from the nearest rows of the other outcome."""

    feature: str
    value: Any
    typical: Any
    """Among those rows."""
    strength: float
    """Its share of all that sets them apart."""


class Explanation:
    """Why one query got its answer. As text it is a few plain sentences.

    Values are in the user's units. A bare matrix's columns are named "0", "1" and so on.
    """

    def __init__(self, decisions: Decisions, row: int, target: str | None) -> None:
        self.target = target or next(iter(decisions.targets))
        self._decisions = decisions
        self._row = row
        self._evidence = decisions.tables["evidence"]

    def _own(self, array: Any) -> Any:
        """Return this query's row of an array, as Python values."""
        return array[self._row : self._row + 1].tolist()[0]

    def _values(self, table: Table, rank: int | None = None) -> dict[str, Any]:
        """Return this query's row of a table of features, or that of its neighbour at a rank."""
        values = {}
        for name, column in table.items():
            cells = column[self._row : self._row + 1]
            if rank is not None:
                cell_shape = self._decisions.tables["query_values"][name].shape[1:]
                cells = cells.reshape(-1, *cell_shape)[rank : rank + 1]
            values[name] = cells.tolist()[0]
        if "" in values:
            return {str(number): value for number, value in enumerate(values[""])}
        return values

    @property
    def prediction(self) -> Any:
        return self._own(self._decisions.targets[self.target])

    @cached_property
    def values(self) -> dict[str, Any]:
        """The query as it was used, with what was imputed."""
        return self._values(self._decisions.tables["query_values"])

    @cached_property
    def neighbors(self) -> list[Neighbor]:
        """The nearest first."""
        ids = self._own(self._decisions.ids)
        labels = self._own(self._evidence["labels"])
        weights = self._own(self._evidence["weights"])
        values = self._decisions.tables["neighbor_values"]
        return [
            Neighbor(ids[rank], labels[rank], distance, weights[rank], self._values(values, rank))
            for rank, distance in enumerate(self._own(self._decisions.distances))
            if distance < math.inf
        ]

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each feature's share of the distance to the neighbours.

        They sum to 1, or are all 0 if the neighbours equal the query.
        """
        return dict(zip(self.values, self._own(self._evidence["shares"]), strict=True))

    @property
    def alternative(self) -> Any:
        """The nearest other class, or the mean of the nearest rows across the target's median.

        It is None if there are no such rows.
        """
        if not self._evidence["has_alternative"][self._row]:
            return None
        return self._own(self._evidence["alternative"])

    @cached_property
    def reasons(self) -> list[Reason]:
        """The strongest first."""
        typical = self._values(self._decisions.tables["alternative_values"])
        strengths = self._own(self._evidence["contrasts"])
        reasons = [
            Reason(name, value, typical[name], strength)
            for (name, value), strength in zip(self.values.items(), strengths, strict=True)
            if strength and value != typical[name]
        ]
        return sorted(reasons, key=lambda reason: -reason.strength)

    def sentences(self) -> list[str]:
        classifies = self.target in self._decisions.ties
        lines = [self._vote_sentence() if classifies else self._estimate_sentence()]
        if self.reasons:
            other = self.alternative if classifies else f"about {shown(self.alternative)}"
            lines.append(f"Compared with the nearest rows where it is {other}:")
        for reason in self.reasons[:_REASONS_SAID]:
            name = f"column {reason.feature}" if reason.feature.isdecimal() else reason.feature
            lines.append(f"  {name} {_contrast(reason.value, reason.typical)}.")
        for kind, remark in _REMARKS.items():
            for name, is_flagged in self._decisions.tables.get(kind, {}).items():
                if is_flagged[self._row]:
                    lines.append(f"{name or 'A value'} {remark}.")
        return lines

    def _vote_sentence(self) -> str:
        agreeing = [neighbor for neighbor in self.neighbors if neighbor.label == self.prediction]
        share = sum(neighbor.weight for neighbor in agreeing)
        tie = ", a tie" if self._own(self._decisions.ties[self.target]) else ""
        return (
            f"{self.target} is {self.prediction}: {len(agreeing)} of the {len(self.neighbors)}"
            f" nearest rows agree, with {share:.0%} of the vote{tie}."
        )

    def _estimate_sentence(self) -> str:
        labels = [neighbor.label for neighbor in self.neighbors]
        return (
            f"{self.target} is about {shown(self.prediction)}: the {len(labels)} nearest rows"
            f" range from {shown(min(labels))} to {shown(max(labels))}."
        )

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    def __repr__(self) -> str:
        return f"<Explanation: {self.sentences()[0]}>"


def explanations_of(decisions: Decisions, target: str | None) -> list[Explanation]:
    """Return an explanation for each row, or raise the first row's error."""
    decisions.checked()
    return [Explanation(decisions, row, target) for row in range(decisions.n_rows)]


def _contrast(value: Any, typical: Any) -> str:
    if isinstance(value, list):
        return "differs"
    if isinstance(value, str) or value is None or typical is None or typical != typical:
        return f"is {shown(value)}, where theirs is mostly {shown(typical)}"
    if isinstance(value, datetime.date):
        direction = "earlier" if value < typical else "later"
    else:
        direction = "lower" if value < typical else "higher"
    return f"is {direction}: {shown(value, typical)} against about {shown(typical, value)}"


def shown(value: Any, other: Any = None) -> str:
    """Return a value for people to read, with enough digits to tell it from the `other`."""
    if value is None or value != value:
        return "missing"
    if isinstance(value, list):
        return f"({len(value)} values)"
    if not isinstance(value, float):
        return str(value).removesuffix(" 00:00:00")
    digits = 4
    grouping = ""  # Alone, four digits may be a year.
    if isinstance(other, float):
        telling = (count for count in range(4, 17) if f"{value:.{count}g}" != f"{other:.{count}g}")
        digits = next(telling, digits)
        if abs(other) >= 1e4:
            grouping = ","
    if 10**digits <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:{grouping}.{digits}g}"
