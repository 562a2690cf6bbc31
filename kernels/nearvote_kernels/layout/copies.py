"""Identical rows. They tie, so no bound separates them, yet only the first k can be neighbours."""

import numpy as np

from ..parallel import blocks, run_all
from ..rows import NO_ROW, Array, Live, Queries, Rows
from ..space import CACHED_VALUES

NO_LIMIT = int(np.iinfo(np.int32).max)
_CROWD = 32
"""Fewer identical rows than this cost less to verify than to track."""


def count_copies(rows: Rows) -> Array:
    """For each row, a lower bound on how many earlier rows equal it in values and codes (int32)."""
    copies = np.zeros(len(rows), np.int32)
    hashes = _hash_rows(rows)
    ranked = np.sort(hashes)
    crowded = np.unique(ranked[_CROWD:][ranked[_CROWD:] == ranked[:-_CROWD]])
    if not len(crowded):
        return copies
    members = np.flatnonzero(np.isin(hashes, crowded))
    members = members[np.argsort(hashes[members], kind="stable")]
    repeats = np.zeros(len(members), np.bool_)

    def compare(block: slice) -> None:
        earlier, later = members[:-1][block], members[1:][block]
        same = (rows.values[earlier] == rows.values[later]).all(axis=1) & (earlier < later)
        repeats[1:][block] = same & (rows.codes[earlier] == rows.codes[later]).all(axis=1)

    run_all(compare, blocks(len(members) - 1, CACHED_VALUES // max(1, rows.values.shape[1])))
    steps = np.arange(len(members))
    copies[members] = np.minimum(
        steps - np.maximum.accumulate(np.where(repeats, 0, steps)), NO_LIMIT - 1
    )
    return copies


def _hash_rows(rows: Rows) -> Array:
    # Whole numbers leave a float's low bits zero, so hash 32-bit words in 64-bit arithmetic.
    parts = (rows.values.view(np.uint32), rows.codes.view(np.uint32))
    generator = np.random.default_rng(0)
    multipliers = [generator.integers(2**64, size=part.shape[1], dtype=np.uint64) for part in parts]
    hashes = np.zeros(len(rows), np.uint64)

    def fill(block: slice) -> None:
        for part, multiplier in zip(parts, multipliers, strict=True):
            hashes[block] += part[block].astype(np.uint64) @ multiplier

    run_all(fill, blocks(len(rows), 2 * CACHED_VALUES // sum(part.shape[1] for part in parts)))
    return hashes


def first_copies(copies: Array, tiles: Array) -> Array:
    """The lowest count of copies in each tile of row numbers (n_tiles, tile_rows)."""
    return np.asarray(np.where(tiles == NO_ROW, np.int32(NO_LIMIT), copies[tiles]).min(axis=1))


def copy_limit(queries: Queries, k: int, live: Live | None) -> int:
    """A row with this many earlier copies is not a neighbour, for k of them are ahead of it."""
    if queries.filter is not None:
        return NO_LIMIT
    return k if live is None else min(k + live.n_deleted, NO_LIMIT)
