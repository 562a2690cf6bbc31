"""Inputs that break other kNN tools, through the public API, on every backend."""

import numpy as np
import pytest

from nearvote_client import (
    EmptyModelError,
    InvalidInputError,
    NoNeighborsError,
    Not,
    Range,
    RowError,
)
from tests import softcard

pytestmark = pytest.mark.every_handle


def fit(client, rows, labels, k=1, **options):
    task = "classify" if isinstance(labels[0], str) else "regress"
    matrix = np.reshape(rows, (len(labels), -1))
    return client.fit("case", matrix, labels, k=k, task=task, scale="none", replace=True, **options)


def test_a_large_offset_at_any_batch_size(any_client):
    model = fit(any_client, np.float32([50003, 50001]), ["A", "B"])
    is_software = any_client.info().backend == "cuda" and softcard.is_installed()
    for copies in (1, 4200 if is_software else 130_000):
        decisions = model.decide(np.full((copies, 1), 50000, np.float32), neighbors=True)
        assert decisions.predictions.tolist() == ["B"] * copies
        assert (decisions.distances == 1).all()


@pytest.mark.parametrize("padding", [0, 40], ids=["narrow", "wide"])
@pytest.mark.parametrize(
    ("rows", "query", "options", "ids", "distances"),
    [
        ([[3e6, 0.5], [3e6, 0.25]], [3e6, 0.25], {}, [1, 0], [0, 0.25]),
        ([[1800000001.0], [1800000050.0]], [1800000049.0], {}, [1], [1]),
        (
            [[1, 0.012], [1, 0.010]],
            [1, 0],
            {"metric": "cosine"},
            [1],
            [pytest.approx(4.9996e-5, rel=1e-5)],
        ),
        ([[3, 4], [6, 8]], [0, 0], {}, [0, 1], [5, 10]),
        ([[-1], [1]], [0], {}, [0], [1]),
    ],
)
def test_neighbors(any_client, rows, query, options, ids, distances, padding):
    model = fit(any_client, np.pad(rows, [(0, 0), (0, padding)]), ["A", "B"], **options)
    found = model.kneighbors([np.pad(query, (0, padding))], k=len(ids))
    assert (found[0][0].tolist(), found[1][0].tolist()) == (distances, ids)


@pytest.mark.parametrize(
    ("rows", "labels", "query", "options", "expected", "tied"),
    [
        ([[3, 4], [6, 8]], [10, 40], [0, 0], {"k": 2, "weights": "distance"}, 20, False),
        ([2, 2, 3], [10, 30, 500], [2], {"k": 3, "weights": "distance"}, 20, False),
        ([100, 101], ["B", "A"], [0], {"k": 2, "weights": "gaussian", "bandwidth": 1}, "B", False),
        ([-1, 1], ["A", "B"], [0], {}, "A", False),
        ([1, -1], ["B", "A"], [0], {}, "B", False),
        ([1, 2], ["z", "a"], [0], {"k": 2}, "a", True),
        ([1, 2], ["z", "a"], [0], {"k": 2, "ties": "nearest"}, "z", True),
        ([1, 9, 3, 4], ["A", "A", "B", "B"], [0], {"k": 4, "ties": "summed"}, "B", True),
        (range(5000), np.arange(5000), [-1], {"k": 3001}, 1500, False),
        ([0, 5, 9], ["007", "7", "refusé"], [1], {}, "007", False),
        ([1, 2, 3], [100, 200, 3200], [0], {"k": 3, "aggregate": "median"}, 200, False),
        ([1, 2, 3], [100, 200, 3200], [0], {"k": 3}, 3500 / 3, False),
    ],
)
def test_decisions(any_client, rows, labels, query, options, expected, tied):
    decisions = fit(any_client, rows, labels, **options).decide([query])
    assert (decisions.predictions.tolist(), decisions.tied.tolist()) == ([expected], [tied])


def test_k_above_the_row_count(any_client):
    with pytest.raises(InvalidInputError, match=r"k is 5.* 3 rows"):
        fit(any_client, [0, 1, 9], ["A", "A", "B"], k=5).predict([[0]])


def test_cosine_of_a_zero_vector(any_client):
    with pytest.raises(InvalidInputError, match=r"row 0: .*length zero"):
        fit(any_client, [[0, 0], [2, 1]], ["A", "B"], metric="cosine")
    decisions = fit(any_client, [[0, 1], [2, 1]], ["A", "B"], metric="cosine").decide(
        [[0, 0], [4, 2]]
    )
    assert (list(decisions.errors), decisions.predictions[1]) == ([0], "B")


@pytest.mark.parametrize("bad", [np.nan, None, np.inf, 1e300])
def test_a_bad_row_fails_alone(any_client, bad):
    model = fit(any_client, [0, 9], ["A", "B"])
    queries = [[1], [bad], [8]]
    decisions = model.decide(queries)
    assert (list(decisions.errors), decisions.predictions.tolist()) == ([1], ["A", "", "B"])
    with pytest.raises(RowError, match="row 1: column 0 is"):
        model.predict(queries)
    assert list(model.decide([[bad]], neighbors=True, probabilities=True).errors) == [0]


def test_a_new_row_counts_at_once_and_a_deleted_one_does_not(any_client):
    model = fit(any_client, [0, 10], ["A", "B"])
    assert model.predict([[4]]) == "A"
    added = model.upsert([[5]], ["C"]).new_ids
    assert (model.predict([[4]]), list(model.classes), added) == ("C", ["A", "B", "C"], range(2, 3))
    model.delete(added)
    assert (model.predict([[4]]), list(model.classes)) == ("A", ["A", "B"])
    assert model.upsert([[5]], ["C"]).new_ids == range(3, 4), "ids are never reused"


def test_the_last_upsert_of_an_id_wins_and_keeps_its_place_in_ties(any_client):
    model = fit(any_client, [7, 1], ["A", "B"], ids=["loan-17", "loan-2"])
    model.upsert([[3]], ["C"], ids=["loan-17"])
    receipt = model.upsert([[-1]], ["D"], ids=["loan-17"])
    assert (receipt.inserted, receipt.replaced, model.info().rows, model.predict([[0]])) == (
        0,
        1,
        2,
        "D",
    )


def test_an_emptied_model_gives_one_error_and_can_be_refilled(any_client):
    model = fit(any_client, [0, 10], ["A", "B"])
    model.delete([0, 1])
    for n_queries in (0, 1, 200_000):
        with pytest.raises(EmptyModelError, match="no rows"):
            model.predict(np.zeros((n_queries, 1)))
    model.upsert([[1]], ["C"])
    assert model.predict([[0]]) == "C"


def test_a_late_retry_does_not_bring_a_row_back(any_client):
    model = fit(any_client, [0], ["A"])
    first = model.upsert([[1]], ["B"], ids=[7], request_id="once")
    model.delete([7])
    assert model.upsert([[1]], ["B"], ids=[7], request_id="once") == first
    assert model.info().rows == 1


def test_a_radius_can_leave_no_neighbors(any_client):
    model = fit(any_client, [0, 1], [4, 8], k=2)
    decisions = model.decide([[0.5], [7]], radius=1)
    assert (decisions.predictions[0], list(decisions.errors)) == (6, [1])
    with pytest.raises(NoNeighborsError, match="row 1: no neighbours"):
        model.predict([[0.5], [7]], radius=1)
    assert model.kneighbors([[-1]], radius=1)[0].tolist() == [[1, np.inf]]


def test_the_radius_is_inclusive(any_client):
    model = fit(any_client, [1, 2, 2, 3], ["A", "B", "B", "A"], k=4)
    assert model.predict_proba([[0]], radius=2).tolist() == [[1 / 3, 2 / 3]]
    model = fit(any_client, np.random.default_rng(0).random((8, 3)), list("abcdefgh"), k=8)
    for count, radius in enumerate(model.kneighbors([[0, 0, 0]])[0][0]):
        within = [
            np.isfinite(model.kneighbors([0, 0, 0], radius=r)[0]).sum()
            for r in (np.nextafter(radius, 0), radius)
        ]
        assert within == [count, count + 1]


def test_each_query_leaves_out_its_own_group(any_client):
    model = fit(any_client, [0, 1, 5], ["A", "A", "B"], attributes={"group": [1, 1, 2]})
    assert model.predict([[0], [0]], where={"group": Not([1, 2])}).tolist() == ["B", "A"]


def test_as_of(any_client):
    model = fit(any_client, [0, 2], ["fraud", "ok"], attributes={"day": [9, 3]})
    assert model.predict([[0]], where={"day": Range(at_most=5)}) == "ok"
