import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from nearvote_client import InvalidInputError, wire
from nearvote_client.arrays import as_array
from nearvote_client.v1 import data_pb2
from tests.processes import environment

pytestmark = pytest.mark.every_handle

COLUMNS = {"age": [30, 60], "income": [60.0, 30.0]}
RECORDS = [{"age": 30, "income": 60.0}, {"age": 60, "income": 30.0}]


@pytest.mark.parametrize(
    "table", [COLUMNS, RECORDS, pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS), pa.table(COLUMNS)]
)
@pytest.mark.parametrize("series", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_tables_match_by_name(client, table, series):
    model = client.fit("m", table, series(["A", "B"]), ids=series(["x", "y"]), k=1)
    assert model.predict(table).tolist() == ["A", "B"]
    assert model.kneighbors({"income": 60, "notes": object(), "age": 30})[1].tolist() == [["x"]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([1, "a"], "row 1"),
        ([2**64], "does not fit"),
        ([1, 2**63], "does not fit"),
        (np.uint64([2**63]), "does not fit"),
        (np.zeros((1, 1, 1)), "3 dimensions"),
        ([1j], "not supported"),
    ],
)
def test_no_value_is_silently_changed(given, message):
    with pytest.raises(InvalidInputError, match=message):
        as_array(given, "it")


SHAPES = arrays.array_shapes(max_dims=2, min_side=0)


@given(
    arrays.arrays(st.sampled_from(["<f4", "<f8", "<i8", "?", "<M8[us]"]), SHAPES)
    | arrays.arrays(object, SHAPES, elements=st.text() | st.none())
)
def test_arrays_cross_the_wire_unchanged(array):
    wire.write_array(message := data_pb2.Array(), array, may_be_missing=True)
    np.testing.assert_array_equal(wire.read_array(message), array, strict=True)
    assert [
        row for part in wire.cut(len(array), [array], 400_000) for row in range(len(array))[part]
    ] == [*range(len(array))]


@given(
    st.integers(0, 8),
    st.lists(st.integers(-1, 3) | st.just(2**62), max_size=3),
    st.binary(max_size=24),
)
def test_a_malformed_array_is_refused(kind, shape, content):
    try:
        array = wire.read_array(data_pb2.Array(type=kind, shape=shape, data=content))
    except InvalidInputError:
        return
    assert list(array.shape) == shape
    assert array.size <= len(content)


def test_the_client_is_thin():
    code = (
        "import sys, nearvote_client;"
        "print(*{name.split('.')[0] for name in sys.modules} - sys.stdlib_module_names)"
    )
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], text=True, env=environment()
    ).split()
    assert {name for name in loaded if "_" not in name} <= {"numpy", "grpc", "google"}
