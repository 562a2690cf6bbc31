"""Why one query got its answer."""

import datetime
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .results import Decisions
from .wire import Table

_REASONS_SAID = 3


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
    """Its text is a few plain sentences. Values are in the user's units; a bare matrix's columns are "0", "1"..."""

    def __init__(self, decisions: Decisions, row: int, target: str | None) -> None:
        self._decisions, self._row, self._evidence = decisions, row, decisions.tables["evidence"]
        self.target = target or next(iter(decisions.targets))

    def _own(self, array: Any) -> Any:
        return array[self._row : self._row + 1].tolist()[0]

    def _values(self, table: Table, rank: int | None = None) -> dict[str, Any]:
        values = {}
        for name, column in table.items():
            own, query = (
                column[self._row : self._row + 1],
                self._decisions.tables["query_values"][name],
            )
            cells = own if rank is None else own.reshape(-1, *query.shape[1:])[rank : rank + 1]
            values[name] = cells.tolist()[0]
        return {str(i): value for i, value in enumerate(values[""])} if "" in values else values

    @property
    def prediction(self) -> Any:
        return self._own(self._decisions.targets[self.target])

    @cached_property
    def values(self) -> dict[str, Any]:
        """The query as it was used, with what was imputed."""
        return self._values(self._decisions.tables["query_values"])

    @cached_property
    def neighbors(self) -> list[Neighbor]:
        decisions, values = self._decisions, self._decisions.tables["neighbor_values"]
        columns = (
            decisions.ids,
            self._evidence["labels"],
            decisions.distances,
            self._evidence["weights"],
        )
        rows = enumerate(zip(*map(self._own, columns), strict=True))
        return [
            Neighbor(i, label, d, w, self._values(values, rank))
            for rank, (i, label, d, w) in rows
            if d < float("inf")
        ]

    @cached_property
    def shares(self) -> dict[str, float]:
        """Of the distance to the neighbours. They sum to 1, or are all 0 if the neighbours equal the query."""
        return dict(zip(self.values, self._own(self._evidence["shares"]), strict=True))

    @property
    def alternative(self) -> Any:
        """The nearest other class, or the mean of the nearest rows across the target's median. It may be None."""
        return (
            self._own(self._evidence["alternative"])
            if self._evidence["has_alternative"][self._row]
            else None
        )

    @cached_property
    def reasons(self) -> list[Reason]:
        """The strongest first."""
        typical = self._values(self._decisions.tables["alternative_values"])
        pairs = zip(self.values.items(), self._own(self._evidence["contrasts"]), strict=True)
        reasons = [
            Reason(name, value, typical[name], s)
            for (name, value), s in pairs
            if s and value != typical[name]
        ]
        return sorted(reasons, key=lambda reason: -reason.strength)

    def sentences(self) -> list[str]:
        n, lines = len(self.neighbors), list[str]()
        if self.target in self._decisions.ties:
            agreeing = [
                neighbor for neighbor in self.neighbors if neighbor.label == self.prediction
            ]
            share, tie = (
                sum(each.weight for each in agreeing),
                ", a tie" * self._own(self._decisions.ties[self.target]),
            )
            vote = (
                f"{len(agreeing)} of the {n} nearest rows agree, with {share:.0%} of the vote{tie}"
            )
            lines.append(f"{self.target} is {self.prediction}: {vote}.")
            others = f"the nearest rows where it is {self.alternative}"
        else:
            low, high = (
                shown(end(neighbor.label for neighbor in self.neighbors)) for end in (min, max)
            )
            lines.append(
                f"{self.target} is about {shown(self.prediction)}: the {n} nearest rows range from {low} to {high}."
            )
            others = f"the nearest rows where it is about {shown(self.alternative)}"
        if self.reasons:
            lines.append(f"Compared with {others}:")
        for reason in self.reasons[:_REASONS_SAID]:
            name = f"column {reason.feature}" if reason.feature.isdecimal() else reason.feature
            lines.append(f"  {name} {_contrast(reason.value, reason.typical)}.")
        for kind, remark in (
            ("missing", "was missing"),
            ("unseen", "is a category that no training row has"),
        ):
            flags = self._decisions.tables.get(kind, {}).items()
            lines += [f"{name or 'A value'} {remark}." for name, rows in flags if rows[self._row]]
        return lines

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    def __repr__(self) -> str:
        return f"<Explanation: {self.sentences()[0]}>"


def explanations_of(decisions: Decisions, target: str | None) -> list[Explanation]:
    return [
        Explanation(decisions, row, target) for row in range(len(decisions.checked().distances))
    ]


def _contrast(value: Any, typical: Any) -> str:
    if isinstance(value, list):
        return "differs"
    if isinstance(value, str) or value is None or typical is None or typical != typical:
        return f"is {shown(value)}, where theirs is mostly {shown(typical)}"
    lower, higher = (
        ("earlier", "later") if isinstance(value, datetime.date) else ("lower", "higher")
    )
    return f"is {lower if value < typical else higher}: {shown(value, typical)} against about {shown(typical, value)}"


def shown(value: Any, other: Any = None) -> str:
    """A value for people to read, with enough digits to tell it from the `other`."""
    if value is None or value != value:
        return "missing"
    if isinstance(value, list):
        return f"({len(value)} values)"
    if not isinstance(value, float):
        return str(value).removesuffix(" 00:00:00")
    digits = next(
        (
            n
            for n in range(4, 17)
            if not isinstance(other, float) or f"{value:.{n}g}" != f"{other:.{n}g}"
        ),
        4,
    )
    grouping = "," * (
        isinstance(other, float) and abs(other) >= 1e4
    )  # Alone, four digits may be a year.
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:{grouping}.{digits}g}"
