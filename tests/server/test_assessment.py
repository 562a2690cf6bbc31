"""Tuning and evaluating, against a brute force and scikit-learn's scores."""

import asyncio
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from nearvote.snapshot.snapshot import scrambled
from nearvote_client import AsyncClient, InvalidInputError, ResourceError
from tests import reference
from tests.conftest import eventually, serving

pytestmark = pytest.mark.every_handle


def weights_of(distances, weighting):
    if weighting == "uniform" or (weighting == "gaussian" and not distances[-1]):
        return np.ones(len(distances))
    if weighting == "gaussian":
        return np.exp(-0.5 * (distances / distances[-1]) ** 2)
    return 1.0 * (distances == 0) if distances[0] == 0 else 1 / distances


def brute_force(values, targets, k, weighting="uniform", allowed=None):
    """For each row, its prediction from the allowed rows, or None."""
    allowed = ~np.eye(len(values), dtype=bool) if allowed is None else allowed
    predictions = []
    for keys, rows in zip(
        *reference.nearest(reference.keys(values, values), k, allowed), strict=True
    ):
        near = targets[rows[rows >= 0]]
        votes = Counter()
        weights = weights_of(np.sqrt(keys[rows >= 0]), weighting) if len(near) else []
        for label, weight in zip(near, weights, strict=True):
            votes[label] += weight
        if targets.dtype.kind == "f" and votes:
            predictions.append(np.average(near, weights=weights))
        else:
            predictions.append(
                min(
                    (c for c in votes if votes[c] >= max(votes.values()) * (1 - 1e-12)),
                    default=None,
                )
            )
    return np.array(predictions)


def with_duplicates(seed, n_rows=60, n_classes=3):
    generator = np.random.default_rng(seed)
    values = generator.integers(4, size=(n_rows, 2)) + generator.random(
        (n_rows, 1)
    ).round() * generator.random((n_rows, 2))
    return values, (values[:, 0] + generator.normal(0, 0.8, n_rows)).clip(0, 3).astype(
        int
    ) * 7 % n_classes


@given(st.integers(0, 2**32), st.sampled_from([2, 3, 40, None]))
def test_leave_one_out_equals_a_brute_force_for_every_k_and_weighting(client, seed, n_classes):
    values, labels = with_duplicates(seed, 30, n_classes or 3)
    targets = np.random.default_rng(seed).integers(40, size=30) if n_classes == 40 else labels
    targets, task = (targets, "classify") if n_classes else (targets + values[:, 1], "regress")
    report = client.fit("m", values, targets, task=task, replace=True).tune(
        k=[1, 2, 3, 6, 11, 29], weights="all"
    )
    assert len(report.trials) == 18
    for trial in report.trials:
        predicted = brute_force(values, targets, trial.k, trial.weights)
        expected = (
            np.mean(predicted == targets)
            if n_classes
            else np.sqrt(np.mean((predicted - targets) ** 2))
        )
        assert trial.score == pytest.approx(expected, rel=1e-12), trial
    assert report.best.score == (max if n_classes else min)(trial.score for trial in report.trials)


def test_tuning_sees_live_rows_on_every_backend(any_client):
    values, labels = with_duplicates(1, 90)
    model = any_client.fit("m", values[:80], labels[:80])
    model.upsert(values[80:], labels[80:])
    model.delete(range(10))
    report = model.tune()
    expected = {
        k: np.mean(brute_force(values[10:], labels[10:], k) == labels[10:]) for k in range(1, 31)
    }
    assert (report.scores, report.best_k, report.rows) == (
        expected,
        max(expected, key=expected.get),
        80,
    )
    assert report.baseline == np.bincount(labels[10:]).max() / 80


@pytest.mark.parametrize("method", ["folds", "group", "past", "training"])
def test_other_ways_to_validate(any_client, method):
    values, labels = with_duplicates(2)
    shop = np.array(list("abcd"))[np.arange(60) % 4]
    day = np.arange(60) // 3 / 2
    model = any_client.fit("m", values, labels, attributes={"shop": shop, "day": day})
    folds = scrambled(np.arange(60), 1) % 2
    option, allowed = {
        "folds": (2, folds != folds[:, None]),
        "group": ("shop", shop != shop[:, None]),
        "past": ("day", day < day[:, None]),
        "training": (True, True),
    }[method]
    report = model.tune(k=[1, 4, 20], **{method: option})
    assert (report.rows, report.skipped) == ((57, 3) if method == "past" else (60, 0))
    for k, score in report.scores.items():
        assert (
            score == np.sum(brute_force(values, labels, k, allowed=allowed) == labels) / report.rows
        )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_scores_are_scikit_learns(client, n_classes):
    (values, labels) = with_duplicates(3, 200, n_classes)
    (new, truth) = with_duplicates(4, 150, n_classes)
    model = client.fit(
        "m",
        values,
        labels,
        k=7,
        weights="gaussian",
        class_weights="balanced",
        row_weights=1 + values[:, 1],
    )
    predicted = model.predict(new)
    shares = model.predict_proba(new)
    rarer = np.bincount(truth).argmin()

    def scores(predicted, shares):
        return {
            "accuracy": metrics.accuracy_score(truth, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
            "f1": metrics.f1_score(
                truth,
                predicted,
                **({"pos_label": rarer} if n_classes == 2 else {"average": "macro"}),
            ),
            "roc_auc": metrics.roc_auc_score(
                truth, shares[:, 1] if n_classes == 2 else shares, multi_class="ovr"
            ),
            "log_loss": metrics.log_loss(truth, shares),
        }

    result = model.evaluate(held_out=(new, truth))
    priors = np.bincount(labels) / 200
    assert result.scores == pytest.approx(
        scores(predicted, shares), abs=1e-3 * (n_classes == 2) + 1e-12
    )
    assert result.baselines == pytest.approx(
        scores([priors.argmax()] * 150, [priors] * np.ones((150, 1)))
    )
    assert np.array_equal(result.confusion, metrics.confusion_matrix(truth, predicted))
    figures = [result.classes[name] for name in ("precision", "recall", "f1", "rows")]
    expected = metrics.precision_recall_fscore_support(truth, predicted, average=None)
    np.testing.assert_allclose(figures, expected)
    for name, score in result.scores.items():
        assert model.tune(k=[3, 7], scoring=name, held_out=(new, truth)).scores[7] == pytest.approx(
            score
        )


def test_regression_scores_and_residuals(client):
    values = np.arange(40.0)
    targets = np.where(values == 20, 500.5, values + np.sin(values))
    model = client.fit("m", values, targets, k=4, aggregate="median")
    result = model.evaluate(held_out=(values + 0.2, targets))
    predicted = model.predict(values + 0.2)
    expected = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    assert list(result.scores.values()) == pytest.approx(
        [score(targets, predicted) for score in expected]
    )
    assert np.array_equal(result.residuals, (targets - predicted)[result.cases["id"]])
    assert (model.audit()["id"][0], result.confusion, result.baselines["r2"]) == (
        20,
        None,
        pytest.approx(0),
    )
    assert model.tune(k=[2, 4], scoring="mae").scores[4] == model.evaluate().scores["mae"]


def test_a_held_out_class_that_the_model_lacks_counts_as_wrong(client):
    result = client.fit("m", [0, 9], ["b", "c"], k=1).evaluate(
        held_out=([0, 1, 9, 9], ["a", "b", "c", None])
    )
    assert (result.scores["accuracy"], result.skipped, result.classes["label"].tolist()) == (
        2 / 3,
        1,
        ["b", "c", "a"],
    )


def test_the_known_cases(any_client):
    assert (
        any_client.fit("m", [0, 1, 3, 10], list("AABB"), k=1).evaluate().scores["accuracy"] == 0.75
    )
    audit = any_client.fit("n", range(5), list("AABAA")).audit(k=3)
    assert {name: column.tolist() for name, column in audit.items()} == {
        "id": [2],
        "actual": ["B"],
        "predicted": ["A"],
        "support": [0],
    }


def test_a_sample_is_seeded_and_its_error_is_honest(client):
    values, labels = with_duplicates(5, 4000)
    model = client.fit("m", values, labels)
    reports = [model.tune(k=5, sample=400, seed=seed) for seed in range(12)]
    assert (reports[0], reports[0].rows) == (model.tune(k=5, sample=400), 400)
    score = model.tune(k=5, sample=0).best.score
    assert np.mean([r.best.error for r in reports]) == pytest.approx(
        (score * (1 - score) / 400) ** 0.5, rel=0.2
    )
    assert len({r.best.score for r in reports}) > 5


def test_metrics_and_scalings_are_searched_and_can_be_applied(client):
    generator = np.random.default_rng(0)
    table = {
        "signal": generator.random(200),
        "noise": 1e6 * generator.random(200),
        "home": generator.choice(["a", "b"], 200),
    }
    model = client.fit("m", table, table["signal"] > 0.5, scale="none")
    report = model.tune(k=[3], metrics=["euclidean", "chebyshev"], scales=["none", "minmax"])
    held = model.info().bytes
    assert (len(report.trials), report.best.scale, client.info().memory_used_bytes) == (
        4,
        "minmax",
        held,
    )
    for trial in report.trials:
        model.configure(k=trial.k, metric=trial.metric, scale=trial.scale)
        assert model.evaluate().scores["accuracy"] == trial.score


def test_k_by_rule(client):
    generator = np.random.default_rng(0)
    values = generator.standard_normal((2000, 2))
    is_rare = (np.linalg.norm(values - 1, axis=1) < 0.6) & (generator.random(2000) < 0.3)
    assert client.fit("sqrt", values, is_rare, k="sqrt").info().k == 45
    model = client.fit("auto", values, is_rare, k="auto")
    by_accuracy = model.evaluate(k=model.tune(k=range(1, 101)).best_k)
    assert model.evaluate().classes["recall"][1] > 2 * by_accuracy.classes["recall"][1]
    assert (
        client.fit("smooth", values, values[:, 0] + generator.standard_normal(2000), k="auto")
        .info()
        .k
        > 15
    )


@pytest.mark.needs_server
def test_a_long_job_reports_progress_and_stops_when_cancelled(client):
    model = client.fit("m", *with_duplicates(6, 50_000))
    shares = []
    searched = client.server.metrics.searched._value.get

    def give_up(share):
        shares.append(share)
        assert model.predict([[0, 0]]).shape == (1,)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.tune(sample=0, progress=give_up)
    eventually(lambda: client.info().memory_used_bytes == model.info().bytes, "the job ended")
    assert 0 < shares[0] < 0.5
    assert searched() < 25_000


def test_a_job_that_would_not_fit_is_refused():
    with serving(memory_bytes=3_000_000) as client, pytest.raises(ResourceError, match="budget"):
        client.fit("m", *with_duplicates(7, 5000)).tune(k=range(1, 500))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": "rmse"}, "must be one of accuracy"),
        ({"k": [60, 70]}, "at most 59"),
        ({"k": [0, 1]}, "k must be from 1"),
        ({"k": []}, "no k"),
        ({"folds": 1}, "at least 2 folds"),
        ({"folds": 2, "past": "shop"}, "one way to validate"),
        ({"group": "town"}, "no attribute 'town'"),
        ({"group": "shop"}, "no row has any neighbours"),
        ({"past": "shop"}, "has no past"),
        ({"metrics": "gower"}, "fitted again"),
        ({"target": "age"}, "no target 'age'"),
        ({"held_out": ([[1, 2], [1, np.nan]], [0, 1])}, "row 1: column 1 is missing"),
    ],
)
def test_bad_options_name_their_cause(client, options, message):
    with pytest.raises(InvalidInputError, match=message):
        client.fit("m", *with_duplicates(8), attributes={"shop": ["a"] * 60}).tune(**options)


@pytest.mark.needs_server
def test_the_async_client_agrees(client):
    values, labels = with_duplicates(9)
    twin = client.fit("m", values, {"class": labels, "amount": values[:, 1] + 0.5})
    calls = {
        "tune": (),
        "evaluate": (),
        "audit": (),
        "rows": ([3, 1],),
        "more_like": ([3],),
        "predict_quantiles": (values, [0.1]),
        **dict.fromkeys(("explain", "novelty", "predict_set", "predict_interval"), (values,)),
    }

    async def main():
        async with AsyncClient(client.server.address) as connected:
            model = await connected.model("m")
            return [
                repr(await getattr(model, name)(*arguments)) for name, arguments in calls.items()
            ]

    assert asyncio.run(main()) == [
        repr(getattr(twin, name)(*arguments)) for name, arguments in calls.items()
    ]
