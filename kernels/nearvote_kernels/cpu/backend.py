"""Chooses the kind of CPU index that suits some rows."""

from ..index import Backend, Index
from ..layout.columns import Columns
from ..layout.points import Points
from ..layout.survey import Survey, may_be_narrow
from ..parallel import N_THREADS
from ..rows import Rows
from ..space import Space
from .arguments import METRIC_KINDS, ORDERED_SUM
from .index import TileIndex, TreeIndex
from .microkernels import INSTRUCTIONS
from .tree_keys import FAN_OUT, LEAF_ROWS


class CpuBackend(Backend):
    name = "cpu"
    description = f"{INSTRUCTIONS.name} on {N_THREADS} threads"

    def host_bytes(self, n_rows: int, space: Space, like: Rows) -> int:
        row_bytes: float = len(Columns.for_screens(space, like.codes))  # As int8 codes.
        if may_be_narrow(space) or _always_gets_tree(space):
            value_bytes = 8 if space.metric.unit_vectors else like.values.itemsize
            # A leaf's box has two doubles a column, and the levels above form a geometric series.
            box_bytes = 16 / LEAF_ROWS * FAN_OUT / (FAN_OUT - 1)
            row_bytes = max(row_bytes, (value_bytes + box_bytes) * space.n_features)
        row_bytes += 12  # The row's number in the layout's order, and the length of its codes.
        if space.metric.unit_vectors:
            row_bytes += 8  # The row's own length.
        return int(n_rows * row_bytes)

    def _build(self, rows: Rows, space: Space) -> Index:
        if space.metric.name not in METRIC_KINDS:
            from ..faiss_backend import FaissIndex

            return FaissIndex(rows, space)
        lengths = space.lengths(rows.values)
        if _always_gets_tree(space):
            points = Points(Columns.remainders(space), rows.values, rows.codes, lengths)
            return TreeIndex(rows, points)
        points = Points(Columns.for_screens(space, rows.codes), rows.values, rows.codes, lengths)
        survey = Survey(points)
        tree_points = survey.for_tree()
        if tree_points is None:
            return TileIndex(rows, points, survey)
        return TreeIndex(rows, tree_points)


def _always_gets_tree(space: Space) -> bool:
    """Say whether the metric is one that only the tree's kernel computes."""
    return METRIC_KINDS.get(space.metric.name) not in (ORDERED_SUM, None)
