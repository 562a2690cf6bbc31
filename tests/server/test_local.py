"""`nearvote.open`. What it shares with the other clients is tested in tests/client."""

import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nearvote
from nearvote import local
from nearvote.model.model import Model
from nearvote.snapshot.snapshot import Snapshot
from nearvote.storage.log import ModelLog
from nearvote_client import (
    Client,
    DamagedModelError,
    DeadlineError,
    InvalidInputError,
    ResourceError,
    Stored,
    UnavailableError,
)
from tests import reference
from tests.commands import run_command
from tests.conftest import serving
from tests.processes import NEARVOTE, ROOT, environment

ROWS = np.random.default_rng(0).standard_normal((300, 3))
LABELS = np.where(ROWS[:, 0] > 0, "high", "low")


@pytest.fixture
def opened():
    with nearvote.open(backend="faiss") as client:
        yield client


@pytest.fixture
def stored(tmp_path):
    """A data directory with the models "a" and "b"."""
    with nearvote.open(tmp_path / "data", "faiss") as client:
        client.fit("a", {"x": ROWS[:, 0], "town": LABELS}, LABELS, k=1).delete([0])
        client.fit("b", ROWS, ROWS[:, 0], k=2)
    return tmp_path / "data"


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, text=True, env=environment(), timeout=240)


def test_a_server_serves_the_same_directory_once_it_is_closed(stored):
    with nearvote.open(stored, "faiss") as client:
        assert type(client) is Client
        expected = client.model("b").kneighbors(ROWS)
        with pytest.raises(UnavailableError, match="in use"), serving(data_dir=stored):
            pass
    with pytest.raises(UnavailableError, match="closed"):
        client.models()
    with serving(data_dir=stored) as remote:
        assert np.array_equal(remote.model("b").kneighbors(ROWS), expected)


def test_a_client_that_is_dropped_gives_its_directory_up(stored):
    model = nearvote.open(stored, "faiss").model("b")
    assert model.info().rows == 300, "the model's handle keeps the client open"
    del model
    with nearvote.open(stored, "faiss") as client:
        assert len(client.models()) == 2


def test_a_failure_to_open_names_its_cause_and_remedy(stored, tmp_path, monkeypatch):
    with nearvote.open(stored, "faiss"), pytest.raises(UnavailableError, match=r"close\(\) that"):
        nearvote.open(stored, "faiss")
    with pytest.raises(InvalidInputError, match="unknown backend 'gpu'"):
        nearvote.open(backend="gpu")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInputError, match="data_dir is empty"):
        nearvote.open("")
    monkeypatch.setitem(sys.modules, "nearvote_kernels.cuda.backend", None)
    with pytest.raises(UnavailableError, match="the cuda backend cannot load"):
        nearvote.open(backend="cuda")


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_it_opens_no_socket():
    code = """
import pathlib, nearvote
model = nearvote.open(backend="faiss").fit("m", [1, 2], ["a", "b"], k=1)
print(*model.predict([2]), *(path.resolve() for path in pathlib.Path("/proc/self/fd").iterdir()))
"""
    prediction, _, _, _, *descriptors = run_python(code).split()
    assert prediction == "b"
    assert [name for name in descriptors if "socket:" in name] == []


def test_answers_equal_those_of_a_server_in_any_blocks(opened, client, monkeypatch):
    monkeypatch.setattr(local, "_CELLS_AT_ONCE", 100)
    table = {"x": ROWS[:, 0], "y": ROWS[:, 1], "town": LABELS}
    queries = {name: column.astype(object) for name, column in table.items()}
    queries["x"][[7, 250]] = None, "seven"
    queries["town"][100] = "unheard of"
    models = [
        each.fit("m", table, {"side": LABELS, "z": ROWS[:, 2]}, attributes={"n": range(300)})
        for each in (opened, client)
    ]
    for rows, options in (
        (queries, {"probabilities": True, "coverage": 0.8, "abstain": 0.9, "quantiles": [0.5]}),
        (queries, {"neighbors": True, "where": {"n": np.arange(300) * 2}}),
        (Stored(range(-1, 299)), {"neighbors": True}),
    ):
        ours, theirs = (model.decide(rows, **options) for model in models)
        assert ours.errors
        assert repr(ours.errors) == repr(theirs.errors)
        np.testing.assert_equal(
            (ours.tables, ours.arrays, ours.labels), (theirs.tables, theirs.arrays, theirs.labels)
        )


def test_the_search_reads_the_callers_own_array(opened, monkeypatch):
    model = opened.fit("m", ROWS, LABELS)
    search = Snapshot.search
    are_shared = []

    def spy(snapshot, queries, *arguments):
        are_shared.append(np.shares_memory(queries.values, ROWS))
        return search(snapshot, queries, *arguments)

    monkeypatch.setattr(Snapshot, "search", spy)
    model.predict(ROWS)
    assert are_shared == [True]
    assert ROWS.flags.writeable


def test_a_fit_holds_no_copy_but_the_models_own(opened):
    values = np.random.default_rng(0).standard_normal((40_000, 250), np.float32)
    tracemalloc.start()
    model = opened.fit("m", values, values[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.info().bytes + 0.7 * values.nbytes


def test_threads_share_a_client(opened):
    model = opened.fit("m", ROWS, LABELS)
    nearest = reference.nearest(reference.keys(ROWS, ROWS), 3)[1]

    def work(number):
        far_away = np.full(3, 100.0 + number)
        model.upsert([far_away], [f"class {number}"], ids=[1000 + number])
        assert model.predict(far_away, k=1).tolist() == [f"class {number}"]
        rows = slice(number, number + (1 if number % 2 else 200))
        assert np.array_equal(model.kneighbors(ROWS[rows], 3)[1], nearest[rows])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(64)))
    assert model.info().rows == 364


def test_timeouts_and_a_full_memory_are_the_usual_errors(opened, monkeypatch):
    model = opened.fit("m", ROWS, LABELS)
    for call in (model.predict, model.distances, lambda rows, timeout: model.info(timeout=timeout)):
        with pytest.raises(DeadlineError):
            call(ROWS, timeout=0)
    monkeypatch.setattr(Snapshot, "search", lambda *_: bytearray(1 << 62))
    with pytest.raises(ResourceError):
        model.predict(ROWS)


def test_closing_ends_an_upload_and_stores_nothing(stored):
    client = nearvote.open(stored, "faiss")

    def batches():
        yield ROWS, LABELS
        client.close()
        yield ROWS, LABELS

    with pytest.raises(UnavailableError, match="closed"):
        client.fit_stream("late", batches())
    with nearvote.open(stored, "faiss") as client:
        assert [info.name for info in client.models()] == ["a", "b"]


def interrupt_at(step, call):
    """Press Ctrl-C as a call enters its nth function. Return False if it has fewer."""
    n_left = step

    def count(frame, event, argument):
        nonlocal n_left
        n_left -= event == "call" and frame.f_code.co_filename.startswith(str(ROOT))
        if n_left < 0:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(count)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert n_left >= 0, "the interrupt was lost"
    return False


@pytest.fixture
def ctrl_c():
    """A shell starts a background job with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.predict(ROWS[0]),
        lambda model: model.predict(ROWS),
        lambda model: model.distances(ROWS[:2]),
        lambda model: model.upsert(ROWS[:2] + 50, ["new", "new"]),
    ],
    ids=["one row", "bulk", "distances", "upsert"],
)
def test_ctrl_c_at_any_moment_leaves_the_client_whole(opened, ctrl_c, call):
    model = opened.fit("m", ROWS, LABELS, k=1)

    def check():
        assert model.info().rows % 2 == 0, "half of a write was made"
        assert model.predict(ROWS[0]) == LABELS[0]
        assert np.array_equal(model.predict(ROWS[:70]), LABELS[:70])
        assert model.delete([-1]).deleted == 0

    step = 0
    with ThreadPoolExecutor(1) as other_thread:
        while interrupt_at(step, lambda: call(model)):
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            other_thread.submit(check).result(60)
            step += 1
    assert step > 50


def test_ctrl_c_ends_a_long_job_after_its_slice(opened, ctrl_c, monkeypatch):
    model = opened.fit("m", ROWS, LABELS)
    search = Snapshot.search
    searched = []

    def interrupted(snapshot, queries, *arguments):
        searched.append(len(queries))
        signal.raise_signal(signal.SIGINT)
        return search(snapshot, queries, *arguments)

    monkeypatch.setattr(Snapshot, "search", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.predict(np.tile(ROWS, (100, 1)))
    assert searched == [256]


def test_ctrl_c_in_the_callers_generator_is_raised_there(opened, ctrl_c):
    reached = []

    def batches():
        yield ROWS, LABELS
        yield ROWS, LABELS
        signal.raise_signal(signal.SIGINT)
        reached.append("the line after the interrupt")

    with pytest.raises(KeyboardInterrupt):
        opened.fit_stream("m", batches())
    assert (reached, opened.models(), opened.info().memory_used_bytes) == ([], [], 0)


def test_a_programs_own_handler_runs_once_the_call_is_done(opened, ctrl_c, monkeypatch):
    model = opened.fit("m", ROWS, LABELS, k=1)
    handled = threading.Event()
    signal.signal(signal.SIGINT, lambda *_: handled.set())
    search = Snapshot.search
    monkeypatch.setattr(
        Snapshot, "search", lambda *given: signal.raise_signal(signal.SIGINT) or search(*given)
    )
    assert np.array_equal(model.predict(np.tile(ROWS, (2, 1))), np.tile(LABELS, 2))
    assert handled.is_set()


def test_a_forked_child_is_told_why_and_leaves_the_parent_alone(stored):
    code = """
import os, sys, warnings, nearvote
warnings.simplefilter("ignore")
def attempt(call):
    try:
        call()
    except Exception as error:
        print(type(error).__name__, error, flush=True)
client = nearvote.open(sys.argv[1], "faiss")
model = client.model("b")
if not os.fork():
    attempt(lambda: model.predict([0, 0, 0]))
    client.close()
    del client, model
    os._exit(0)
os.wait()
attempt(lambda: nearvote.open(sys.argv[1], "faiss"))
print(model.delete([1]).deleted)
"""
    in_child, second_owner, deleted = run_python(code, stored).splitlines()
    assert in_child.startswith("UnavailableError this client was opened before a fork")
    assert "in use" in second_owner
    assert deleted == "1"


@pytest.fixture
def loads(monkeypatch):
    """The number of rows in each model that has been loaded."""
    restore = Model.restore
    seen = []

    def spy(*arguments):
        model = restore(*arguments)
        seen.append(model.snapshot.n_rows)
        return model

    monkeypatch.setattr(Model, "restore", spy)
    return seen


def test_a_command_loads_only_the_model_that_it_names(stored, loads, monkeypatch):
    embedded = f"--data-dir {stored} --backend faiss"
    with monkeypatch.context() as patch:
        patch.delattr(ModelLog, "read_values")
        listed = run_command(f"models {embedded}")
    assert [line.split()[:2] for line in listed.splitlines()[1:]] == [["a", "299"], ["b", "300"]]
    assert loads == []
    run_command(f"configure b --k 3 {embedded}")
    run_command(f"drop a {embedded}")
    assert loads == [300]


def test_a_model_is_described_alike_before_and_after_its_one_load(stored, loads):
    with nearvote.open(stored, "faiss") as client, ThreadPoolExecutor(4) as pool:
        before = client.models()[0]
        after, *_ = pool.map(lambda name: client.model(name).info(), ["a"] * 4)
    assert loads == [299]
    assert vars(before) == vars(after) | {"bytes": 0}


def test_a_damaged_model_is_listed_with_its_error(stored):
    for path in stored.glob("models/*/data/*"):
        path.write_bytes(b"spoiled")
    with nearvote.open(stored, "faiss") as client:
        assert ["is damaged" in info.error for info in client.models()] == [True, True]
        with pytest.raises(DamagedModelError, match="'a'"):
            client.model("a")
        client.drop("a")
        assert [info.name for info in client.models()] == ["b"]


def test_commands_work_under_a_long_temporary_directory(stored, tmp_path):
    folder = tmp_path / ("long" * 40)
    folder.mkdir()
    command = [*NEARVOTE, "delete", "b", "1", "--data-dir", stored, "--backend", "faiss"]
    output = subprocess.check_output(command, text=True, env=environment(TMPDIR=str(folder)))
    assert output == "b: 1 deleted, 0 not found\n"
