"""The CPU fallback: Faiss proposes candidates in float32, and each answer is certified."""

from functools import partial

import faiss
import numpy as np

from .certify import Proposal, certified_search, scan
from .frame import MARGIN, SMALLEST_SCALE, reach_of, sample_rows, to_frame, unit_for
from .index import Backend, Index
from .layout.columns import Columns
from .layout.points import Points
from .parallel import N_THREADS
from .prefilter import Prefilter
from .rows import Array, Live, Neighbors, Queries, Rows
from .space import Space


class FaissBackend(Backend):
    name = "faiss"
    description = f"Faiss {faiss.__version__} on {N_THREADS} threads"

    def _build(self, rows: Rows, space: Space) -> Index:
        return FaissIndex(rows, space)

    def host_bytes(self, n_rows: int, space: Space, like: Rows) -> int:
        row_bytes = 0
        if space.metric.faiss_metric:
            row_bytes += 4 * len(Columns.for_screens(space, like.codes))
        if space.metric.unit_vectors:
            row_bytes += 8  # The row's length.
        return n_rows * row_bytes


class FaissIndex(Index):
    """The rows in float32 screen coordinates. A metric that Faiss lacks is scanned in float64."""

    backend_name = "faiss"

    def __init__(self, rows: Rows, space: Space) -> None:
        super().__init__(rows, space, space.lengths(rows.values))
        self._prefilter = Prefilter()
        self._screen: Array | None = None
        if space.metric.faiss_metric is None:
            return
        self._columns = Columns.for_screens(space, rows.codes)
        points = Points(self._columns, rows.values, rows.codes, self.lengths)
        sample = points.take(sample_rows(len(rows), 256)).astype(np.float64)
        self._centre = np.median(sample, axis=0)
        self._unit = unit_for((sample - self._centre) * self._columns.weights)
        screen = np.empty((len(rows), len(self._columns)), np.float32)

        def fill(block: slice) -> None:
            screen[block] = self._to_frame(points.take(block))

        points.each_block(fill, len(rows))
        self._screen = screen

    def _to_frame(self, points: Array) -> Array:
        return to_frame(points, self._centre, self._columns.weights * self._unit)

    def _search(self, queries: Queries, k: int, live: Live | None) -> Neighbors:
        return self._prefilter.search(self, queries, k, live, partial(self._search_all, live))

    def _search_all(self, live: Live | None, queries: Queries, k: int) -> Neighbors:
        if self._screen is None:
            return scan(self, queries, k, live)
        return certified_search(self, queries, k, live, self._propose, widest=len(self.rows) // 2)

    def _propose(self, queries: Queries, width: int) -> Proposal:
        """Ask Faiss for the `width` rows that it finds nearest to each query."""
        metric = self.space.metric
        points = self.space.points(queries.values)
        framed = self._to_frame(self._columns.of(points, queries.codes))
        faiss_metric = getattr(faiss, str(metric.faiss_metric))
        faiss.omp_set_num_threads(N_THREADS)  # OpenMP keeps this setting for each calling thread.
        scores, rows = faiss.knn(framed, self._screen, width, faiss_metric, metric.degree)
        # A score that has overflowed proves no more than the largest float would.
        last_scores = np.minimum(scores[:, -1], np.finfo(np.float32).max)
        return Proposal(rows, lambda keys: last_scores > self._highest_score(framed, keys))

    def _highest_score(self, framed: Array, keys: Array) -> Array:
        """Return the most (n_queries,) that Faiss can report for a row with at most these keys.

        With R the reach, widened by the rounding of the query q, and e the relative error of a
        float32 sum, that is R ** degree * (1 + e). If Faiss expands the square, its error is
        relative to (‖q‖ + ‖x‖)² instead. A row x within reach is no longer than ‖q‖ + R, so far
        outliers do not widen the margin.
        """
        metric = self.space.metric
        norm = 2 if metric.is_squared else 1
        length = np.linalg.norm(framed.astype(np.float64), norm, axis=1)
        error = metric.screen_error(len(self._columns))
        with np.errstate(over="ignore"):
            reach = reach_of(keys, self.space, self._unit) + MARGIN * (length + SMALLEST_SCALE)
            score = reach**metric.degree * (1 + error) + 2.0**-100
            if metric.is_squared:
                score += error * (2 * length + reach) ** 2
        return np.asarray(score)
