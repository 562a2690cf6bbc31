"""Explanations, uncertainty and the audit log."""

import datetime
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearvote_client import (
    AbstainedError,
    InvalidInputError,
    Not,
    RowError,
    Stored,
    UnavailableError,
)
from nearvote_kernels import METRIC_NAMES
from tests.conftest import eventually, serving

pytestmark = pytest.mark.every_handle

LOANS = {
    "income": [20, 22, 24, 80, 90, 100],
    "age": [30, 50, 40, 30, 50, 40],
    "home": ["rent", "rent", "rent", "own", "own", "rent"],
    "since": [datetime.datetime(2020, 1, day, 12, 30) for day in (1, 2, 3, 3, 2, 1)],
}
OUTCOMES = {"loan": ["refused"] * 3 + ["granted"] * 3}
APPLICANT = {"income": 21, "age": None, "home": "Rent", "since": "2020-01-02"}


def test_feature_shares(any_client):
    (explanation,) = any_client.fit("m", [[3, 4]], ["A"], ids=[11], k=1).explain([[0, 0]])
    assert [vars(each) for each in explanation.neighbors] == [
        {"id": 11, "label": "A", "distance": 5, "weight": 1, "values": {"0": 3, "1": 4}}
    ]
    assert (explanation.shares, explanation.reasons, explanation.alternative) == (
        {"0": 0.36, "1": 0.64},
        [],
        None,
    )


@pytest.mark.parametrize(
    ("metric", "parts"),
    [
        ("manhattan", [3, 4, 2]),
        ("chebyshev", [0, 1, 0]),
        ("minkowski", [27, 64, 2]),
        ("hamming", [1, 1, 1]),
        ("gower", [3, 4, 1]),
    ],
)
def test_shares_follow_the_metric(client, metric, parts):
    model = client.fit("m", [[3, 4, "a"]], ["A"], k=1, metric=metric, p=3, scale="none")
    assert list(model.explain([[0, 0, "b"]])[0].shares.values()) == pytest.approx(
        np.divide(parts, sum(parts))
    )


@pytest.mark.parametrize("metric", METRIC_NAMES)
def test_reasons_are_in_the_users_units(any_client, metric):
    model = any_client.fit("m", LOANS, OUTCOMES, k=3, metric=metric, ids=list("abcdef"))
    (explanation,) = model.explain([APPLICANT])
    decisions = model.decide([APPLICANT], neighbors=True)
    assert [(n.id, n.distance) for n in explanation.neighbors] == list(
        zip(decisions.ids[0], decisions.distances[0], strict=True)
    )
    for each in explanation.neighbors:
        assert each.values == {
            name: column["abcdef".index(each.id)] for name, column in LOANS.items()
        }
    assert (explanation.prediction, explanation.alternative) == ("refused", "granted")
    assert sum(explanation.shares.values()) == pytest.approx(1)
    assert {("income", 21, 90), ("home", "Rent", "own")} & {
        (r.feature, r.value, r.typical) for r in explanation.reasons
    }


def test_sentences(client):
    assert client.fit("m", LOANS, OUTCOMES, k=3).explain([APPLICANT])[0].sentences() == [
        "loan is refused: 3 of the 3 nearest rows agree, with 100% of the vote.",
        "Compared with the nearest rows where it is granted:",
        "  income is lower: 21 against about 90.",
        "  home is Rent, where theirs is mostly own.",
        "age was missing.",
    ]
    prices = client.fit(
        "n",
        {"rooms": [1, 2, 3, 8, 9, 10]},
        {"price": [10, 20, 30, 80, 90, 100]},
        k=2,
        task="regress",
    )
    assert str(prices.explain({"rooms": [9.6]})[0]) == (
        "price is about 95: the 2 nearest rows range from 90 to 100.\n"
        "Compared with the nearest rows where it is about 20:\n"
        "  rooms is higher: 9.6 against about 2."
    )


def test_a_case_that_lies_nearer_to_the_other_outcome_has_reasons(client):
    model = client.fit("m", {"debt": [1, 5, 6]}, ["granted", "refused", "refused"], k=3)
    assert [(r.feature, r.value, r.typical) for r in model.explain({"debt": [2]})[0].reasons] == [
        ("debt", 2, 1)
    ]


def test_an_explanation_keeps_to_its_filter_and_to_live_rows(any_client):
    model = any_client.fit("m", LOANS, OUTCOMES, k=2, attributes={"bank": list("xxyxyy")})
    model.delete([0])
    (explanation,) = model.explain([APPLICANT], where={"bank": "x"}, radius=2)
    assert [n.id for n in explanation.neighbors] == [1]
    assert {reason.feature: reason.typical for reason in explanation.reasons}["income"] == 80
    assert model.explain([APPLICANT], where={"loan": Not("granted")})[0].reasons == []
    with pytest.raises(RowError, match="row 1: column 'age'"):
        model.explain([APPLICANT, APPLICANT | {"age": "old"}])


@pytest.mark.parametrize("options", [{}, {"pca": 2}, {"features": ["home"]}])
def test_vectors_components_and_large_batches(client, options):
    table = {"v": np.random.default_rng(0).random((6, 3)), "home": LOANS["home"]}
    model = client.fit("m", table, OUTCOMES, k=4, **options)
    many = model.explain({name: np.concatenate([column] * 3000) for name, column in table.items()})
    alone = model.explain({name: column[5:] for name, column in table.items()})[0]
    assert (many[-1].neighbors, many[-1].reasons, many[-1].shares) == (
        alone.neighbors,
        alone.reasons,
        alone.shares,
    )
    assert alone.neighbors[0].values == alone.values


def test_more_like_this_leaves_the_row_out_by_identity(any_client):
    model = any_client.fit("m", [5, 5, 5, 9], list("ABCD"), ids=list("abcd"), k=1)
    assert [found.tolist() for found in model.more_like(["a", "c", "d"], k=1)] == [
        [[0], [0], [4]],
        [["b"], ["a"], ["a"]],
    ]
    decisions = model.decide(Stored(["z", "a"]))
    assert (decisions.predictions[1], decisions.errors[0].reason) == (
        "B",
        "there is no row with the id 'z'",
    )
    assert model.explain(Stored(["a"]))[0].alternative == "C"
    with pytest.raises(InvalidInputError, match="only 3 other rows"):
        model.more_like(["a"], k=4)


def test_stored_rows_come_back_as_given(client):
    model = client.fit(
        "m", LOANS, OUTCOMES, attributes={"bank": list("xxyxyy")}, row_weights=[2] * 6
    )
    rows = model.rows()
    assert {
        name: column.tolist() for name, column in (rows.features | rows.targets).items()
    } == LOANS | OUTCOMES
    assert (model.rows([5, 0]).attributes["bank"].tolist(), len(model.rows(sample=4).ids)) == (
        ["y", "x"],
        4,
    )


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=16))
def test_quantiles_are_numpys(client, targets):
    levels = [0, 0.125, 0.25, 0.5, 0.75, 1]
    model = client.fit(
        "m", range(len(targets)), targets, task="regress", k=len(targets), replace=True
    )
    expected = np.quantile(targets, levels, method="averaged_inverted_cdf")
    np.testing.assert_allclose(model.predict_quantiles([0], levels)[0], expected, atol=1e-9)


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_intervals_and_sets_cover(client, coverage):
    generator = np.random.default_rng(0)
    values = generator.random((6000, 2))
    amounts = 5 * values[:, 0] + values[:, 1] ** 2 * generator.standard_normal(6000)
    grades = np.array(list("abcdefg"))[amounts.clip(0, 6).astype(int)]
    model = client.fit(
        "m",
        values[:3000],
        {"amount": amounts[:3000], "grade": grades[:3000]},
        k=20,
        weights="gaussian",
    )
    decisions = model.decide(values[3000:], coverage=coverage)
    (low, high) = decisions.intervals.T
    is_noisy = values[3000:, 1] > 0.5
    assert np.mean((low <= amounts[3000:]) & (amounts[3000:] <= high)) == pytest.approx(
        coverage, abs=0.02
    )
    assert (high - low)[is_noisy].mean() > 1.3 * (high - low)[~is_noisy].mean()
    covered = np.mean(
        [grade in classes for grade, classes in zip(grades[3000:], decisions.sets, strict=True)]
    )
    assert coverage - 0.02 < covered < coverage + 0.05


def test_calibration_follows_the_data(client):
    generator = np.random.default_rng(1)
    values = generator.random(1000)
    model = client.fit("m", values, generator.standard_normal(1000), k=30)

    def width():
        return np.ptp(model.predict_interval([0.01]))

    first = width()
    far = np.flatnonzero(values > 0.5)
    model.upsert(values[far[:90]], 99 * generator.standard_normal(90), ids=far[:90])
    # The query's neighbours are as they were, so only a new calibration can change its interval.
    eventually(lambda: width() > 1.5 * first, "a refresh in the background")
    second = width()
    model.upsert(values[far], 999 * generator.standard_normal(len(far)), ids=far)
    assert width() > 5 * second


def test_novelty_and_abstaining(any_client):
    values = np.random.default_rng(2).standard_normal((700, 3))
    model = any_client.fit("m", values[:400], values[:400, 0] > 0)
    assert np.quantile(model.novelty(values[400:]), [0.25, 0.75]) == pytest.approx(
        [0.25, 0.75], abs=0.08
    )
    decisions = model.decide([[1, 0, 0], [9, 9, 9], [np.nan] * 3], abstain=0.99)
    assert (decisions.novelty[1], {row: type(e) for row, e in decisions.errors.items()}) == (
        1,
        {1: AbstainedError, 2: RowError},
    )
    with pytest.raises(AbstainedError, match="row 0: abstained"):
        model.predict([[9, 9, 9]], abstain=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coverage": 0.9}, "6 rows can vouch for a coverage of at most 0.857"),
        ({"coverage": 90}, "between 0 and 1"),
        ({"abstain": 0}, "above 0"),
        ({"coverage": 0.5, "radius": 1}, "no filter or radius"),
        ({"quantiles": [0.5]}, "has no quantiles"),
    ],
)
def test_bad_options_name_their_cause(client, options, message):
    with pytest.raises(InvalidInputError, match=message):
        client.fit("m", LOANS, OUTCOMES).decide([APPLICANT], **options)


def test_the_audit_log_has_every_decision_or_there_is_no_answer(tmp_path):
    path = tmp_path / "logs" / "audit.jsonl"
    path.parent.mkdir()
    with serving(audit_log=path) as client:
        model = client.fit("m", LOANS, OUTCOMES, k=1)
        decisions = model.decide(
            [APPLICANT | {"home": 'a "boat"\n{}'}, APPLICANT | {"age": np.inf}]
        )
        assert (decisions.arrays, set(decisions.tables)) == (
            {},
            {"predictions", "tied", "missing", "unseen"},
        )
        model.delete([0])
        model.kneighbors(LOANS)
        list(model.predict_stream([{name: column * 20 for name, column in LOANS.items()}]))
        first, failed, *streamed = map(json.loads, path.read_text().splitlines())
        assert (first["prediction"], first["query"]["home"], first["version"]) == (
            {"loan": "refused"},
            'a "boat"\n{}',
            1,
        )
        assert (failed["error"], failed["neighbors"]) == ("column 'age' is infinite", [])
        assert (len(streamed), streamed[-1]["version"], streamed[-1]["neighbors"]) == (
            120,
            2,
            [{"id": 5, "distance": 0}],
        )
        assert path.stat().st_mode & 0o077 == 0
        path.parent.rename(tmp_path / "gone")
        with pytest.raises(UnavailableError, match="audit log"):
            model.predict(LOANS)
