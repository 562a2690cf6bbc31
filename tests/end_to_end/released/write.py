"""Saves what a release stores, and its answers, for test_released_data.py to open again.

Run it with that release installed: `python write.py ARCHIVE.zip`.
"""

import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import nearvote
from nearvote_client import Client

ROWS = np.arange(60)
TABLE = {
    "age": ROWS * 7 % 41 + 20.0,
    "income": np.where(ROWS % 9 == 0, np.nan, ROWS * 13 % 50 * 1000.0),
    "home": [("rent", "own", "büro")[row % 3] for row in ROWS],
    "since": (ROWS * 37 % 101).astype("M8[D]"),
}
LABELS = ["bad" if row % 4 == 0 else "good" for row in ROWS]
MATRIX = (ROWS[:, None] * [3, 5, 7, 11] % 23).astype(np.float32)


def repeatable_write(client):
    """It has a request id, so a later version must give the stored receipt and write nothing."""
    return client.model("matrix").upsert(MATRIX[:3] + 0.5, [1.5, None, 2.5], request_id="once")


def fit_models(client):
    ids = [f"loan {row}" for row in ROWS]
    extras = {"attributes": {"shop": ROWS % 5}, "row_weights": ROWS % 3 + 1.0}
    table = client.fit("table", TABLE, LABELS, ids=ids, class_weights={"bad": 2}, **extras)
    table.delete(ids[5:9])
    table.configure(k=3, weights="distance", scale="robust")
    client.fit("matrix", MATRIX, ROWS / 8, metric="manhattan", aggregate="median")
    client.fit("gower", TABLE, LABELS, metric="gower")
    client.fit("dropped", MATRIX, LABELS)
    client.drop("dropped")


def served_answers(client):
    receipt = repeatable_write(client)
    answers = {"receipt": [receipt.version, receipt.inserted, receipt.left_out, *receipt.new_ids]}
    for info in client.models():
        queries = MATRIX + 0.25 if info.name == "matrix" else TABLE
        found = client.model(info.name).decide(queries, neighbors=True)
        arrays = [array.tolist() for array in (found.predictions, found.ids, found.distances)]
        answers[info.name] = [info.version, info.rows, info.k, info.class_weights, *arrays]
    return answers


def fit_estimators():
    options = {"n_neighbors": 3, "backend": "faiss"}
    return [
        nearvote.KNeighborsClassifier(weights="distance", **options).fit(MATRIX, LABELS),
        nearvote.KNeighborsRegressor(p=1, **options).fit(MATRIX, ROWS / 8),
        nearvote.NearestNeighbors(**options).fit(MATRIX),
    ]


def estimated_answers(estimators):
    classifier, regressor, neighbors = estimators
    queries = MATRIX + 0.25
    arrays = (classifier.predict(queries), regressor.predict(queries), *neighbors.kneighbors())
    return [array.tolist() for array in arrays]


def main(archive):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--port", "0", "--backend", "faiss", "--data-dir", f"{folder}/data"]
        command = [sys.executable, "-m", "nearvote", "serve", *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                ready = next(line for line in server.stderr if '"serving"' in line)
                with Client(json.loads(ready)["address"]) as client:
                    fit_models(client)
                    served = served_answers(client)
            finally:
                server.terminate()
        estimators = fit_estimators()
        Path(folder, "estimators.pickle").write_bytes(pickle.dumps(estimators))
        answers = {"served": served, "estimated": estimated_answers(estimators)}
        Path(folder, "answers.json").write_text(json.dumps(answers))
        shutil.make_archive(archive.removesuffix(".zip"), "zip", folder)


if __name__ == "__main__":
    main(sys.argv[1])
