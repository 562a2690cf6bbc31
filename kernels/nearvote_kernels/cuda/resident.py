"""What a model keeps on the card, and how it gets there."""

import copy
import weakref
from typing import Any

import cupy
import numpy as np

from ..errors import OutOfMemoryError
from ..frame import MARGIN
from ..layout.columns import Columns
from ..layout.copies import count_copies
from ..layout.points import Points
from ..layout.survey import Survey, may_be_wide
from ..layout.tiles import LEVELS, TILE_ROWS, TileLayout, arrange, quantise
from ..layout.tree import build_tree
from ..rows import Array, Rows
from ..space import Space
from .device import Device, map_from_host, upload
from .launcher import Struct
from .plan import FAN_OUT, ceil_div

BYTES_PER_ROW = 32
"""Order 8, length 8, copies 4, boxes up to 5, and room for live masks and tile bounds."""
_STEP_COLUMNS = 32
_MOST_PADDING = 128 * TILE_ROWS


def device_bytes(rows: Rows, space: Space) -> tuple[int, int]:
    """(Bytes that must be on the card, bytes of the rows as given, which may stay on the host.)"""
    n_columns = len(Columns.for_screens(space, rows.codes))
    code_bytes = (
        ceil_div(n_columns, _STEP_COLUMNS)
        * _STEP_COLUMNS
        * (space.metric.is_squared and may_be_wide(space))
    )
    box_bytes = (
        (space.n_values + space.n_codes) // 7 * space.metric.skips_missing
    )  # Its tree may be of any width.
    n_positions = len(rows) + min(_MOST_PADDING, len(rows) // 8) + TILE_ROWS
    needed = (
        n_positions * (code_bytes + box_bytes + BYTES_PER_ROW)
        + rows.codes.nbytes
        + rows.tags.nbytes
    )
    return needed + 8 * n_columns * (7 + min(128, 1 + len(rows) // 1024)), rows.values.nbytes


class Resident:
    """The structs that kernels read. Either `tree` or `shells` is set."""

    def __init__(self, device: Device, rows: Rows, space: Space) -> None:
        self.rows, self.space = rows, space
        self.kernels = device.kernels(space.metric, rows.values.dtype == np.float64)
        self.tree: Struct | None = None
        self.shells: Struct | None = None
        self.layout: TileLayout | None = None
        values = self._place_values(device)
        fields: dict[str, Any] = {
            "values": values,
            "lengths": cupy.empty(len(rows) if space.metric.unit_vectors else 0, np.float64),
            "codes": upload(rows.codes),
            "tags": upload(rows.tags),
            **{
                name: upload(getattr(space, name))
                for name in ("weights", "origin", "factors", "costs", "shares")
            },
            "divisor": space.divisor,
            "degree": space.metric.degree,
            "n_values": space.n_values,
            "n_codes": space.n_codes,
            "n_tags": rows.tags.shape[1],
            "is_double": rows.values.dtype == np.float64,
            "is_cosine": space.metric.unit_vectors,
        }
        lengths = fields["lengths"]
        if space.metric.unit_vectors:
            unordered = Struct(
                "Table", **fields, copies=None, order=None, unit=1.0, extras=None, n_columns=0
            )
            self.kernels["measure_rows"]((ceil_div(len(rows), 16),), unordered, lengths, len(rows))
        self.lengths: Array = cupy.asnumpy(lengths)

        columns = Columns.for_screens(space, rows.codes)
        points = Points(columns, rows.values, rows.codes, self.lengths)
        copies, survey = count_copies(rows), Survey(points)
        narrow = survey.for_tree()
        order, unit = (
            self._code(points, copies, survey) if narrow is None else self._plant(narrow, copies)
        )
        self.n_positions, self.columns = len(order), (narrow or points).columns
        fields |= {"extras": upload(self.columns.extras), "n_columns": len(self.columns)}
        self.table = Struct(
            "Table", **fields, copies=upload(copies), order=upload(order), unit=unit
        )

    def _place_values(self, device: Device) -> Any:
        needed, optional = device_bytes(self.rows, self.space)
        self.values_on_host = not device.reserve(needed + optional)
        if not self.values_on_host:
            self.release = weakref.finalize(self, device.release, needed + optional)
            return upload(self.rows.values)
        if not device.reserve(needed):
            raise OutOfMemoryError(
                f"{len(self.rows):,} rows need {needed / 2**20:,.1f} MiB on {device.name}, even with their"
                f" {optional / 2**20:,.1f} MiB of values left on the host; {device.free_bytes / 2**20:,.1f} MiB"
                " is free"
            )
        self.release = weakref.finalize(self, device.release, needed)
        self.rows = copy.copy(self.rows)
        self.rows.values, mapped = map_from_host(self.rows.values)
        return mapped

    def _plant(self, points: Points, copies: Array) -> tuple[Array, float]:
        tree = build_tree(points, copies, TILE_ROWS, FAN_OUT)
        self.tree = Struct(
            "Tree",
            boxes=upload(tree.boxes),
            first_copy=upload(tree.first_copy),
            level_starts=upload(tree.level_starts),
            n_leaves=len(tree.order) // TILE_ROWS,
            n_levels=len(tree.level_starts),
        )
        return tree.order, 1.0

    def _code(self, points: Points, copies: Array, survey: Survey) -> tuple[Array, float]:
        metric, n_values = self.space.metric, len(points.columns)
        self.layout = layout = arrange(points, copies, *survey.cells())
        n_steps = ceil_div(n_values, _STEP_COLUMNS) if metric.is_squared else 0
        fragments = np.empty((len(layout.tiles), n_steps, 8, 8, 4, 2, 8), np.int8)

        def store(block: slice, codes: Array, _lengths: Array) -> None:
            if n_steps:
                padded = np.zeros((len(codes), TILE_ROWS, n_steps * _STEP_COLUMNS), np.int8)
                padded[:, :, :n_values] = codes
                # (tile, group, half, g, step, t, byte) -> (tile, step, group, g, t, half, byte)
                fragments[block] = padded.reshape(-1, 8, 2, 8, n_steps, 4, 8).transpose(
                    0, 4, 1, 3, 5, 2, 6
                )

        quantise(points, layout, store)
        self.shells = Struct(
            "Shells",
            codes=upload(fragments),
            tiles=upload(layout.tiles),
            tile_cells=upload(layout.tile_cells),
            first_copy=upload(layout.first_copy),
            centres=upload(layout.cells.centres),
            weights=upload(layout.cells.weights),
            screen_error=metric.screen_error(n_values),
            rounding=MARGIN / 4 * LEVELS * n_values ** (1 / metric.degree),
            n_steps=n_steps,
        )
        return layout.order, layout.cells.unit if metric.is_norm else 1.0
