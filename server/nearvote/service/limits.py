"""What the service accepts. `GetServerInfo` publishes all of these."""

from nearvote_kernels import MAX_FEATURES, MAX_K

from ..evaluation.tuning import MAX_TRIALS
from ..features.projection import MAX_LOADINGS
from ..query.request import MAX_EXPLAINED_CELLS, MAX_QUANTILES
from ..scheduler.bulk import MAX_BULK_BYTES
from ..scheduler.interactive import MAX_WAITING_ROWS
from ..snapshot.definition import MAX_FIELDS

MAX_MESSAGE_BYTES = 16 << 20
MAX_MESSAGE_ROWS = 1 << 20
MAX_PLAIN_CELLS = 1 << 20
MAX_UNARY_ANSWER_BYTES = (4 << 20) - 1024
MAX_CALLS = 1024
MAX_STREAMS = 512
"""So that streams cannot crowd out unary calls and health checks."""

PUBLISHED = {
    "k": MAX_K,
    "features": MAX_FEATURES,
    "targets_and_attributes": MAX_FIELDS,
    "pca_loadings": MAX_LOADINGS,
    "quantiles": MAX_QUANTILES,
    "explained_values": MAX_EXPLAINED_CELLS,
    "trials": MAX_TRIALS,
    "message_bytes": MAX_MESSAGE_BYTES,
    "message_rows": MAX_MESSAGE_ROWS,
    "plain_cells": MAX_PLAIN_CELLS,
    "unary_answer_bytes": MAX_UNARY_ANSWER_BYTES,
    "calls": MAX_CALLS,
    "streams": MAX_STREAMS,
    "waiting_rows": MAX_WAITING_ROWS,
    "bulk_bytes": MAX_BULK_BYTES,
}
