"""Answers several small requests to one snapshot at once.

Requests that differ only in their rows become one, and share an encoding and a vote. Those with a
similar k then share a search.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from nearvote_client.wire import stack_tables
from nearvote_kernels import Filter, Queries

from ..features.encoder import QueryRows
from ..features.filters import open_filter
from ..snapshot.snapshot import Search, SearchResult
from .pipeline import encode_rows, predict, restore_bad_rows, run_query, sound_queries
from .request import Request, Result

_CHEAP_K_BITS = 5
"""Below 32 neighbours a search costs about the same at any k. Above, each doubling counts."""


@dataclass
class _Group:
    """Like requests, joined into one and encoded."""

    members: list[int]
    """Their positions in the batch."""
    sizes: list[int]
    request: Request
    encoded: QueryRows
    queries: Queries


def run_batch(requests: list[Request], search: Search) -> list[Result | Exception]:
    """Return one outcome for each request. What is wrong with one touches no other."""
    if len(requests) == 1:
        return list(run_query(requests[0], search))

    alike = defaultdict[Hashable, list[int]](list)
    for position, request in enumerate(requests):
        alike[_likeness(request) or position].append(position)

    outcomes: dict[int, Result | Exception] = {}
    by_k = defaultdict[int, list[_Group]](list)
    for members in alike.values():
        try:
            group = _make_group(requests, members)
        except Exception as error:
            outcomes |= dict.fromkeys(members, error)
        else:
            by_k[max(_CHEAP_K_BITS, group.request.n_searched.bit_length())].append(group)

    for groups in by_k.values():
        queries = _concatenate([group.queries for group in groups])
        k = max(group.request.n_searched for group in groups)
        found = search(requests[0].snapshot, queries, k)
        start = 0
        for group in groups:
            stop = start + len(group.queries)
            own = found.take(np.s_[start:stop, : group.request.n_searched])
            start = stop
            try:
                outcomes |= _predict_group(group, own, search)
            except Exception as error:
                outcomes |= dict.fromkeys(group.members, error)
    return [outcomes[position] for position in range(len(requests))]


def _likeness(request: Request) -> Hashable:
    """Return a key that is equal for requests that can be one, or None for one that cannot.

    The key holds all that could make the whole of a request fail.
    """
    if not isinstance(request.rows, dict) or not request.n_rows:
        return None
    if request.conditions or request.rejected:
        return None
    columns = tuple((name, array.dtype, array.shape[1:]) for name, array in request.rows.items())
    settings = repr(request.settings) if request.has_own_settings else None
    return columns, settings, request.options, request.calibration


def _make_group(requests: list[Request], members: list[int]) -> _Group:
    own = [requests[position] for position in members]
    sizes = [request.n_rows for request in own]
    joined = own[0]
    if len(own) > 1:
        tables = [request.rows for request in own if isinstance(request.rows, dict)]
        joined = replace(joined, rows=stack_tables(tables, sizes), n_rows=sum(sizes))
    encoded = encode_rows(joined)
    queries = sound_queries(joined, encoded, slice(0, joined.n_rows))
    return _Group(members, sizes, joined, encoded, queries)


def _predict_group(group: _Group, found: SearchResult, search: Search) -> dict[int, Result]:
    rows = slice(0, group.request.n_rows)
    found = restore_bad_rows(group.encoded, rows, found)
    result = predict(group.request, group.encoded, rows, found, search)
    results = {}
    start = 0
    for member, size in zip(group.members, group.sizes, strict=True):
        results[member] = result.take(slice(start, start + size))
        start += size
    return results


def _concatenate(parts: list[Queries]) -> Queries:
    """Join queries, of which only some may have filters or limits."""
    if len(parts) == 1:
        return parts[0]
    values = np.concatenate([part.values for part in parts])
    codes = np.concatenate([part.codes for part in parts])
    joined = Queries(values, codes)
    given = [part.filter for part in parts if part.filter is not None]
    if given:
        n_fields = given[0].low.shape[1]
        filters = [part.filter or open_filter(len(part), n_fields) for part in parts]
        joined.filter = Filter(*map(np.concatenate, zip(*filters, strict=True)))
    if any(part.limits is not None for part in parts):
        joined.limits = np.concatenate([part.bounds() for part in parts])
    return joined
