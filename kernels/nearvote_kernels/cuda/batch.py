"""The memory of one batch of queries on one lane: what goes in, the state, and what comes out."""

from typing import NamedTuple

import numpy as np
from cupy.cuda import runtime

from ..rows import Array, Filter, Neighbors, Queries
from .lane import Lane
from .launcher import Struct
from .memory import Buffer, Spec, mapped, offsets_of
from .plan import CANDIDATE_BYTES, CHUNK_COLUMNS, Method, Plan
from .resident import Resident

_READ_IN_PLACE_BYTES = 64 << 10
"""Up to this size, a kernel reads pinned memory sooner than a copy of it would arrive."""
_READ_ONCE = ("limits", "values")
_GROUPED_FROM = 33
_MOST_PINNED_BYTES = 32 << 20


class BatchShape(NamedTuple):
    """All that a batch's launches depend on. A tuple, since it is hashed for every search."""

    resident: int
    plan: Plan
    n_queries: int
    k: int
    is_double: bool
    has_filter: bool
    has_limits: bool
    live_address: int
    copy_limit: int
    order_address: int = 0
    """Of the order that runs of rows are listed from."""


def _input_specs(resident: Resident, shape: BatchShape) -> dict[str, Spec]:
    n_queries = shape.n_queries
    ranges = (n_queries, resident.rows.tags.shape[1] if shape.has_filter else 0)
    value_type = np.float64 if shape.is_double else np.float32
    return {
        "codes": Spec((n_queries, resident.space.n_codes), np.int32),
        "low": Spec(ranges, np.int64),
        "high": Spec(ranges, np.int64),
        "outside": Spec(ranges, np.bool_),
        "spans": Spec((n_queries if shape.plan.method is Method.RUNS else 0, 2), np.int64),
        "limits": Spec((n_queries if shape.has_limits else 0,), np.float64),
        "values": Spec((n_queries, resident.space.n_values), value_type),
    }


def _state_specs(resident: Resident, shape: BatchShape) -> dict[str, Spec]:
    n_queries = shape.n_queries
    is_int8 = shape.plan.method is Method.INT8
    is_grouped = is_int8 and resident.n_cells > 1 and n_queries >= _GROUPED_FROM
    n_coded = resident.n_cells * n_queries if is_int8 else 0
    return {
        "points": Spec((n_queries, resident.space.n_values), np.float64),
        "homes": Spec((n_queries, 2), np.int64),
        "grouped": Spec((n_queries if is_grouped else 0,), np.int32),
        "best_keys": Spec((n_queries, shape.k), np.float64),
        "best_rows": Spec((n_queries, shape.k), np.int32),
        "bounds": Spec((n_queries,), np.float64),
        "reaches": Spec((n_queries,), np.float32),
        "counts": Spec((n_queries,), np.uint32),
        "candidates": Spec((n_queries, shape.plan.capacity, CANDIDATE_BYTES), np.uint8),
        "verified": Spec((n_queries,), np.int64),
        "query_codes": Spec((n_coded, _query_chunks(resident), CHUNK_COLUMNS // 4), np.int32),
        "query_shapes": Spec((n_coded, 4), np.float32),
    }


def _answer_specs(shape: BatchShape) -> dict[str, Spec]:
    return {
        "keys": Spec((shape.n_queries, shape.k), np.float64),
        "rows": Spec((shape.n_queries, shape.k), np.int32),
        "verified": Spec((shape.n_queries,), np.int64),
        "retry_bounds": Spec((shape.n_queries,), np.float64),
    }


def _query_chunks(resident: Resident) -> int:
    return resident.n_chunks + resident.n_chunks % 2


def queries_that_fit(resident: Resident, shape: BatchShape, scratch_bytes: int) -> int:
    """Return how many queries like those of `shape` a lane can take at once."""
    one = shape._replace(n_queries=1)
    inputs = sum(spec.n_bytes for spec in _input_specs(resident, one).values())
    state = sum(spec.n_bytes for spec in _state_specs(resident, one).values())
    answers = sum(spec.n_bytes for spec in _answer_specs(one).values())
    return min(scratch_bytes // (inputs + state + 64), _MOST_PINNED_BYTES // (inputs + answers))


class BatchMemory:
    """`batch`, `coded` and `answers` are the structs of arguments.cuh."""

    def __init__(
        self,
        resident: Resident,
        lane: Lane,
        shape: BatchShape,
        extras: dict[str, Spec] | None = None,
    ) -> None:
        """`extras` are more arrays on the card, which are then among `arrays`."""
        inputs = _input_specs(resident, shape)
        answers = _answer_specs(shape)
        # The inputs have the same layout in pinned memory and on the card, so one copy moves all.
        offsets = dict(zip([*inputs, "end"], offsets_of(inputs.values()), strict=True))
        is_small = inputs["values"].n_bytes <= _READ_IN_PLACE_BYTES
        in_place = _READ_ONCE if is_small else ()
        self._n_copied = offsets[_READ_ONCE[0] if is_small else "end"]
        on_device = {"inputs": Spec((self._n_copied,), np.uint8), **_state_specs(resident, shape)}
        scratch = lane.scratch(on_device | (extras or {}), inputs | answers)

        self.stream = lane.stream
        self._pinned = scratch.pinned
        self._pinned_start = scratch.pinned["codes"].__array_interface__["data"][0]
        self._device_start = scratch.device["inputs"].address
        self.arrays: dict[str, Buffer] = dict(scratch.device)
        for name, spec in inputs.items():
            if name in in_place:
                self.arrays[name] = mapped(scratch.pinned[name])
            else:
                self.arrays[name] = spec.at(self._device_start + offsets[name])

        others = {"inputs", "spans", "query_codes", "query_shapes", *(extras or {})}
        self.batch = Struct(
            "Batch",
            **{name: array for name, array in self.arrays.items() if name not in others},
            live=Buffer(shape.live_address, np.dtype(np.bool_)),
            n_queries=shape.n_queries,
            k=shape.k,
            capacity=shape.plan.capacity,
            copy_limit=shape.copy_limit,
            is_double=shape.is_double,
        )
        self.coded = Struct(
            "CodedQueries",
            codes=self.arrays["query_codes"],
            shapes=self.arrays["query_shapes"],
            n_chunks=_query_chunks(resident),
        )
        self.answers = Struct("Answers", **{name: mapped(self._pinned[name]) for name in answers})

    def send(self, queries: Queries, spans: Array | None = None) -> None:
        pinned = self._pinned
        pinned["values"][...] = queries.values
        if queries.limits is not None:
            pinned["limits"][...] = queries.limits
        if not self._n_copied:
            return
        pinned["codes"][...] = queries.codes
        if queries.filter is not None:
            for name, part in zip(Filter._fields, queries.filter, strict=True):
                pinned[name][...] = part
        if spans is not None:
            pinned["spans"][...] = spans
        runtime.memcpyAsync(
            self._device_start,
            self._pinned_start,
            self._n_copied,
            runtime.memcpyHostToDevice,
            self.stream.ptr,
        )

    def receive(self, answer: Neighbors, retry_bounds: Array, where: slice) -> None:
        """Wait for the kernels, and copy their answers into part of the given arrays."""
        self.stream.synchronize()
        pinned = self._pinned
        answer.keys[where] = pinned["keys"]
        answer.rows[where] = pinned["rows"]
        answer.verified[where] = pinned["verified"]
        retry_bounds[where] = pinned["retry_bounds"]
