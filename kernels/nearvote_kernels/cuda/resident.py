"""What a model keeps on the card, and how it gets there. Its layout is built on the host."""

import copy
import itertools
import weakref

import numpy as np

from ..errors import OutOfMemoryError
from ..frame import MARGIN
from ..layout.columns import Columns
from ..layout.copies import count_copies
from ..layout.points import Points
from ..layout.survey import Survey, may_be_wide
from ..layout.tiles import LEVELS, TILE_ROWS, TileLayout, arrange, quantise
from ..layout.tree import Tree, build_tree, tag_boxes
from ..parallel import ceil_div
from ..rows import Array, Rows
from ..space import Space
from .device import Device
from .launcher import Struct, zeroed
from .memory import Buffer, Spec, allocate, copy_to, mapped, pinned_bytes, upload
from .plan import CHUNK_COLUMNS, FAN_OUT

MAX_ROWS = 2_000_000_000
"""Kernels number rows and positions in 32 bits."""
BYTES_PER_ROW = 28
"""Order 4, length 8, copies 4, boxes up to 5, and room for live masks and tile bounds."""
_BYTES_PER_TAG = 13
"""The tag 8, its column's sorted order 4, and its boxes."""
_MOST_PADDING = 128 * TILE_ROWS
_SPACE_ARRAYS = ("weights", "origin", "factors", "costs", "shares")
_serials = itertools.count()


def device_bytes(rows: Rows, space: Space) -> int:
    """Return the bytes that must be on the card. The values as given may stay on the host."""
    n_columns = len(Columns.for_screens(space, rows.codes))
    position_bytes = BYTES_PER_ROW
    if space.metric.is_squared and may_be_wide(space):
        position_bytes += ceil_div(n_columns, CHUNK_COLUMNS) * CHUNK_COLUMNS
    if space.metric.skips_missing:  # Its tree may be of any width.
        position_bytes += space.n_features // 7
    n_positions = len(rows) + min(_MOST_PADDING, len(rows) // 8) + TILE_ROWS
    most_cells = min(128, 1 + len(rows) // 1024)
    row_bytes = rows.codes.nbytes + rows.tags.size * _BYTES_PER_TAG
    return n_positions * position_bytes + row_bytes + 8 * n_columns * (7 + most_cells)


class Resident:
    """The structs that kernels read. A wide table has no `tree`, and a narrow one empty `tiles`."""

    def __init__(self, device: Device, rows: Rows, space: Space) -> None:
        if len(rows) > MAX_ROWS:
            raise ValueError(f"{len(rows):,} rows; the limit on one GPU is {MAX_ROWS:,}")
        self.serial = next(_serials)
        self.device = device
        self.rows = rows
        self.space = space
        self.kernels = device.kernels(space.metric, rows.values.dtype == np.float64)
        values = self._place_values()
        self.lengths = space.lengths(rows.values)

        columns = Columns.for_screens(space, rows.codes)
        points = Points(columns, rows.values, rows.codes, self.lengths)
        copies = count_copies(rows)
        survey = Survey(points)
        narrow = survey.for_tree()
        self.tree: Struct | None = None
        self.tiles = zeroed("Tiles")
        unit = 1.0
        if narrow is None:
            layout = arrange(points, copies, *survey.cells())
            self.tiles = self._upload_tiles(points, layout)
            order = layout.order
            if space.metric.is_norm:
                unit = layout.cells.unit
        else:
            tree = build_tree(narrow, copies, TILE_ROWS, FAN_OUT)
            self.tree = self._upload_tree(tree)
            order = tree.order
            columns = narrow.columns

        self.n_positions = len(order)
        self.n_cells: int = self.tiles.values["n_cells"]
        self.n_chunks: int = self.tiles.values["n_chunks"]
        self.order = upload(order.astype(np.int32))
        self.table = Struct(
            "Table",
            **{name: upload(getattr(space, name)) for name in _SPACE_ARRAYS},
            values=values,
            lengths=upload(self.lengths),
            codes=upload(rows.codes),
            tags=upload(rows.tags),
            copies=upload(copies),
            order=self.order,
            extras=upload(columns.extras),
            divisor=space.divisor,
            degree=space.metric.degree,
            unit=unit,
            n_positions=self.n_positions,
            n_values=space.n_values,
            n_codes=space.n_codes,
            n_columns=len(columns),
            n_tags=rows.tags.shape[1],
            is_cosine=space.metric.unit_vectors,
        )

    def _place_values(self) -> Buffer:
        """Book the index's memory, and put the values on the card if there is room for them."""
        device = self.device
        values = self.rows.values
        needed = device_bytes(self.rows, self.space)
        if device.reserve(needed + values.nbytes):
            weakref.finalize(self, device.release, needed + values.nbytes)
            return upload(values)
        if not device.reserve(needed):
            raise OutOfMemoryError(
                f"{len(values):,} rows need {needed / 2**20:,.1f} MiB on {device.name}, even with"
                f" their {values.nbytes / 2**20:,.1f} MiB of values left on the host;"
                f" {device.free_bytes / 2**20:,.1f} MiB is free"
            )
        weakref.finalize(self, device.release, needed)
        self.rows = copy.copy(self.rows)
        self.rows.values = np.ndarray(values.shape, values.dtype, pinned_bytes(values.nbytes))
        self.rows.values[...] = values
        return mapped(self.rows.values)

    def _upload_tree(self, tree: Tree) -> Struct:
        leaves = tree.order.reshape(-1, TILE_ROWS)
        return Struct(
            "Tree",
            boxes=upload(tree.boxes),
            tag_boxes=upload(tag_boxes(self.rows.tags, leaves, FAN_OUT)),
            first_copy=upload(tree.first_copy),
            level_starts=upload(tree.level_starts),
            n_levels=len(tree.level_starts),
        )

    def _upload_tiles(self, points: Points, layout: TileLayout) -> Struct:
        metric = self.space.metric
        n_columns = len(points.columns)
        n_chunks = ceil_div(n_columns, CHUNK_COLUMNS) if metric.is_squared else 0
        tile_bytes = n_chunks * TILE_ROWS * CHUNK_COLUMNS
        all_codes = allocate(Spec((len(layout.tiles), tile_bytes), np.int8))

        def store(block: slice, codes: Array, _lengths: Array) -> None:
            if not n_chunks:
                return
            if n_columns % CHUNK_COLUMNS:
                codes = np.pad(codes, [(0, 0), (0, 0), (0, -n_columns % CHUNK_COLUMNS)])
            # (tile, row, chunk) -> (tile, chunk, row), with each chunk moved as one value.
            chunks = codes.view(f"V{CHUNK_COLUMNS}").transpose(0, 2, 1)
            address = all_codes.address + block.start * tile_bytes
            self.device.guarded(lambda: copy_to(address, chunks))

        quantise(points, layout, store)
        return Struct(
            "Tiles",
            codes=all_codes,
            shapes=upload(layout.tiles),
            tile_cells=upload(layout.tile_cells),
            first_copy=upload(layout.first_copy),
            cell_starts=upload(layout.cell_starts.astype(np.int32)),
            centres=upload(layout.cells.centres),
            weights=upload(layout.cells.weights),
            screen_error=metric.screen_error(n_columns),
            rounding=MARGIN / 4 * LEVELS * n_columns ** (1 / metric.degree),
            n_cells=len(layout.cells.centres),
            n_chunks=n_chunks,
        )
