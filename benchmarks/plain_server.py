"""The peer that users write today: grpcio around a flat Faiss index.

It speaks enough of the same protocol.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import faiss
import grpc
import numpy as np

from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.v1.service_pb2_grpc import NearVoteServicer, add_NearVoteServicer_to_server
from nearvote_client.wire import read_array, write_table

from .workloads import gaussian

K = 10
N_CLASSES = 10


def labelled_rows(n_rows: int, n_values: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, their labels, and some queries."""
    rows, queries = gaussian(n_rows, n_values, 4000)
    return rows, np.arange(n_rows) % N_CLASSES, queries


class Plain(NearVoteServicer):
    def __init__(self, rows: np.ndarray, labels: np.ndarray) -> None:
        self._index = faiss.IndexFlatL2(rows.shape[1])
        self._labels = labels
        self._index.add(rows)

    def Predict(self, query: pb.Query, context: object) -> pb.Answer:
        votes = self._labels[self._index.search(read_array(query.table.columns[0].values), K)[1]]
        answer = pb.Answer(rows=len(votes), last=not query.more)
        write_table(
            answer.predictions,
            {"label": (votes[:, :, None] == np.arange(N_CLASSES)).sum(1).argmax(1)},
        )
        return answer

    def PredictStream(self, queries, context: object):
        return (self.Predict(query, context) for query in queries)


if __name__ == "__main__":
    faiss.cvar.distance_compute_blas_threshold = (
        500  # Its default keeps BLAS from batches that gain by it.
    )
    server = grpc.server(ThreadPoolExecutor(8))
    add_NearVoteServicer_to_server(Plain(*labelled_rows(*map(int, sys.argv[1:]))[:2]), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    sys.stdin.read()  # It ends with the benchmark.
    server.stop(0)
