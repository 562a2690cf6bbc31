"""What every client does alike: blocking, asyncio and in process."""

import asyncio
import itertools
import threading
import time
import tracemalloc

import numpy as np
import pytest

from nearvote_client import (
    AsyncClient,
    Client,
    DeadlineError,
    InvalidInputError,
    ModelExistsError,
    ModelNotFoundError,
    Not,
    Range,
    UnavailableError,
)
from nearvote_client.transport import streams
from tests import reference
from tests.conftest import eventually, serving

pytestmark = pytest.mark.every_handle

X = np.arange(20.0).reshape(10, 2)
Y = list("ababababab")


def test_errors_keep_their_rows_across_chunks(client):
    queries = np.tile(X, (20_000, 1))
    queries[[3, 150_001]] = np.nan
    decisions = client.fit("m", X, Y, k=1).decide(queries, probabilities=True)
    assert list(decisions.errors) == [3, 150_001]
    assert np.flatnonzero(decisions.predictions != np.tile(Y, 20_000)).tolist() == [3, 150_001]
    assert (decisions.probabilities.shape, list(decisions.classes)) == ((200_000, 2), ["a", "b"])


def test_the_distance_matrix_comes_in_blocks(any_client):
    values = np.random.default_rng(0).standard_normal((17_000, 2))
    model = any_client.fit("m", values[:16_990], values[:16_990, 0])
    model.upsert(values[16_990:], values[16_990:, 0])
    model.upsert(values[:1], values[:1, 0], ids=[0])
    expected = np.sqrt(reference.keys(values, values[:9]))
    assert np.array_equal(model.distances(values[:9]), expected)
    assert np.array_equal(
        model.distances(values[:9], ids=[16_999, 0, 0]), expected[:, [16_999, 0, 0]]
    )
    blocks = list(model.distance_blocks(values[:9]))
    assert max(block.distances.nbytes for block in blocks) <= 1 << 20
    assert np.concatenate([b.ids for b in blocks if b.ids is not None]).tolist() == list(
        range(17_000)
    )


def test_no_queries_give_no_answers(client):
    model = client.fit("m", X, Y)
    assert (
        model.predict(X[:0]).shape,
        model.predict([]).shape,
        model.kneighbors(X[:0])[1].shape,
    ) == (
        (0,),
        (0,),
        (0, 5),
    )
    assert (model.distances(X[:0]).shape, model.distances(X, ids=[]).shape) == ((0, 10), (10, 0))
    assert [len(batch) for batch in model.predict_stream([X, X[:0], X[:1]])] == [10, 0, 1]


def test_memory_does_not_grow_with_queries_times_classes(client):
    model = client.fit("m", np.arange(100_000), np.arange(100_000), task="classify")
    tracemalloc.start()
    predictions = model.predict(np.arange(2, 1002))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predictions.tolist() == list(range(1000))
    assert peak < 80e6, "a dense vote would take 800 MB"


def test_a_stream_reads_only_a_window_ahead(client):
    taken = itertools.count()
    stream = client.fit("m", X, Y).predict_stream(X for _ in taken)
    next(stream)
    time.sleep(0.3)
    stream.close()
    assert next(taken) <= streams.STREAM_WINDOW + 1


def failing_batches(batch):
    yield batch
    yield batch
    raise ZeroDivisionError


def test_the_callers_own_error_comes_back_and_nothing_is_stored(client):
    model = client.fit("m", X, Y)
    for call in (
        lambda: list(model.predict_stream(failing_batches(X))),
        lambda: model.upsert_stream(failing_batches((X, Y))),
        lambda: client.fit_stream("m", failing_batches((X, Y)), replace=True),
    ):
        with pytest.raises(ZeroDivisionError):
            call()
    assert (model.info().rows, model.info().version) == (10, 1)
    eventually(
        lambda: client.info().memory_used_bytes == model.info().bytes, "the uploads were released"
    )


def test_replacing_must_be_asked_for_and_the_old_model_answers_until_the_swap(client):
    model = client.fit("m", X, Y, k=1)
    with pytest.raises(ModelExistsError):
        client.fit("m", X, Y)
    during = []

    def batches():
        for _ in range(3):
            yield X, ["new"] * 10
            during.extend(model.predict(X[:1]))

    client.fit_stream("m", batches(), replace=True)
    assert (during, model.predict(X[:1])) == (["a"] * 3, "new")
    client.drop("m", request_id="once")
    with pytest.raises(ModelNotFoundError, match="'m'"):
        model.predict(X)
    client.fit("m", X, Y, request_id="again")
    client.fit("m", X, Y, request_id="again")
    client.drop("m", request_id="once")
    assert [info.name for info in client.models()] == ["m"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, m: c.fit("../up", X, Y), "cannot name a model"),
        (lambda c, m: c.fit("n", X[:0], Y[:0]), "no rows"),
        (lambda c, m: c.fit("n", X, Y[:9]), "numbers of rows differ"),
        (lambda c, m: c.fit("n", X, Y, ids=[1] * 10), "id 1 is given more than once"),
        (lambda c, m: c.fit("n", X, Y, ids=[0.5] * 10), "must be an integer"),
        (lambda c, m: c.fit("n", X, [None] * 10), "none has a target"),
        (lambda c, m: c.fit("n", X, Y, ids=[*Y[:9], None]), "row 9: the id is missing"),
        (lambda c, m: c.fit("n", X, Y, task="regress"), "must be numbers, not text"),
        (lambda c, m: c.fit("n", np.ones((1, 65_537)), ["a"]), "limit is 65,536"),
        (lambda c, m: c.fit("n", X, Y, metric="l7"), "unknown metric"),
        (lambda c, m: c.fit("n", X, Y, scale="big"), "unknown scale"),
        (lambda c, m: c.fit("n", X, Y, k=0), "k must be from 1"),
        (lambda c, m: c.fit("n", X, Y, k=2.5), "k cannot be 2.5"),
        (lambda c, m: c.fit("n", X, Y, neighbours=3), "no option 'neighbours'"),
        (lambda c, m: m.predict([[1, 2, 3]]), "has 2 features, and the rows have 3"),
        (lambda c, m: m.predict([[1, 2], [3]]), "differ in length"),
        (lambda c, m: m.predict({"age": [1], "incme": [2]}), "no column 'income'"),
        (lambda c, m: m.predict(X, weights="heavy"), "unknown weights"),
        (lambda c, m: m.predict(X, radius=-1), "radius"),
        (lambda c, m: m.predict(X, where={"shop": 1}), "cannot filter on 'shop'"),
        (lambda c, m: m.predict(X, where={"label": Not(["a", "b"])}), "one for each of 10"),
        (lambda c, m: m.predict(X, where={"label": Range(below="b")}), "has no range"),
        (lambda c, m: m.distances(X, ids=[99]), "no row with the id 99"),
        (
            lambda c, m: m.upsert([[1, 2], [1, np.inf]], ["a", "b"]),
            "row 1: column 'income' is infinite",
        ),
        (lambda c, m: m.upsert(X, range(10)), "must be text, not integers"),
        (lambda c, m: m.delete(["1"]), "must be integers, not text"),
        (lambda c, m: m.configure(k=3, scale="big"), "unknown scale"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(client, call, message):
    model = client.fit("m", {"age": X[:, 0], "income": X[:, 1]}, Y)
    before = client.models()
    with pytest.raises(InvalidInputError, match=message):
        call(client, model)
    assert client.models() == before


def test_deadlines_and_dead_servers(client):
    model = client.fit("m", X, Y)
    never = threading.Event()
    with pytest.raises(DeadlineError):
        list(model.predict_stream((X for _ in range(2) if never.wait(1) or True), timeout=0.05))
    with serving() as other:
        address = other.server.address
    with Client(address) as stale, pytest.raises(UnavailableError):
        stale.models()


@pytest.mark.needs_server
def test_the_async_client(client):
    async def batches():
        for size in (10, 1):
            yield X[:size]

    async def main():
        async with AsyncClient(client.server.address, timeout=60) as connected:
            model = await connected.fit("m", X, Y, k=1)
            assert (
                (await model.upsert([[99, 99]], ["c"])).inserted
                == (await model.delete([1])).deleted
                == 1
            )
            await model.configure(k=2, weights="distance")
            twin = client.model("m")
            large = np.tile(X, (10_000, 1))
            assert (await model.info(), await connected.models()) == (twin.info(), client.models())
            assert np.array_equal(await model.classes, ["a", "b", "c"])
            for method in ("predict", "predict_proba", "kneighbors", "distances"):
                for queries in (X, large):
                    assert np.array_equal(
                        await getattr(model, method)(queries), getattr(twin, method)(queries)
                    )
            assert [len(labels) async for labels in model.predict_stream(batches())] == [10, 1]
            with pytest.raises(ZeroDivisionError):
                [labels async for labels in model.predict_stream(failing_batches(X))]
            with pytest.raises(ZeroDivisionError):
                await model.upsert_stream(failing_batches((X, Y)))
            with pytest.raises(ModelExistsError):
                await connected.fit("m", np.tile(large, (5, 1)), np.zeros(500_000))
            with pytest.raises(InvalidInputError, match="k is 99"):
                await model.predict(large, k=99)
            await connected.drop("m")
            with pytest.raises(ModelNotFoundError):
                await connected.model("m")

    asyncio.run(main())


OLD = {"age": [20.0, 40.0], "debt": [1.0, 2.0]}
NEW = {"age": [20.0, 20.0, 40.0], "income": [1.0, 9.0, 5.0]}
RECORDS = [{"age": 20.0, "income": 9.0}]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda model: model.predict(NEW).tolist(), ["x", "y", "z"]),
        (lambda model: model.predict(RECORDS).tolist(), ["y"]),
        (lambda model: len(model.predict({n: c * 50_000 for n, c in NEW.items()})), 150_000),
        (lambda model: model.kneighbors(NEW)[1].tolist(), [[0], [1], [2]]),
        (lambda model: list(model.explain(NEW)[0].values), ["age", "income"]),
        (lambda model: [batch.tolist() for batch in model.predict_stream([RECORDS])], [["y"]]),
        (lambda model: model.distances(RECORDS).argmin(), 1),
        (lambda model: next(model.distance_blocks(RECORDS)).distances.argmin(), 1),
        (lambda model: model.evaluate(held_out=(NEW, list("xyz"))).scores["accuracy"], 1),
        (lambda model: model.upsert(RECORDS, ["y"]).inserted, 1),
        (lambda model: model.upsert(NEW, list("xyz")).inserted, 3),
        (lambda model: model.upsert_stream([(NEW, list("xyz"))]).inserted, 3),
    ],
)
def test_a_handle_follows_a_refit_with_other_columns(client, call, expected):
    stale = client.fit("m", OLD, ["a", "b"], k=1)
    client.fit("m", NEW, list("xyz"), k=1, replace=True)
    assert call(stale) == expected


def test_a_stale_handle_does_not_reorder_the_columns_of_a_matrix(client):
    stale = client.fit("m", OLD, ["a", "b"], k=1)
    fresh = client.fit("m", [[1, 20], [20, 1]], ["as given", "swapped"], k=1, replace=True)
    query = {"debt": [1], "age": [20]}
    assert stale.predict(query).tolist() == fresh.predict(query).tolist() == ["as given"]


def test_uploads_take_generators(client):
    """For the asyncio client they are async generators."""
    model = client.fit_stream("m", ((X + shift, Y) for shift in (0, 100)), k=1)
    receipt = model.upsert_stream((X + shift, ["c"] * 10) for shift in (200, 300))
    assert (receipt.inserted, model.info().rows) == (20, 40)
    assert model.predict(X[:1] + 300).tolist() == ["c"]


def test_a_model_keeps_its_own_rows_and_an_answer_is_the_callers_own(client):
    column = np.zeros(3)

    def batches():
        for label in "ab":
            yield {"x": column}, [label] * 3
            column[:] += 10

    model = client.fit_stream("m", batches(), k=1)
    decisions = model.decide({"x": [0, 10]}, probabilities=True, neighbors=True)
    assert decisions.predictions.tolist() == ["a", "b"]
    for array in (decisions.classes, decisions.predictions, decisions.ids, decisions.distances):
        array[...] = array[::-1]
    assert model.predict({"x": [0, 10]}).tolist() == ["a", "b"]
    assert model.kneighbors({"x": [0, 10]})[1].tolist() == [[0], [3]]


def test_a_closed_client_says_so(client):
    model = client.fit("m", X, Y, k=1)
    client.close()
    for call in (lambda: model.predict(X), client.models, lambda: model.upsert(X, Y)):
        with pytest.raises(UnavailableError, match="has been closed"):
            call()


def test_a_date_without_dashes_is_not_taken_for_a_year(client):
    days = np.datetime64("2024-01-01") + np.arange(10)
    model = client.fit("m", X, Y, k=1, attributes={"day": days})
    assert model.kneighbors(X[:1], where={"day": "2024-01-05"})[1].tolist() == [[4]]
    with pytest.raises(InvalidInputError, match="such as 2024-01-05, not '20240105'"):
        model.predict(X[:1], where={"day": Range(below="20240105")})
