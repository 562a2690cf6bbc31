"""The layout for wide tables: cells around a few centres, cut into shells of int8 codes.

Within a cell the rows are sorted by their distance from its centre, so the rows of a tile have
nearly one length. In |q - x|^2 = |q|^2 + |x|^2 - 2 q.x only the dot product then varies within a
tile, and a screen is one integer comparison. Outliers gather in the last tiles, where their coarse
scale harms no other row, and a tile whose length is too far from the query's is skipped whole.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..frame import CLIP, MARGIN, SMALLEST_SCALE, to_frame
from ..rows import NO_ROW, Array
from .copies import first_copies
from .points import Points

TILE_ROWS = 128
LEVELS = 127
INNER, OUTER, SCALE, ERROR = range(4)
"""The columns of `TileLayout.tiles`: the least and greatest coded length, the step, the rounding error."""

ERROR_FACTOR = 1 + 2.0**-7
"""Covers a float32 sum of up to 65,536 residuals."""
ERROR_PER_VALUE = 2.0**-14
"""In steps: covers rounding a coordinate to float32, and dividing it by the step."""


@dataclass(frozen=True)
class Cells:
    centres: Array
    """(n_cells, n_values) float64 points."""
    weights: Array
    """The columns' weights times `unit`."""
    unit: float

    @cached_property
    def _planes(self) -> tuple[Array, Array, Array]:
        middle = np.median(self.centres, axis=0)
        offsets = ((self.centres - middle) * self.weights).clip(-CLIP, CLIP)
        return middle, np.ascontiguousarray(offsets.T), (offsets * offsets).sum(axis=1) / 2

    def nearest(self, points: Array) -> Array:
        """Roughly, the nearest centre to each point."""
        middle, normals, thresholds = self._planes
        offsets = ((points - middle) * self.weights).clip(-CLIP, CLIP)
        nearest: Array = (offsets @ normals - thresholds).argmax(axis=1)
        return nearest


@dataclass(frozen=True)
class TileLayout:
    cells: Cells
    order: Array
    """(n_tiles * TILE_ROWS,) the row at each position."""
    cell_starts: Array
    """(n_cells + 1,) the first tile of each cell."""
    tile_cells: Array
    """(n_tiles,) int32."""
    first_copy: Array
    """(n_tiles,) int32, the lowest count of copies in each tile."""
    tiles: Array
    """(n_tiles, 4) float32, which `quantise` fills."""


def arrange(points: Points, copies: Array, centres: Array, unit: float) -> TileLayout:
    """Order the rows by cell, and within it by length."""
    n_cells = len(centres)
    cells = Cells(centres, points.columns.weights * unit, unit)
    homes, lengths = np.zeros(len(points), np.int64), np.empty(len(points), np.float32)

    def measure(block: slice) -> None:
        members = points.take(block)
        centre = centres
        if n_cells > 1:
            homes[block] = cells.nearest(members)
            centre = centres[homes[block]]
        lengths[block] = _lengths(points, to_frame(members, centre, cells.weights))

    points.each_block(measure, len(points))
    # The bits of floats that are not negative sort as the floats do.
    ranked = np.argsort((homes << 32) | lengths.view(np.int32))
    sizes = np.bincount(homes, minlength=n_cells)
    n_tiles = -(-sizes // TILE_ROWS)
    cell_starts = np.concatenate([[0], np.cumsum(n_tiles)])
    order = np.full(cell_starts[-1] * TILE_ROWS, NO_ROW)
    for first_tile, rows in zip(
        cell_starts[:-1], np.split(ranked, np.cumsum(sizes)[:-1]), strict=True
    ):
        order[first_tile * TILE_ROWS :][: len(rows)] = rows
    return TileLayout(
        cells,
        order,
        cell_starts,
        np.repeat(np.arange(n_cells, dtype=np.int32), n_tiles),
        first_copies(copies, order.reshape(-1, TILE_ROWS)),
        np.empty((cell_starts[-1], 4), np.float32),
    )


def quantise(
    points: Points, layout: TileLayout, store: Callable[[slice, Array, Array], None]
) -> None:
    """Fill `layout.tiles`, and hand each block of tiles to `store(block, codes, lengths)`.

    The codes are int8 (n_tiles, TILE_ROWS, n_values). Padding repeats a row of its tile.
    """
    n_values = len(points.columns)
    members = layout.order.reshape(-1, TILE_ROWS)
    allowance = ERROR_PER_VALUE * n_values ** (0.5 if points.space.metric.is_squared else 1)

    def code(block: slice) -> None:
        rows = np.where(members[block] == NO_ROW, members[block, :1], members[block])
        centre = layout.cells.centres[layout.tile_cells[block]][:, None]
        steps = to_frame(points.take(rows), centre, layout.cells.weights)
        extents = abs(steps).reshape(len(rows), -1).max(axis=1)
        scales = (extents * np.float32((1 + MARGIN) / LEVELS)).clip(SMALLEST_SCALE, None)
        steps /= scales[:, None, None]
        codes = np.rint(steps)
        steps -= codes
        errors = (_lengths(points, steps).max(axis=1) * ERROR_FACTOR + allowance) * scales
        # Float64, since a float32 sum of squared codes is exact only up to 1,040 columns.
        lengths = (
            _lengths(points, codes if n_values <= 1024 else codes.astype(np.float64))
            * scales[:, None]
        )
        store(block, codes.astype(np.int8), lengths.astype(np.float32))
        tiles = layout.tiles[block]
        tiles[:, INNER] = lengths.min(axis=1)
        tiles[:, OUTER] = lengths.max(axis=1)
        tiles[:, SCALE] = scales
        # A clipped row may be anywhere beyond its code.
        tiles[:, ERROR] = np.where(extents < CLIP, errors, np.inf)

    points.each_block(code, len(members), TILE_ROWS)


def _lengths(points: Points, vectors: Array) -> Array:
    """Lengths along the last axis: Euclidean under a squared metric, and otherwise Manhattan."""
    if points.space.metric.is_squared:
        return np.sqrt(np.einsum("...i->...", vectors * vectors))  # type: ignore[no-any-return]
    return np.einsum("...i->...", abs(vectors))  # type: ignore[no-any-return]
