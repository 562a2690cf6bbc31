from hypothesis import given
from hypothesis import strategies as st

from nearvote_kernels.cuda import plan

SIZES = st.integers(1, 20_000), st.sampled_from([1, 16, 17, 64, 65, 50_000]), st.integers(1, 65_536)


@given(*SIZES)
def test_screen_stages_take_each_tile_once_and_grow_by_at_most_the_plan(n_tiles, n_queries, k):
    chosen, seen = plan.plan_search(128 * n_tiles, n_queries, k), []
    for stride, count, growth in plan.screen_stages(n_tiles, chosen):
        assert 0 < count <= chosen.growth * max(len(seen), chosen.seed_rows / 128)
        seen += [stride * (i + i // (growth - 1) + 1 if growth else i) for i in range(count)]
    assert sorted(seen) == list(range(n_tiles))
    assert min(k, 128 * n_tiles) <= chosen.seed_rows <= chosen.capacity


@given(*SIZES)
def test_walk_rings_meet_and_cover_the_tree(n_groups, n_queries, k):
    nears, fars = zip(
        *plan.walk_stages(n_groups, plan.plan_search(4096 * n_groups, n_queries, k)), strict=True
    )
    assert nears == (0, *fars[:-1])
    assert fars[-1] >= n_groups


@given(*SIZES)
def test_a_batch_fits_the_scratch(n_values, n_queries, k):
    chosen = plan.plan_search(2**33, n_queries, k, is_retry=True)
    size = plan.batch_queries(chosen, k, 17 * n_values, 512 << 20)
    assert size * (16 * chosen.capacity + 16 * k + 17 * n_values) <= 512 << 20


def test_shapes_follow_the_batch():
    assert [plan.int8_tile_queries(n) for n in (1, 64, 10_000)] == [16, 64, 128]
    assert [plan.float_tile_queries(n) for n in (1, 64, 10_000)] == [8, 64, 64]
    assert [plan.slices(n, 1000, 132, 8) for n in (1, 32, 10_000)] == [1000, 33, 1]
    assert len(plan.screen_stages(7813, plan.plan_search(10**6, 1, 10))) == 2
