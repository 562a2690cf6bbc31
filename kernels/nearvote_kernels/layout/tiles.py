"""The layout for wide tables: cells around a few centres, cut into tiles of int8 codes.

Within a cell the rows are sorted by their distance from its centre, so the rows of a tile have
nearly one length. In ‖q − x‖² = ‖q‖² + ‖x‖² − 2 q·x only the dot product then varies within a
tile, and a screen is one integer comparison. Outliers gather in the last tiles, where their coarse
scale harms no other row, and a tile whose length is too far from the query's is skipped whole.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..frame import CLIP, MARGIN, SMALLEST_SCALE, to_frame
from ..parallel import ceil_div
from ..rows import NO_ROW, Array
from .copies import first_copies
from .points import Points, fill_padding

TILE_ROWS = 128
LEVELS = 127
"""Codes run from -LEVELS to LEVELS."""
INNER, OUTER, SCALE, ERROR = range(4)
"""The columns of `TileLayout.tiles`.

They are the least and the greatest length of a decoded row, the size of one step of the codes, and
the farthest that a row can be from its decoded self.
"""

ERROR_FACTOR = 1 + 2.0**-7
"""Covers a float32 sum of up to 65,536 residuals."""
ERROR_PER_VALUE = 2.0**-14
"""In steps: covers rounding a coordinate to float32, and dividing it by the step."""


@dataclass(frozen=True)
class Cells:
    """The centres about which rows are coded, and the frame that they share."""

    centres: Array
    """(n_cells, n_columns) float64 points."""
    weights: Array
    """The columns' weights times `unit`."""
    unit: float

    @cached_property
    def _planes(self) -> "_Planes":
        origin = np.median(self.centres, axis=0)
        offsets = ((self.centres - origin) * self.weights).clip(-CLIP, CLIP)
        half_squares = (offsets * offsets).sum(axis=1) / 2
        return _Planes(origin, np.ascontiguousarray(offsets.T), half_squares)

    def nearest(self, points: Array) -> Array:
        """Return, roughly, the nearest cell (n_points,) to each point (n_points, n_columns)."""
        planes = self._planes
        offsets = ((points - planes.origin) * self.weights).clip(-CLIP, CLIP)
        nearest: Array = (offsets @ planes.normals - planes.half_squares).argmax(axis=1)
        return nearest


@dataclass(frozen=True)
class _Planes:
    """The centre c that is nearest to x has the highest x·c − ‖c‖² / 2."""

    origin: Array
    """(n_columns,) the point from which x and c are measured."""
    normals: Array
    """(n_columns, n_cells) each c."""
    half_squares: Array
    """(n_cells,) each ‖c‖² / 2."""


@dataclass(frozen=True)
class TileLayout:
    """The order of the rows, and what is known of each tile. A backend stores the codes."""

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
    """Order the rows by their nearest centre, and then by their distance from it.

    `copies` is from `count_copies`, and the centres and the unit are from `Survey.cells`.
    """
    cells = Cells(centres, points.columns.weights * unit, unit)
    n_cells = len(centres)
    row_cells, lengths = _assign_cells(points, cells)
    # The bits of floats that are not negative sort as the floats do.
    sorted_rows = np.argsort((row_cells << 32) | lengths.view(np.int32))
    cell_sizes = np.bincount(row_cells, minlength=n_cells)
    cell_rows = np.split(sorted_rows, np.cumsum(cell_sizes)[:-1])

    tile_counts = [ceil_div(len(rows), TILE_ROWS) for rows in cell_rows]
    cell_starts = np.cumsum([0, *tile_counts])
    n_tiles = cell_starts[-1]
    order = np.full(n_tiles * TILE_ROWS, NO_ROW)
    for cell, rows in enumerate(cell_rows):
        start = cell_starts[cell] * TILE_ROWS
        order[start : start + len(rows)] = rows
    return TileLayout(
        cells=cells,
        order=order,
        cell_starts=cell_starts,
        tile_cells=np.repeat(np.arange(n_cells, dtype=np.int32), tile_counts),
        first_copy=first_copies(copies, order.reshape(-1, TILE_ROWS)),
        tiles=np.empty((n_tiles, 4), np.float32),
    )


def _assign_cells(points: Points, cells: Cells) -> tuple[Array, Array]:
    """Return each row's cell (n_rows,), and its float32 distance (n_rows,) from the centre."""
    row_cells = np.zeros(len(points), np.int64)
    lengths = np.empty(len(points), np.float32)

    def assign(block: slice) -> None:
        members = points.take(block)
        centres = cells.centres
        if len(centres) > 1:
            row_cells[block] = cells.nearest(members)
            centres = centres[row_cells[block]]
        lengths[block] = _lengths(points, to_frame(members, centres, cells.weights))

    points.each_block(assign, len(points))
    return row_cells, lengths


def quantise(
    points: Points, layout: TileLayout, store: Callable[[slice, Array, Array], None]
) -> None:
    """Fill `layout.tiles`, and hand each block of tiles to `store(block, codes, lengths)`.

    The codes are int8 (n_tiles, TILE_ROWS, n_columns), and the lengths of the decoded rows are
    float32 (n_tiles, TILE_ROWS). Padding repeats a row of its tile.

    In a tile with the scale s, a row z in the frame has the codes c = round(z / s). It is at most
    s * (‖z / s − c‖ * ERROR_FACTOR + ERROR_PER_VALUE * ‖(1, ..., 1)‖) from s * c.
    """
    n_columns = len(points.columns)
    tile_rows = layout.order.reshape(-1, TILE_ROWS)
    allowance = ERROR_PER_VALUE * n_columns ** (0.5 if points.space.metric.is_squared else 1)

    def quantise_block(block: slice) -> None:
        rows = fill_padding(tile_rows[block])
        centres = layout.cells.centres[layout.tile_cells[block]][:, None]
        framed = to_frame(points.take(rows), centres, layout.cells.weights)
        extents = abs(framed).reshape(len(rows), -1).max(axis=1)
        scales = (extents * np.float32((1 + MARGIN) / LEVELS)).clip(SMALLEST_SCALE, None)

        steps = np.divide(framed, scales[:, None, None], out=framed)
        codes = np.rint(steps)
        residuals = np.subtract(steps, codes, out=steps)
        errors = (_lengths(points, residuals).max(axis=1) * ERROR_FACTOR + allowance) * scales
        # A float32 sum of squared codes is exact only up to 1,040 columns.
        summable_codes = codes if n_columns <= 1024 else codes.astype(np.float64)
        lengths = _lengths(points, summable_codes) * scales[:, None]

        store(block, codes.astype(np.int8), lengths.astype(np.float32))
        tiles = layout.tiles[block]
        tiles[:, INNER] = lengths.min(axis=1)
        tiles[:, OUTER] = lengths.max(axis=1)
        tiles[:, SCALE] = scales
        # A clipped row may be anywhere beyond its code.
        tiles[:, ERROR] = np.where(extents < CLIP, errors, np.inf)

    points.each_block(quantise_block, len(tile_rows), TILE_ROWS)


def _lengths(points: Points, vectors: Array) -> Array:
    """Return lengths along the last axis: Euclidean under a squared metric, or else Manhattan."""
    if points.space.metric.is_squared:
        return np.asarray(np.sqrt(np.einsum("...i->...", vectors * vectors)))
    return np.asarray(np.einsum("...i->...", abs(vectors)))
