"""The choice between classifying and regressing."""

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array

TASKS = ("classify", "regress")

_MOST_CLASSES = 20
_FEWEST_ROWS_A_CLASS = 5


def infer_task(name: str, values: Array) -> str:
    """Return the task that a target's values call for, or raise if they leave it open."""
    if values.dtype.kind not in "if":
        return "classify"
    if values.dtype.kind == "f" and (values != np.floor(values)).any():
        return "regress"
    n_distinct = len(np.unique(values))
    if n_distinct <= _MOST_CLASSES and len(values) >= _FEWEST_ROWS_A_CLASS * n_distinct:
        return "classify"
    raise InvalidInputError(
        f"the target {name!r} has {n_distinct:,} distinct whole numbers in {len(values):,} rows,"
        ' which could be classes or amounts: set task to "classify" or "regress"'
    )
