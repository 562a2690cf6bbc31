"""Exact answers from an inexact ranking.

Ask it for more than k candidates, verify them, and prove that no neighbour was missed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .frame import MARGIN
from .index import Index, merge
from .parallel import blocks
from .rows import Array, Live, Neighbors, Queries
from .space import KEY_SLACK

_PAIRS_AT_ONCE = 1 << 21
_WIDENING = 8


@dataclass(frozen=True)
class Proposal:
    """The candidates of an inexact ranking, and what it can prove about all other rows."""

    candidates: Array
    """(n_queries, width) row numbers."""
    others_exceed: Callable[[Array], Array]
    """Takes a key for each query, and says whether every row left out has a higher one."""


type Proposer = Callable[[Queries, int], Proposal]
"""Takes queries, and how many candidates to propose for each."""


def certified_search(
    index: Index, queries: Queries, k: int, live: Live | None, propose: Proposer, widest: int
) -> Neighbors:
    """Ask for ever more candidates until each query's answer is proven complete.

    A query that would need more than `widest` candidates is answered by a scan.
    """
    answer = Neighbors.none(len(queries), k)
    unproven = np.arange(len(queries))
    width = k + max(6, k // 8)
    while len(unproven) and width <= widest:
        failed = []
        for block in blocks(len(unproven), _PAIRS_AT_ONCE // width):
            which = unproven[block]
            batch = queries[which]
            proposal = propose(batch, width)
            found = index.verify(batch, proposal.candidates, k, live)
            answer.put(which, found)
            bounds = np.minimum(found.keys[:, -1], batch.bounds())
            is_proven = proposal.others_exceed(bounds)
            failed.append(which[~is_proven])
        unproven = np.concatenate(failed)
        width *= _WIDENING
    if len(unproven):
        answer.put(unproven, scan(index, queries[unproven], k, live))
    return answer


def ranked_as_on_host(
    index: Index,
    queries: Queries,
    k: int,
    live: Live | None,
    search: Callable[[Queries, int], Neighbors],
) -> Neighbors:
    """Run a kernel's `search`, and return the answer that NumPy would give.

    For most metrics the two are the same. But a kernel's powers differ from NumPy's in the last
    bits, so under Minkowski the kernel only proposes candidates, and NumPy ranks them.
    """
    if index.space.metric.portable:
        return search(queries, k)

    def propose(batch: Queries, width: int) -> Proposal:
        loosened = Queries(batch.values, batch.codes, batch.filter, _inflate(batch.bounds()))
        found = search(loosened, width)
        last_keys = found.keys[:, -1]
        none_left = np.isinf(last_keys)
        return Proposal(found.rows, lambda keys: none_left | (last_keys > _inflate(keys)))

    return certified_search(index, queries, k, live, propose, widest=8 * (len(index.rows) + k + 8))


def _inflate(keys: Array) -> Array:
    """Return more than a kernel's keys can be, where NumPy's are `keys`."""
    return keys * (1 + MARGIN) + KEY_SLACK


def scan(index: Index, queries: Queries, k: int, live: Live | None) -> Neighbors:
    """Search by computing every key in float64, a block at a time. This defines the answer."""
    answer = Neighbors.none(len(queries), k)
    width = min(len(index.rows), max(4 * k, 1 << 16))
    for which in blocks(len(queries), _PAIRS_AT_ONCE // max(width, k)):
        batch = queries[which]
        best = Neighbors.none(len(batch), 0)
        for block in blocks(len(index.rows), width):
            rows = np.arange(block.start, block.stop)
            candidates = np.broadcast_to(rows, (len(batch), len(rows)))
            best = merge([best, index.verify(batch, candidates, k, live)], k)
        answer.put(which, best)
    return answer
