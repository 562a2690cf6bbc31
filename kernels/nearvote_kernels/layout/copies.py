"""Identical rows. They tie, so no bound separates them, yet only the first k can be neighbours."""

import numpy as np

from ..parallel import blocks, run_all
from ..rows import NO_ROW, Array, Live, Queries, Rows
from ..space import CACHED_VALUES

NO_LIMIT = int(np.iinfo(np.int32).max)
_MIN_COPIES = 32
"""Fewer identical rows than this cost less to verify than to track."""


def count_copies(rows: Rows) -> Array:
    """Return a lower bound (n_rows,) int32 on how many earlier rows equal each row."""
    copies = np.zeros(len(rows), np.int32)
    suspects = _rows_with_common_hashes(rows)
    if not len(suspects):
        return copies
    equals_previous = np.zeros(len(suspects), np.bool_)

    def compare(block: slice) -> None:
        earlier = suspects[:-1][block]
        later = suspects[1:][block]
        same_values = (rows.values[earlier] == rows.values[later]).all(axis=1)
        same_codes = (rows.codes[earlier] == rows.codes[later]).all(axis=1)
        equals_previous[1:][block] = same_values & same_codes & (earlier < later)

    run_all(compare, blocks(len(suspects) - 1, CACHED_VALUES // max(1, rows.values.shape[1])))
    # A row's count is its distance from the start of its run of equal rows.
    positions = np.arange(len(suspects))
    run_starts = np.maximum.accumulate(np.where(equals_previous, 0, positions))
    copies[suspects] = np.minimum(positions - run_starts, NO_LIMIT - 1)
    return copies


def _rows_with_common_hashes(rows: Rows) -> Array:
    """Return the rows that share their hash with many others, ordered by (hash, row)."""
    hashes = _hash_rows(rows)
    rising = np.sort(hashes)
    is_common = rising[_MIN_COPIES:] == rising[:-_MIN_COPIES]
    common_hashes = np.unique(rising[_MIN_COPIES:][is_common])
    if not len(common_hashes):
        return np.empty(0, np.int64)
    suspects = np.flatnonzero(np.isin(hashes, common_hashes))
    return suspects[np.argsort(hashes[suspects], kind="stable")]


def _hash_rows(rows: Rows) -> Array:
    """Return a uint64 hash (n_rows,) of each row's values and codes."""
    # Whole numbers leave a float's low bits zero, so hash 32-bit words in 64-bit arithmetic.
    parts = (rows.values.view(np.uint32), rows.codes.view(np.uint32))
    generator = np.random.default_rng(0)
    multipliers = [generator.integers(2**64, size=part.shape[1], dtype=np.uint64) for part in parts]
    hashes = np.zeros(len(rows), np.uint64)

    def fill(block: slice) -> None:
        for part, multiplier in zip(parts, multipliers, strict=True):
            hashes[block] += part[block].astype(np.uint64) @ multiplier

    n_words = sum(part.shape[1] for part in parts)
    run_all(fill, blocks(len(rows), 2 * CACHED_VALUES // n_words))
    return hashes


def first_copies(copies: Array, tiles: Array) -> Array:
    """Return the lowest count of copies (n_tiles,) among the rows of each tile.

    `tiles` (n_tiles, tile_rows) holds row numbers. A tile with no rows gets `NO_LIMIT`.
    """
    counts = np.where(tiles == NO_ROW, np.int32(NO_LIMIT), copies[tiles])
    return np.asarray(counts.min(axis=1))


def copy_limit(queries: Queries, k: int, live: Live | None) -> int:
    """Return the count of earlier copies that rules a row out, since k of them must be live."""
    if queries.filter is not None:
        return NO_LIMIT  # The earlier copies may all fail the filter.
    if live is None:
        return k
    return min(k + live.n_deleted, NO_LIMIT)
