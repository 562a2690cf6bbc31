"""What is acknowledged stays, what is deleted goes, and a fault harms nothing else."""

import itertools
import os
import random
import re
import resource
import shutil
import sys
import threading
import time
import urllib.request

import numpy as np
import pytest

from nearvote.storage import store
from nearvote_client import (
    Client,
    DamagedModelError,
    InvalidInputError,
    NearvoteError,
    ResourceError,
    UnavailableError,
)
from tests.conftest import eventually, serving, skip_without
from tests.processes import NEARVOTE, server_process

X, Y = {"a": [0, 1], "b": [0, 100]}, ["A", "B"]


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


def test_a_write_that_the_disk_refuses_leaves_the_model_intact(tmp_path):
    skip_without(sys.platform == "linux", "prlimit")
    values = np.random.default_rng(0).standard_normal((20_000, 20))
    with (
        server_process("--data-dir", tmp_path, "--backend", "faiss") as server,
        Client(server.address) as client,
    ):
        model = client.fit("m", values[:10], values[:10, 0], k=1)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))
        for write in (model.upsert, lambda *rows: client.fit("m", *rows, replace=True)):
            with pytest.raises(ResourceError, match="disk is full"):
                write(values, values[:, 0])
        assert (model.info().rows, model.predict(values[3])) == (10, values[3, 0])
        model.upsert(values[10:11], [1.5])
    with serving(data_dir=tmp_path) as client:
        assert client.model("m").info().rows == 11


def test_files_are_synced_before_the_reply(tmp_path):
    skip_without(shutil.which("strace"), "strace")
    trace = tmp_path / "trace"
    command = [
        "strace",
        "-f",
        "-y",
        "-ttt",
        "--seccomp-bpf",
        "-e",
        "trace=fsync",
        "-o",
        trace,
        *NEARVOTE,
    ]
    spans = []
    with (
        server_process(
            "--data-dir", tmp_path / "data", "--backend", "faiss", command=command
        ) as server,
        Client(server.address) as client,
    ):
        for write in (
            lambda: client.fit("m", X, Y),
            lambda: client.model("m").upsert(X, Y),
            lambda: client.model("m").delete([0]),
            lambda: client.drop("m"),
        ):
            start = time.time()
            write()
            spans.append((start, time.time()))
    syncs = re.findall(r"(\d+\.\d+) fsync\(\d+<(.*?)>", trace.read_text())
    for (start, end), datasets in zip(
        spans, ["models|catalogue", "models", "models", "catalogue"], strict=True
    ):
        synced = "\n".join(path for when, path in syncs if start <= float(when) <= end)
        for dataset in datasets.split("|"):
            for part in (r"data/\S+", "data", r"_versions/\d+\.manifest\S*", "_versions"):
                assert re.search(rf"/{dataset}\S*/{part}$", synced, re.MULTILINE), (dataset, part)


EAGER_TO_COMPACT = """
from nearvote.cli import main
from nearvote.model import compaction
compaction._SECONDS_BETWEEN_PURGES = compaction._IDLE_RATIO = 0
main()
"""


def test_kill_9_loses_no_acknowledged_write_and_shows_no_half_batch(tmp_path):
    """Each writer owns 50 ids. A write stamps them all with a rising number, or deletes them all."""
    chance, stamps, n_acknowledged = random.Random(0), itertools.count(1), 0
    possible = {writer: {None} for writer in range(3)}
    refits = {None}

    def ids_of(writer):
        return np.arange(50) + 1000 * (writer + 1)

    def write(model, writer):
        nonlocal n_acknowledged
        for _ in range(100_000):
            stamp = next(stamps) if chance.random() < 0.8 else None
            possible[writer].add(stamp)
            ids = ids_of(writer)
            model.upsert(ids * 1.0, np.full(50, stamp), ids=ids) if stamp else model.delete(ids)
            possible[writer], n_acknowledged = {stamp}, n_acknowledged + 1

    def refit(client):
        nonlocal refits
        for rows in itertools.islice(stamps, 100_000):
            refits.add(rows := 1 + rows % 5000)
            client.fit("refitted", np.zeros(rows), np.zeros(rows), task="regress", replace=True)
            refits = {rows}

    def until_killed(job, *arguments):
        try:
            job(*arguments)
        except UnavailableError:
            return
        except NearvoteError as error:
            failures.append(error)

    failures, command = [], [sys.executable, "-c", EAGER_TO_COMPACT]
    for turn in range(1 + int(os.environ.get("KILL_ROUNDS", "4"))):
        with (
            server_process("--data-dir", tmp_path, "--backend", "faiss", command=command) as server,
            Client(server.address, timeout=60) as client,
        ):
            model = (
                client.model("m")
                if turn
                else client.fit("m", -np.arange(900.0), np.zeros(900), k=1, task="regress")
            )
            for writer in possible:
                found = model.decide(ids_of(writer) * 1.0, radius=0)
                (state,) = {
                    None if row in found.errors else found.predictions[row] for row in range(50)
                }
                assert state in possible[writer]
                possible[writer] = {state}
            rows = {info.name: info.rows for info in client.models()}
            assert rows["m"] == 900 + 50 * sum(states != {None} for states in possible.values())
            assert rows.get("refitted") in refits
            assert len(list((tmp_path / "models").glob("*/data"))) == len(rows)
            jobs = [(refit, client), *((write, model, writer) for writer in possible)]
            threads = [threading.Thread(target=until_killed, args=job) for job in jobs]
            for thread in threads:
                thread.start()
            time.sleep(chance.uniform(0.05, 0.8))
            server.kill()
            server.wait()
            for thread in threads:
                thread.join()
    assert not failures
    assert n_acknowledged > 0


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
