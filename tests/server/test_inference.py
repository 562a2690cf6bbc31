"""The Open Inference Protocol, through NVIDIA's own client."""

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


@pytest.fixture
def remote(client):
    with triton.InferenceServerClient(client.server.address) as connected:
        yield connected


def infer(remote, tensors, outputs=(), **options):
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in tensors.items()
    ]
    return remote.infer(
        "m", inputs, outputs=list(map(triton.InferRequestedOutput, outputs)), **options
    )


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i4", "i8"])
def test_a_matrix(client, remote, dtype):
    client.fit("m", [[0, 0], [3, 4], [9, 9]], ["né", "b", "b"], k=1, ids=[7, 8, 9])
    queries = {"x": np.array([[0, 0], [9, 8]], dtype)}
    assert infer(remote, queries).as_numpy("prediction").tolist() == ["né".encode(), b"b"]
    result = infer(remote, queries, ["probabilities", "ids", "distances"], parameters={"k": 2})
    assert result.as_numpy("probabilities").tolist() == [[0.5, 0.5], [1, 0]]
    assert (result.as_numpy("ids").tolist(), result.as_numpy("distances")[0].tolist()) == (
        [[7, 8], [9, 8]],
        [0, 5],
    )


def test_named_columns_metadata_and_errors(client, remote):
    client.fit("m", {"age": [20, 60, 40], "home": ["rent", "own", "own"]}, [1.5, 2.5, 3.5], k=1)
    assert (remote.is_server_live(), remote.is_server_ready()) == (True, True)
    assert (remote.is_model_ready("m"), remote.is_model_ready("other")) == (True, False)
    assert [(i.name, i.datatype) for i in remote.get_model_metadata("m").inputs] == [
        ("age", "FP64"),
        ("home", "BYTES"),
    ]
    queries = {"home": np.array([b"own", b"rent"], object), "age": np.array([59, np.inf])}
    result = infer(remote, queries, ["prediction", "error"])
    assert (result.as_numpy("prediction")[0], result.as_numpy("error").tolist()) == (
        2.5,
        [b"", b"column 'age' is infinite"],
    )
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*row 1"):
        infer(remote, queries)
    with pytest.raises(InferenceServerException, match="no column 'home'"):
        infer(remote, {"age": np.array([1.0])})
