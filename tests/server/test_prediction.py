"""Votes, scaling and filters, against scikit-learn and plain Python."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import preprocessing
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

from nearvote.prediction.settings import Settings
from nearvote.prediction.vote import Ballot, regress, weigh
from nearvote_client import InvalidInputError, Not, Range

pytestmark = pytest.mark.every_handle

RNG = np.random.default_rng(0)
X = RNG.standard_normal((600, 4)) * [1, 10, 100, 0.1] + 3
Q = RNG.standard_normal((50, 4)) * [1, 10, 100, 0.1]


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "chebyshev", "minkowski"])
@pytest.mark.parametrize("n_classes", [3, 200])
def test_agrees_with_scikit_learn(client, metric, weights, n_classes):
    labels = np.arange(600) * 7 % n_classes - 1
    amounts = np.sin(X[:, :2])
    options = {"metric": metric, "weights": weights, "p": 3}
    peer = KNeighborsClassifier(6, **options).fit(X, labels)
    model = client.fit("classes", X, labels, k=6, task="classify", **options)
    assert np.array_equal(model.predict(Q), peer.predict(Q))
    assert np.array_equal(model.classes, peer.classes_)
    np.testing.assert_allclose(model.predict_proba(Q), peer.predict_proba(Q), atol=1e-8)
    expected = KNeighborsRegressor(6, **options).fit(X, amounts).predict(Q)
    np.testing.assert_allclose(
        client.fit("amounts", X, amounts, k=6, **options).predict(Q), expected, atol=1e-8
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("scale", "scaler"),
    [
        ("auto", "StandardScaler"),
        ("standard", "StandardScaler"),
        ("minmax", "MinMaxScaler"),
        ("robust", "RobustScaler"),
    ],
)
def test_scaling_agrees_with_scikit_learn(client, scale, scaler, metric):
    rows, queries = (
        pd.DataFrame(values, columns=list("abcd")).assign(constant=2.0) for values in (X, Q)
    )
    fitted = getattr(preprocessing, scaler)().fit(rows)
    expected = (
        NearestNeighbors(metric=metric)
        .fit(fitted.transform(rows))
        .kneighbors(fitted.transform(queries))
    )
    distances, ids = client.fit("m", rows, X[:, 0], scale=scale, metric=metric).kneighbors(queries)
    assert np.array_equal(ids, expected[1])
    np.testing.assert_allclose(distances, expected[0], atol=1e-10)


def test_auto_leaves_vectors_alone_and_robust_falls_back_to_the_deviation(client):
    model = client.fit("mixed", {"vector": [[0, 0], [0, 8]], "plain": [0, 100]}, ["a", "b"])
    assert model.distances({"vector": [[0, 0]], "plain": [0]}).tolist() == [[0, np.sqrt(64 + 4)]]
    column = np.array([0.0] * 9 + [10])
    model = client.fit("robust", column, list("abcdefghij"), scale="robust")
    assert model.distances([0], ids=[9]).tolist() == [[pytest.approx(10 / column.std())]]


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["a", "b"] * 5, "classify"),
        ([True, False] * 5, "classify"),
        ([1, 2**62] * 5, "classify"),
        ([0.5, 1] * 5, "regress"),
    ],
)
def test_the_task_is_inferred_and_labels_keep_their_type(client, labels, task):
    model = client.fit("m", np.arange(10), labels, k=1)
    assert model.info().targets == {"label": task}
    assert [(type(p), p) for p in model.predict([1]).tolist()] == [(type(labels[0]), labels[1])]


def test_many_whole_numbers_need_a_task(client):
    with pytest.raises(InvalidInputError, match="set task"):
        client.fit("m", np.arange(10), np.arange(10))


def test_targets_of_different_tasks(client):
    model = client.fit("m", [0, 1, 9], {"grade": ["a", "a", "b"], "loss": [0.5, 1.5, 9.5]}, k=2)
    assert model.predict([0]).tolist() == [["a", 1.0]]


def test_gaussian_weights_default_to_the_kth_distance(client):
    weights = np.exp(-0.5 * (np.array([1, 2]) / 2) ** 2)
    model = client.fit("m", [1, 2, 50], [0.5, 4.0, 9.0], k=2, weights="gaussian")
    assert model.predict([0])[0] == pytest.approx(weights @ [0.5, 4] / weights.sum())
    assert model.predict([0], k=1, weights="uniform") == 0.5


@given(
    st.integers(0, 2**32),
    st.integers(1, 30),
    st.sampled_from([2, 1000]),
    st.sampled_from(["first", "nearest", "summed"]),
)
def test_votes_agree_with_a_plain_loop(seed, k, n_classes, ties):
    generator = np.random.default_rng(seed)
    classes = generator.choice(generator.integers(n_classes, size=4), (6, k))
    distances = np.sort(generator.integers(1, 5, (6, k)).astype(float), axis=1)
    weights = weigh(distances, Settings())
    vote = Ballot(classes, n_classes, distances, ties).vote(weights)
    for row, own in enumerate(classes.tolist()):
        leaders = [c for c in sorted(set(own)) if own.count(c) == max(map(own.count, own))]
        rules = {
            "first": int,
            "nearest": own.index,
            "summed": lambda c, row=row: distances[row][classes[row] == c].sum(),
        }
        assert (vote.winners[row], vote.tied[row]) == (
            min(leaders, key=rules[ties]),
            len(leaders) > 1,
        )
        assert vote.probabilities(n_classes)[row, own[0]] == own.count(own[0]) / k
    assert np.array_equal(regress(classes * 1.0, weights, "median"), np.median(classes, axis=1))


DAYS = np.datetime64("2026-01-01") + np.arange(600) % 50
ATTRIBUTES = {
    "tenant": np.array(list("xyz") * 200),
    "count": np.arange(600) % 7 - 3,
    "score": X[:, 0] - 3,
    "day": DAYS,
}


@pytest.mark.parametrize(
    ("where", "allowed"),
    [
        ({"tenant": "y"}, ATTRIBUTES["tenant"] == "y"),
        ({"tenant": "y' OR 1=1"}, False),
        ({"tenant": Not("nobody")}, True),
        (
            {"label": Not(True), "count": Range(above=-2, below=2)},
            (X[:, 1] <= 0) & (abs(ATTRIBUTES["count"]) < 2),
        ),
        ({"count": Range(at_least=-0.5, at_most=np.inf)}, ATTRIBUTES["count"] >= 0),
        ({"count": 0.5}, False),
        ({"count": Range(above=2**63 - 1)}, False),
        (
            {"score": Range(at_least=-1, below=0)},
            (ATTRIBUTES["score"] >= -1) & (ATTRIBUTES["score"] < 0),
        ),
        ({"day": Range(at_most="2026-01-10")}, DAYS.astype(str) <= "2026-01-10"),
        ({"day": Range(below=DAYS[:50])}, DAYS[:50, None] > DAYS),
    ],
)
def test_filters_give_the_nearest_matching_rows(client, where, allowed):
    keys = np.where(allowed, np.square(Q[:, None] - X).sum(axis=2), np.inf)
    expected = np.where(np.isfinite(np.sort(keys)[:, :20]), np.argsort(keys)[:, :20], -1)
    assert np.array_equal(
        client.fit("m", X, X[:, 1] > 0, attributes=ATTRIBUTES).kneighbors(Q, 20, where=where)[1],
        expected,
    )
