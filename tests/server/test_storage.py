"""What is acknowledged stays, what is deleted goes, and a fault harms nothing else."""

import shutil
import urllib.request

import numpy as np
import pytest

from nearvote.storage import store
from nearvote_client import (
    DamagedModelError,
    InvalidInputError,
    UnavailableError,
)
from tests.conftest import eventually, serving

X = {"a": [0, 1], "b": [0, 100]}
Y = ["A", "B"]


def stored_bytes(folder):
    contents = []
    for path in folder.rglob("*"):
        try:
            contents.append(path.read_bytes())
        except OSError:  # A folder, or a file that compaction has just removed.
            continue
    return b"".join(contents)


def test_everything_survives_a_restart(tmp_path):
    attributes = {
        "day": np.array(["2026-01-01", "2026-02-01"], "M8[D]"),
        "vip": [True, False],
        "shop": ["x", "y"],
    }
    with serving(data_dir=tmp_path) as client:
        model = client.fit("m", X, {"grade": Y, "loss": [0.5, -1.5]}, attributes=attributes)
        model.configure(k=1, weights="distance")
        extra = {"a": [9.0, 9], "b": [9, 9]}, {"grade": ["C", "C"], "loss": [1, 2]}
        receipt = model.upsert(*extra, attributes=attributes, request_id="once")
        model.delete(receipt.new_ids)
        client.fit("dropped", X, Y)
        client.drop("dropped")
        version = model.info().version
    for _ in range(2):
        with serving(data_dir=tmp_path) as client:
            model = client.model("m")
            assert [(info.name, info.version, info.weights) for info in client.models()] == [
                ("m", version, "distance")
            ]
            assert model.predict({"b": [60], "a": [0]}).tolist() == [["A", 0.5]], "standardised"
            assert (
                model.predict([0, 60], where={"day": "2026-02-01", "vip": False, "shop": "y"})[0, 0]
                == "B"
            )
            assert model.upsert(*extra, attributes=attributes, request_id="once") == receipt
    with serving(data_dir=tmp_path) as client:
        assert client.model("m").upsert(*extra, attributes=attributes).new_ids == range(4, 6)
    assert len(list((tmp_path / "models").iterdir())) == 1


def test_deleted_and_replaced_rows_leave_the_disk_while_serving(tmp_path):
    values = np.random.default_rng(0).standard_normal((3000, 40))
    with serving(data_dir=tmp_path) as client:
        model = client.fit("m", values, values[:, 0])
        secrets = [values[row].tobytes() for row in (5, 6, 7)]
        assert all(secret in stored_bytes(tmp_path) for secret in secrets)
        model.delete([5])
        model.upsert(-values[6:7], [1], ids=[6])
        eventually(
            lambda: [s in stored_bytes(tmp_path) for s in secrets] == [False, False, True],
            "the purge",
        )


def test_a_damaged_model_is_reported_and_the_others_answer(tmp_path):
    with serving(data_dir=tmp_path) as client:
        client.fit("bad", X, Y)
        (data_file,) = tmp_path.glob("models/*/data/*")
        client.fit("good", X, Y, k=1)
    data_file.write_bytes(data_file.read_bytes()[:100])
    with serving(data_dir=tmp_path) as client:
        assert [(info.name, "damaged" in info.error) for info in client.models()] == [
            ("bad", True),
            ("good", False),
        ]
        assert client.model("good").predict([0, 0]) == "A"
        with pytest.raises(DamagedModelError, match="'bad'"):
            client.model("bad")
        client.fit("third", X, Y)
        assert data_file.exists(), "it is kept until it is dropped"
        client.drop("bad")
        assert not data_file.exists()


def test_a_directory_in_use_a_newer_format_and_a_lost_catalogue_are_refused(tmp_path, monkeypatch):
    with serving(data_dir=tmp_path) as client:
        client.fit("m", X, Y)
        with pytest.raises(UnavailableError, match="--server"):
            store.Store(str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(store, "FORMAT_VERSION", 0)
        with pytest.raises(InvalidInputError, match=r"has format 1.*upgrade"):
            store.Store(str(tmp_path))
    shutil.rmtree(tmp_path / "catalogue.lance")
    with pytest.raises(DamagedModelError, match="no catalogue"):
        store.Store(str(tmp_path))
    assert list(tmp_path.glob("models/*/data/*"))


def test_what_an_interrupted_fit_left_is_removed(tmp_path):
    with serving(data_dir=tmp_path):
        leftover = tmp_path / "models" / f"{'0' * 32}.lance" / "data"
        leftover.mkdir(parents=True)
        (leftover / "half.lance").write_text("rows")
        (tmp_path / "models" / "notes.txt").write_text("not ours")
    with serving(data_dir=tmp_path):
        assert [path.name for path in (tmp_path / "models").iterdir()] == ["notes.txt"]


def test_an_object_store(monkeypatch):
    from moto.server import ThreadedMotoServer

    mock = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    mock.start()
    endpoint = f"http://127.0.0.1:{mock.get_host_and_port()[1]}"
    credentials = {
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "EC2_METADATA_DISABLED": "true",
    }
    places = {
        "ENDPOINT": endpoint,
        "ENDPOINT_URL": endpoint,
        "ALLOW_HTTP": "true",
        "REGION": "us-east-1",
    }
    for name, value in (credentials | places).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    try:
        urllib.request.urlopen(urllib.request.Request(f"{endpoint}/bucket", method="PUT")).close()
        with serving(data_dir="s3://bucket/data") as client:
            client.fit("m", X, Y, k=1).upsert([[0, 1]], ["C"], ids=[0])
            client.fit("dropped", X, Y)
            client.drop("dropped")
            with pytest.raises(UnavailableError, match="in use"):
                store.Store("s3://bucket/data")
        with serving(data_dir="s3://bucket/data") as client:
            assert ([info.name for info in client.models()], client.model("m").predict([0, 0])) == (
                ["m"],
                "C",
            )
    finally:
        mock.stop()
