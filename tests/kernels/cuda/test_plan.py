from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from nearvote_kernels.cuda import plan
from nearvote_kernels.cuda.plan import Method, plan_search

COUNTS = st.integers(1, 20_000)
BATCHES = st.sampled_from([1, 16, 17, 64, 65, 50_000])
KS = st.sampled_from([1, 10, 64, 65, 1000, 65_536])


@given(st.sampled_from([Method.INT8, Method.FLOAT]), COUNTS, st.integers(1, 128), BATCHES, KS)
def test_screen_stages_take_each_tile_once(method, n_tiles, n_cells, n_queries, k):
    chosen = plan_search(method, 128 * n_tiles, min(n_cells, n_tiles), n_queries, k, False)
    taken = []
    for stride, seen in chosen.strides():
        taken += [tile for tile in range(0, n_tiles, stride) if not (seen and tile % seen == 0)]
    assert sorted(taken) == list(range(n_tiles))
    assert chosen.capacity >= min(k, 128 * n_tiles)
    assert chosen.seed_tiles or chosen.seed_rows <= chosen.capacity


@given(COUNTS, BATCHES, KS)
def test_walk_rings_meet_and_cover_the_tree(n_groups, n_queries, k):
    rings = plan_search(Method.WALK, 4096 * n_groups, 0, n_queries, k, False).rings(n_groups)
    assert rings[0][0] == 0
    assert all(inner[1] == outer[0] < n_groups for inner, outer in pairwise(rings))
    assert rings[-1][1] >= n_groups


@given(st.integers(1, 100_000), st.integers(0, 5000))
def test_a_batch_fits_and_is_never_empty(n_queries, fitting):
    assert 1 <= plan.batch_size(n_queries, fitting) <= max(1, min(fitting, n_queries))


def test_one_query_takes_one_stage_after_its_seed():
    for n_positions in (100_096, 1_000_064, 10_000_000):
        assert plan_search(Method.INT8, n_positions, 1, 1, 10, False).strides() == [(1, 0)]
