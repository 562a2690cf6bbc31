"""A real server whose disk fills up, or that is killed, keeps what it has acknowledged."""

import itertools
import os
import random
import re
import resource
import shutil
import sys
import threading
import time

import numpy as np
import pytest

from nearvote_client import (
    Client,
    NearvoteError,
    ResourceError,
    UnavailableError,
)
from tests.conftest import serving, skip_without
from tests.processes import NEARVOTE, server_process

X = {"a": [0, 1], "b": [0, 100]}
Y = ["A", "B"]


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
    """Each writer owns 50 ids. A write stamps them all with a rising number, or deletes them."""
    chance = random.Random(0)
    stamps = itertools.count(1)
    n_acknowledged = 0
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
            possible[writer] = {stamp}
            n_acknowledged = n_acknowledged + 1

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

    failures = []
    command = [sys.executable, "-c", EAGER_TO_COMPACT]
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
