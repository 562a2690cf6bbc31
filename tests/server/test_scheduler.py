"""The bulk lane's policy, on a simulated clock."""

from contextlib import ExitStack

import numpy as np
import pytest

from nearvote.scheduler import bulk
from nearvote.scheduler.bulk import BulkJob, BulkLane, SliceSize
from nearvote.scheduler.context import Clock, RequestContext
from nearvote.scheduler.interactive import Scheduler
from nearvote.scheduler.metrics import Metrics
from nearvote.snapshot.budget import Budget
from nearvote.snapshot.snapshot import SearchResult
from nearvote_client import DeadlineError, ResourceError
from nearvote_kernels import Queries


class Simulation:
    """A lane whose searches take a set time a row, beside small calls that last until a time."""

    def __init__(self, row_seconds=0.001):
        self.row_seconds = row_seconds
        self.now = 0.0
        self.small_calls_until = 0.0
        self.on_sleep = lambda: None
        self.sizes = []
        self.waits = []
        """Before each slice, since the end of the last."""
        self._last_end = 0.0
        self.clock = Clock(lambda: self.now, self._sleep)
        self.lane = BulkLane(self.clock, lambda: self.now < self.small_calls_until)
        self.known_size = SliceSize()

    def _sleep(self, seconds):
        self.now += seconds
        self.on_sleep()

    def _search(self, snapshot, queries, k):
        self.sizes.append(len(queries))
        self.waits.append(self.now - self._last_end)
        self.now += len(queries) * self.row_seconds
        self._last_end = self.now
        return SearchResult(*[queries.values] * 4)

    def search(self, n_rows, context=None):
        job = BulkJob(self.lane, "m", context or RequestContext(), self._search, self.known_size)
        return job.search(None, Queries(np.arange(n_rows, dtype=float)[:, None]), 1)


@pytest.mark.parametrize(
    ("row_seconds", "n_rows", "sizes"),
    [
        (0.001, 0, [0]),
        (0.001, 383, [383]),
        (0.001, 384, [256, 128]),
        (0.001, 1200, [256, 299, 299, 346]),
        (1e-6, 100_000, [256, 99_744]),
        (1.0, 400, [256] + [16] * 9),
    ],
)
def test_slices_take_about_a_third_of_a_second(row_seconds, n_rows, sizes):
    simulation = Simulation(row_seconds)
    found = simulation.search(n_rows)
    assert simulation.sizes == sizes
    assert found.keys[:, 0].tolist() == list(range(n_rows))


@pytest.mark.parametrize(("row_seconds", "first_size"), [(0.01, 29), (1e-6, 4096)])
def test_a_job_starts_at_the_pace_of_the_last_but_never_large(row_seconds, first_size):
    simulation = Simulation(row_seconds)
    simulation.search(256)
    simulation.search(10_000)
    assert simulation.sizes[1] == first_size


def test_a_quiet_server_holds_nothing_back():
    simulation = Simulation()
    simulation.search(1200)
    assert simulation.waits == [0, 0, 0, 0]


def test_small_calls_hold_a_job_to_a_fifth_of_the_time():
    simulation = Simulation()
    simulation.small_calls_until = np.inf
    simulation.search(1200)
    assert simulation.waits == pytest.approx([0, 4 * 0.256, 4 * 0.299, 4 * 0.299], abs=0.002)


def test_a_job_goes_on_as_soon_as_the_small_calls_end():
    simulation = Simulation()
    simulation.small_calls_until = 0.356
    simulation.search(1200)
    assert simulation.waits == pytest.approx([0, 0.1, 0, 0], abs=0.002)


def test_a_job_stops_within_a_slice_of_its_end_and_frees_the_lane():
    late = Simulation()
    with pytest.raises(DeadlineError):
        late.search(10_000, RequestContext(deadline=0.5))
    cancelled = Simulation()
    with pytest.raises(DeadlineError):
        cancelled.search(10_000, RequestContext(is_active=lambda: not cancelled.sizes))
    assert (late.sizes, cancelled.sizes) == ([256, 299], [256])
    assert not late.lane.queue.is_taken


def test_a_unary_call_past_the_byte_limit_is_refused_unless_it_is_alone():
    lane = Simulation().lane
    context = RequestContext()
    with ExitStack() as calls:
        calls.enter_context(lane.room_for(bulk.MAX_BULK_BYTES - 1, context))
        calls.enter_context(lane.room_for(1, context))
        with pytest.raises(ResourceError, match="large calls"):
            calls.enter_context(lane.room_for(1, context))
    with pytest.raises(ZeroDivisionError), lane.room_for(2 * bulk.MAX_BULK_BYTES, context):
        raise ZeroDivisionError
    with lane.room_for(bulk.MAX_BULK_BYTES, context):
        pass


def test_a_stream_waits_for_room_until_its_deadline():
    simulation = Simulation()
    lane = simulation.lane
    with ExitStack() as other_call:
        other_call.enter_context(lane.room_for(bulk.MAX_BULK_BYTES, RequestContext()))
        simulation.on_sleep = lambda: simulation.now >= 3 and other_call.close()
        hurried = RequestContext(deadline=1, can_wait=True)
        with pytest.raises(DeadlineError), lane.room_for(1, hurried):
            pass
        assert simulation.now == pytest.approx(1, abs=0.02)
        with lane.room_for(1, RequestContext(can_wait=True)):
            assert simulation.now == pytest.approx(3, abs=0.02)


def test_the_scheduler_keeps_time_by_its_clock():
    simulation = Simulation()
    scheduler = Scheduler(Metrics(Budget(1)), simulation.clock)
    job = scheduler.bulk_job("m", RequestContext(deadline=5))
    assert job.run(lambda: "done") == "done"
    simulation.now = 5
    with pytest.raises(DeadlineError):
        job.run(lambda: "done")
