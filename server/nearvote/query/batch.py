"""Answers several small questions about one snapshot with as few encodings, searches and votes as they allow."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nearvote_client.wire import stack_tables
from nearvote_kernels import Filter, Queries

from ..evaluation.calibration import Calibration
from ..features.filters import open_filter
from ..snapshot.snapshot import Search, Snapshot
from .pipeline import Inquiry
from .request import Request, Result


class Asked(NamedTuple):
    question: Request
    calibration: Calibration | None


def answer_together(
    snapshot: Snapshot, asked: list[Asked], search: Search
) -> list[Result | Exception]:
    """One outcome for each. What is wrong with one question touches no other."""
    if len(asked) == 1:
        return list(Inquiry(snapshot, *asked[0]).answers(search))
    groups = defaultdict[Hashable, list[int]](list)
    for number, each in enumerate(asked):
        groups[_likeness(each) or number].append(number)
    outcomes: dict[int, Result | Exception] = {}
    by_size = defaultdict[int, list[tuple[Inquiry, list[int], Queries]]](list)
    for members in groups.values():
        try:
            inquiry = Inquiry(
                snapshot,
                _merged([asked[m].question for m in members]),
                asked[members[0]].calibration,
            )
            wanted = inquiry.wanted(slice(0, inquiry.n_rows))
            # A search costs more at a larger k, so only those of like size share one.
            by_size[max(5, inquiry.k.bit_length())].append((inquiry, members, wanted))
        except Exception as error:
            outcomes |= dict.fromkeys(members, error)
    for sharing in by_size.values():
        found = search(
            snapshot,
            _joined([wanted for *_, wanted in sharing]),
            max(each.k for each, *_ in sharing),
        )
        for (inquiry, members, wanted), end in zip(
            sharing, accumulate(len(w) for *_, w in sharing), strict=True
        ):
            try:
                rows, own = (
                    slice(0, inquiry.n_rows),
                    found.take(np.s_[end - len(wanted) : end, : inquiry.k]),
                )
                answers = inquiry.decide(rows, inquiry.spread(rows, own), search)
                sizes = [asked[member].question.n_rows for member in members]
                for member, size, stop in zip(members, sizes, accumulate(sizes), strict=True):
                    outcomes[member] = answers.take(slice(stop - size, stop))
            except Exception as error:
                outcomes |= dict.fromkeys(members, error)
    return [outcomes[number] for number in range(len(asked))]


def _likeness(asked: Asked) -> Hashable:
    """Questions for which this is equal can be one. All that could fail the whole of one is in it."""
    question = asked.question
    if (
        question.conditions
        or question.rejected
        or not isinstance(question.rows, dict)
        or not question.n_rows
    ):
        return None
    columns = tuple(
        (name, column.dtype, column.shape[1:]) for name, column in question.rows.items()
    )
    return columns, repr(question.options), asked.calibration


def _merged(questions: list[Request]) -> Request:
    tables = [question.rows for question in questions if isinstance(question.rows, dict)]
    return (
        questions[0]
        if len(questions) == 1
        else replace(questions[0], rows=stack_tables(tables, [0] * len(tables)))
    )


def _joined(parts: list[Queries]) -> Queries:
    if len(parts) == 1:
        return parts[0]
    joined = Queries(
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.codes for part in parts]),
    )
    if some := next((part.filter for part in parts if part.filter is not None), None):
        filters = [part.filter or open_filter(len(part), some.low.shape[1]) for part in parts]
        joined.filter = Filter(*map(np.concatenate, zip(*filters, strict=True)))
    if any(part.limits is not None for part in parts):
        joined.limits = np.concatenate([part.bounds() for part in parts])
    return joined
