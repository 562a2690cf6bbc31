"""The CPU fallback: Faiss proposes candidates in float32, and each answer is certified."""

from collections.abc import Callable
from functools import partial

import faiss
import numpy as np

from .certify import certified_search, scan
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
        screen_bytes = (
            4 * len(Columns.for_screens(space, like.codes)) if space.metric.faiss_metric else 0
        )
        return n_rows * (screen_bytes + 8 * space.metric.unit_vectors)


class FaissIndex(Index):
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
        self._screen = screen = np.empty((len(rows), len(self._columns)), np.float32)

        def fill(block: slice) -> None:
            screen[block] = self._to_frame(points.take(block))

        points.each_block(fill, len(rows))

    def _to_frame(self, points: Array) -> Array:
        return to_frame(points, self._centre, self._columns.weights * self._unit)

    def _search(self, queries: Queries, k: int, live: Live | None) -> Neighbors:
        return self._prefilter.search(self, queries, k, live, partial(self._search_all, live))

    def _search_all(self, live: Live | None, queries: Queries, k: int) -> Neighbors:
        if self._screen is None:
            return scan(self, queries, k, live)
        return certified_search(self, queries, k, live, self._propose, widest=len(self.rows) // 2)

    def _propose(self, queries: Queries, width: int) -> tuple[Array, Callable[[Array], Array]]:
        metric = self.space.metric
        framed = self._to_frame(self._columns.of(self.space.points(queries.values), queries.codes))
        faiss.omp_set_num_threads(N_THREADS)  # OpenMP keeps this setting for each calling thread.
        scores, rows = faiss.knn(
            framed, self._screen, width, getattr(faiss, str(metric.faiss_metric)), metric.degree
        )
        last = np.minimum(
            scores[:, -1], np.finfo(np.float32).max
        )  # An overflow proves no more than this.
        return rows, lambda keys: last > self._highest_score(framed, keys)

    def _highest_score(self, framed: Array, keys: Array) -> Array:
        """The most that Faiss can report for a row with at most this key."""
        metric, n_values = self.space.metric, len(self._columns)
        # A row within reach is no longer than length + reach, so far outliers do not widen the margin.
        length = np.linalg.norm(framed.astype(np.float64), 2 if metric.is_squared else 1, axis=1)
        error = metric.screen_error(n_values)
        with np.errstate(over="ignore"):
            reach = reach_of(keys, self.space, self._unit) + MARGIN * (length + SMALLEST_SCALE)
            score = reach**metric.degree * (1 + error) + 2.0**-100
            if metric.is_squared:
                score += error * (2 * length + reach) ** 2  # Faiss may expand the square.
        return np.asarray(score)
