"""Exact answers from an inexact ranking: ask for more than k, verify, and prove that none was missed."""

from collections.abc import Callable

import numpy as np

from .frame import MARGIN
from .index import Index, merge
from .parallel import blocks
from .rows import Array, Live, Neighbors, Queries
from .space import KEY_SLACK

Proposer = Callable[[Queries, int], tuple[Array, Callable[[Array], Array]]]
"""(queries, width) -> (candidate rows, a test of whether every other row's key is above given keys)."""

_PAIRS_AT_ONCE = 1 << 21
_WIDENING = 8


def certified_search(
    index: Index, queries: Queries, k: int, live: Live | None, propose: Proposer, widest: int
) -> Neighbors:
    """Widen each query's candidates until they are proven complete. Past `widest`, scan."""
    answer = Neighbors.none(len(queries), k)
    unproven = np.arange(len(queries))
    width = k + max(6, k // 8)
    while len(unproven) and width <= widest:
        failed = []
        for block in blocks(len(unproven), _PAIRS_AT_ONCE // width):
            which = unproven[block]
            batch = queries[which]
            candidates, others_exceed = propose(batch, width)
            found = index.verify(batch, candidates, k, live)
            answer.put(which, found)
            failed.append(which[~others_exceed(np.minimum(found.keys[:, -1], batch.bounds()))])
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
    """A kernel's search. Its powers differ from NumPy's in the last bits, so with those NumPy ranks the finalists."""
    if index.space.metric.portable:
        return search(queries, k)

    def propose(batch: Queries, width: int) -> tuple[Array, Callable[[Array], Array]]:
        found = search(
            Queries(batch.values, batch.codes, batch.filter, _inflate(batch.bounds())), width
        )
        last = found.keys[:, -1]
        return found.rows, lambda keys: np.isinf(last) | (last > _inflate(keys))

    return certified_search(index, queries, k, live, propose, widest=8 * (len(index.rows) + k + 8))


def _inflate(keys: Array) -> Array:
    """More than a kernel's key can be, where NumPy's is `keys`."""
    return keys * (1 + MARGIN) + KEY_SLACK


def scan(index: Index, queries: Queries, k: int, live: Live | None) -> Neighbors:
    """The definition of the answer: every key, in float64, a block at a time."""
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
