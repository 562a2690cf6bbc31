"""Raw tables: mixed columns, gaps, roles and weights."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from nearvote_client import InvalidInputError, RowError
from tests.conftest import serving

pytestmark = pytest.mark.every_handle

JAN = datetime.date(2024, 1, 1)
JUNE = datetime.date(2024, 6, 1)
PAST = {
    "age": [30, 50, None, 40],
    "home": ["rent", "own", "rent", None],
    "since": [JAN, JUNE, JUNE, None],
    "insured": [True, False, None, True],
    "habits": [[0.0, 1.0], [1.0, 0.0], [1.0, 1.0], [0.0, 0.0]],
}
RECORDS = [dict(zip(PAST, row, strict=True)) for row in zip(*PAST.values(), strict=True)]


def flagged(table):
    return {name: np.flatnonzero(rows).tolist() for name, rows in table.items()}


@pytest.mark.parametrize(
    "table",
    [
        PAST,
        RECORDS,
        pd.DataFrame(PAST),
        pd.DataFrame(PAST).convert_dtypes(),
        pl.DataFrame(PAST),
        pa.table(PAST),
    ],
    ids=["dict", "records", "pandas", "nullable pandas", "polars", "arrow"],
)
def test_every_kind_of_table_gives_the_same_model(client, table):
    model = client.fit("m", table, list("ABCD"), k=1)
    plain = client.fit("plain", PAST, list("ABCD"))
    assert list(model.info().roles.values()) == ["number", "category", "date", "boolean", "vector"]
    assert np.array_equal(model.distances(table), plain.distances(PAST))
    decisions = model.decide(table)
    assert decisions.predictions.tolist() == list("ABCD")
    assert flagged(decisions.missing) == {"age": [2], "since": [3], "insured": [2], "home": [3]}


@given(st.integers(0, 2**32), st.integers(0, 14), st.integers(1, 3))
def test_distances_are_those_of_impute_one_hot_and_scale(client, seed, n_numbers, n_categories):
    generator = np.random.default_rng(seed)
    numbers = {f"n{i}": generator.normal(i, 10**i, 51) for i in range(n_numbers)}
    words = {
        f"w{i}": generator.choice(list("aaaabcd"), 51).astype(object) for i in range(n_categories)
    }
    table = pd.DataFrame({"full": generator.random(51)} | numbers | words)
    for name in (*numbers, *words):
        table.loc[generator.choice(51, 4, replace=False), name] = (
            None  # An odd number are left, with one median.
        )
    encoded = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["full", *numbers]),
        (
            make_pipeline(
                SimpleImputer(strategy="most_frequent"), OneHotEncoder(sparse_output=False)
            ),
            list(words),
        ),
    ).fit_transform(table)
    model = client.fit("m", table, generator.random(51), replace=True)
    expected = np.sort(cdist(encoded, encoded), axis=1)[:, :5]
    np.testing.assert_allclose(model.kneighbors(table[table.columns[::-1]])[0], expected, atol=1e-9)


def test_columns_match_by_name_and_spelling_does_not_matter(any_client):
    model = any_client.fit(
        "m", {"age": [30, 60], "income": [60, 30], "home": ["rent", "own"]}, ["A", "B"], k=1
    )
    decisions = model.decide(
        {"INCOME": ["60"], "notes": object(), " Age": [30], "home": [" Rent "]}, neighbors=True
    )
    assert (decisions.predictions, decisions.distances, decisions.unseen) == ("A", 0, {})
    assert model.kneighbors([[60, 30, "own"]])[0] == model.kneighbors([60, 30, "own"])[0] == 0
    with pytest.raises(InvalidInputError, match="no column 'income'"):
        model.predict({"age": [30], "home": ["own"]})


def test_a_bad_record_fails_alone(client):
    model = client.fit("m", PAST, list("ABCD"), k=1)
    misspelled = {name.replace("home", "hme"): cell for name, cell in RECORDS[0].items()}
    changes = [
        {"age": "old"},
        {"since": "soon"},
        {"since": 5},
        {"habits": [1]},
        {"habits": None},
        {"age": np.inf},
    ]
    decisions = model.decide([misspelled, *(RECORDS[0] | change for change in changes), RECORDS[1]])
    causes = [
        "no key 'home'",
        "'old', which is not a number",
        "'soon'",
        "'5'",
        "not 2 numbers",
        "missing",
        "infinite",
    ]
    assert [
        cause in error.reason
        for cause, error in zip(causes, decisions.errors.values(), strict=True)
    ] == [True] * 7
    assert decisions.predictions[-1] == "B"
    with pytest.raises(RowError, match=r"row 4: .*'home'"):
        client.fit("n", [*RECORDS, misspelled], list("ABCDE"))


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_a_row_with_no_value_is_an_error(client, metric):
    rows = {"age": [1, 2, None], "home": ["a", "b", " "]}
    model = client.fit(
        "m", {name: cells[:2] for name, cells in rows.items()}, ["A", "B"], k=1, metric=metric
    )
    assert [str(error) for error in model.decide(rows).errors.values()] == [
        "row 2: every feature is missing"
    ]
    with pytest.raises(RowError, match="row 2: every feature is missing"):
        model.upsert(rows, ["A", "B", "C"])


def test_an_unseen_category_is_far_from_all_until_it_is_added(any_client):
    model = any_client.fit("m", {"home": ["rent", "own"]}, ["A", "B"], k=2)
    decisions = model.decide({"home": ["boat", "own"]}, neighbors=True)
    assert (decisions.distances.tolist(), flagged(decisions.unseen)) == (
        [[2**0.5] * 2, [0, 2**0.5]],
        {"home": [0]},
    )
    model.upsert({"home": ["Boat"]}, ["C"])
    decisions = model.decide({"home": ["boat"]}, k=1)
    assert (decisions.predictions, decisions.unseen) == ("C", {})


def test_gower(any_client):
    model = any_client.fit("m", [[30, "rent"], [50, "own"]], ["A", "B"], k=1, metric="gower")
    decisions = model.decide([[31, "boat"]], neighbors=True)
    assert (decisions.predictions, decisions.distances, flagged(decisions.unseen)) == (
        "A",
        0.525,
        {"1": [0]},
    )
    rows = {"age": [20, 60, 50], "home": ["rent", "own", None], "debt": [None, 1, 9]}
    query = {"age": [30], "home": ["own"], "debt": [5]}
    model = any_client.fit("n", rows, list("ABC"), k=1, metric="gower")
    assert model.distances(query).tolist() == [[0.625, 1.25 / 3, 0.5]]
    model = any_client.fit("w", rows, list("ABC"), k=3, metric="gower", feature_weights={"home": 3})
    assert model.kneighbors(query)[0].tolist() == [[1.25 / 5, 0.5, 3.25 / 4]]


def test_many_categories_cost_no_more_than_a_few(any_client):
    shops = np.array([f"shop {i}" for i in range(50_000)], object)[np.arange(60_000) % 50_000]
    model = any_client.fit(
        "m", {"shop": shops, "x": np.arange(60_000) / 7}, np.arange(60_000) / 2, k=1
    )
    assert model.info().categories == {"shop": 50_000}
    assert model.info().bytes < 250 * 60_000
    assert model.predict({"shop": ["shop 49999"], "x": [7000]}) == 49_999 / 2


def test_roles(client):
    generator = np.random.default_rng(0)
    table = {
        "customer_id": generator.permutation(1000)[:40],
        "Unnamed: 0": np.arange(40),
        "person": [f"person {i % 39}" for i in range(40)],
        "country": ["UK"] * 39 + [None],
        "fax": [None] * 40,
        "paid": generator.permutation(1000)[:40],
        "store_id": np.arange(40) % 3,
        "grade": pd.Categorical(np.arange(40) % 3),
        "zip": ["00501", "95838"] * 20,
        "opened": ["2024-01-31", "2024-02-01T10:00:00+01:00"] * 20,
        "region": ["NA", "EU"] * 20,
    }
    model = client.fit("m", table, np.arange(40) % 2)
    roles = ["identifier"] * 3 + [
        "constant",
        "empty",
        "number",
        *["category"] * 3,
        "date",
        "category",
    ]
    assert (list(model.info().roles.values()), model.info().categories["region"]) == (roles, 2)
    used = {name: table[name] for name in model.info().features} | {
        "store_id": table["store_id"] * 1.0
    }
    assert model.kneighbors(used, k=1)[0].tolist() == [[0]] * 40
    asked = client.fit(
        "n", table, np.arange(40) % 2, features=["person", "country", "paid"], categories=["paid"]
    )
    assert asked.info().roles == dict.fromkeys(["person", "country", "paid"], "category")


@pytest.mark.parametrize("column", [[1, 2, "thre"], ["1.5", "2", "thre"]])
def test_one_bad_cell_does_not_make_a_category(client, column):
    with pytest.raises(RowError, match="row 2: column 'x' is 'thre', among numbers"):
        client.fit("m", {"x": column}, list("ABC"))


@pytest.mark.parametrize(
    "series", [list, pa.array, pl.Series, lambda cells: pd.Series(cells).convert_dtypes()]
)
@pytest.mark.parametrize("labels", [[None, 7, 8], [None, True, False], [None, "a", "b"]])
def test_rows_with_no_target_are_left_out_and_counted(client, labels, series):
    model = client.fit("m", [[0], [1], [2]], series(labels), k=1, task="classify")
    assert (model.info().rows, model.info().left_out, model.kneighbors([[0]])[1]) == (2, 1, 1)
    assert repr(model.predict([[0], [2]]).tolist()) == repr(labels[1:])
    receipt = model.upsert([[5], [6], [7]], series(labels))
    assert (receipt.inserted, receipt.left_out, receipt.new_ids) == (2, 1, range(3, 6))
    with pytest.raises(RowError, match="row 2: column 0 is missing"):
        model.upsert([[5], [6], [np.nan]], series(labels))


def test_a_batch_whose_column_is_empty_takes_the_others_type(client):
    batches = [
        ({"x": [1], "home": [None], "on": [None]}, ["A"]),
        ({"x": [2, 3], "home": ["a", "b"], "on": [JAN, JUNE]}, ["B", "C"]),
    ]
    assert list(client.fit_stream("m", batches).info().roles.values()) == [
        "number",
        "category",
        "date",
    ]


def test_row_weights(any_client):
    model = any_client.fit("m", [1, 2, 3], ["A", "A", "B"], row_weights=[1, 1, 6], k=3)
    assert (model.predict([0]), model.predict_proba([0]).tolist()) == ("B", [[0.25, 0.75]])
    model.upsert([0], ["C"])
    assert model.predict_proba([0], k=4).tolist() == [[2 / 9, 6 / 9, 1 / 9]]
    assert any_client.fit("n", [1, 2], [10.5, 20.5], row_weights=[3, 1], k=2).predict([0]) == 13


def test_class_weights(any_client):
    labels = ["ok"] * 4 + ["fraud"] + ["ok"] * 86 + ["fraud"] * 9
    model = any_client.fit("m", np.arange(100), labels, class_weights="balanced")
    assert (model.predict([-1]), model.predict_proba([-1])[0, 0]) == (
        "fraud",
        pytest.approx(9 / 13),
    )
    assert model.decide([-1], k=10).tied.tolist() == [True]
    assert model.predict_proba([-1], class_weights={"fraud": 4}).tolist() == [[0.5, 0.5]]
    model.configure(class_weights="none")
    assert (model.predict([-1]), model.info().class_weights) == ("ok", "none")


def test_feature_weights(any_client):
    table = {"x": [0, 3], "y": [0, 1], "home": ["a", "b"]}
    model = any_client.fit(
        "m", table, ["A", "B"], scale="none", feature_weights={"x": 0, "y": 7, "home": 4}
    )
    assert model.distances(table).tolist() == [[0, 9], [9, 0]]
    assert any_client.fit("n", [[1, 1]], ["A"], feature_weights=[3, 4]).distances([[0, 0]]) == 5


def test_pca_agrees_with_scikit_learn_and_not_with_its_batch(any_client):
    generator = np.random.default_rng(0)
    values = generator.standard_normal((300, 6)) @ generator.standard_normal(
        (6, 90)
    ) + generator.random((300, 90))
    model = any_client.fit("m", values, values[:, 0], pca=4, scale="standard")
    projected = PCA(4, svd_solver="full").fit_transform(StandardScaler().fit_transform(values))
    distances = model.distances(values)
    np.testing.assert_allclose(distances, cdist(projected, projected), atol=1e-6)
    assert np.array_equal(model.distances(values[7:8]), distances[7:8])
    assert not np.diag(distances).any()
    values[1, 80] = np.nan
    assert [str(error) for error in model.decide(values).errors.values()] == [
        "row 1: column 80 is missing (NaN)"
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": "none"},
        {"metric": "gower"},
        {"pca": 2},
        {"features": ["home"]},
        {"row_weights": [1, 2, 3, 4]},
    ],
    ids=str,
)
def test_a_restart_changes_no_answer(tmp_path, options):
    queries = [*RECORDS, RECORDS[0] | {"home": "boat"}, RECORDS[0] | {"home": "tent"}]

    def answers(model):
        decisions = model.decide(queries[:3] + queries[4:], neighbors=True, probabilities=True)
        return (
            decisions.distances.tolist(),
            decisions.probabilities.tolist(),
            flagged(decisions.unseen),
        )

    with serving(data_dir=tmp_path) as client:
        past = PAST | {"home": ["rent", "own", "rent", "own"]} if "features" in options else PAST
        model = client.fit("m", past, list("ABAB"), k=3, class_weights={"A": 2}, **options)
        model.upsert(queries[4:5], ["C"])
        model.delete([0])
        before = answers(model)
    with serving(data_dir=tmp_path) as client:
        assert answers(client.model("m")) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["agee"]}, "no column 'agee'"),
        ({"feature_weights": {"agee": 1}}, "'agee', which is not a feature"),
        ({"feature_weights": {"age": -1}}, "must be 0, or from"),
        ({"class_weights": {"Z": 2}}, "'Z', which is not a class"),
        ({"class_weights": "heavy"}, "class_weights cannot be"),
        ({"row_weights": [1, 1, 0, 1]}, "row 2: the row weight must be"),
        ({"pca": 9}, "pca must be from 1 to 4"),
        ({"pca": 2, "metric": "gower"}, "cannot be used with gower"),
        (
            {"metric": "cosine", "features": ["home"]},
            "needs a numeric feature|every feature is missing",
        ),
    ],
)
def test_bad_options_name_their_cause(client, options, message):
    with pytest.raises(InvalidInputError, match=message):
        client.fit("m", PAST, list("ABCD"), **options)
    assert client.models() == []
