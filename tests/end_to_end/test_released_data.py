"""What a release stored opens now, and gives the answers that it gave then."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import nearvote
from tests.conftest import serving
from tests.end_to_end.released import write


@pytest.fixture(params=["0.1.0-python3.11", "0.1.0-python3.15"])
def answers(request, tmp_path):
    """The release's answers. Its files are in `tmp_path`."""
    shutil.unpack_archive(Path(write.__file__).with_name(f"{request.param}.zip"), tmp_path)
    return json.loads((tmp_path / "answers.json").read_text())


def test_a_data_directory_opens(answers, tmp_path):
    with serving(data_dir=tmp_path / "data") as client:
        assert write.served_answers(client) == answers["served"]
    with nearvote.open(tmp_path / "data", "faiss") as client:
        assert write.served_answers(client) == answers["served"]
        assert client.model("table").delete(["loan 0"]).deleted == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickled_estimators_load(answers, tmp_path):
    estimators = pickle.loads((tmp_path / "estimators.pickle").read_bytes())
    assert write.estimated_answers(estimators) == answers["estimated"]
