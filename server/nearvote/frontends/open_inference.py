"""The Open Inference Protocol (KServe v2) on the `Api`: tensors in, a `Request`, tensors out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearvote_client.arrays import as_array, as_text
from nearvote_client.errors import InvalidInputError, ModelNotFoundError, NearvoteError
from nearvote_client.v1 import inference_pb2 as oip
from nearvote_client.wire import TEXT, Array, Table, count_rows

from .. import __version__
from ..features.fields import KINDS
from ..model.model import Model
from ..query.request import Options, Request, Result
from ..scheduler.context import RequestContext
from ..service.api import Api
from ..service.limits import MAX_MESSAGE_BYTES, MAX_MESSAGE_ROWS
from ..snapshot.snapshot import Snapshot

_INPUT_TYPES = {
    "BOOL": ("?", "bool_contents"),
    "INT8": ("<i1", "int_contents"),
    "INT16": ("<i2", "int_contents"),
    "INT32": ("<i4", "int_contents"),
    "INT64": ("<i8", "int64_contents"),
    "UINT8": ("<u1", "uint_contents"),
    "UINT16": ("<u2", "uint_contents"),
    "UINT32": ("<u4", "uint_contents"),
    "UINT64": ("<u8", "uint64_contents"),
    "FP16": ("<f2", "fp32_contents"),
    "FP32": ("<f4", "fp32_contents"),
    "FP64": ("<f8", "fp64_contents"),
    "BYTES": ("O", "bytes_contents"),
}
"""Each datatype's NumPy type, and its field of `InferTensorContents`."""
_OUTPUT_TYPES = {"b": "BOOL", "i": "INT64", "f": "FP64", "O": "BYTES", "M": "BYTES"}
"""The datatype for each kind of NumPy type."""
_MATRIX_INPUT = "input"


@dataclass(frozen=True)
class OutputSpec:
    """Where in a `Result` an output tensor comes from, and what it looks like."""

    table: str
    """A table of the result, or "neighbors" or "errors"."""
    column: str
    dtype: np.dtype[Any]
    shape: list[int]

    def read(self, result: Result) -> Array:
        if self.table == "neighbors":
            return result.arrays[self.column]
        if self.table != "errors":
            return result.tables[self.table][self.column]
        reasons = np.full(result.n_rows, "", TEXT)
        for row, error in result.errors.items():
            reasons[row] = error.reason
        return reasons


class OpenInference:
    """One method for each call in inference.proto."""

    def __init__(self, api: Api, is_ready: Callable[[], bool]) -> None:
        self._api = api
        self._is_ready = is_ready

    def ServerLive(self, request: oip.Empty, context: RequestContext) -> oip.Verdict:
        return oip.Verdict(yes=True)

    def ServerReady(self, request: oip.Empty, context: RequestContext) -> oip.Verdict:
        return oip.Verdict(yes=self._is_ready())

    def ServerMetadata(
        self, request: oip.Empty, context: RequestContext
    ) -> oip.ServerMetadataResponse:
        return oip.ServerMetadataResponse(name="nearvote", version=__version__)

    def ModelReady(self, request: oip.ModelRequest, context: RequestContext) -> oip.Verdict:
        try:
            _, snapshot = self._find(request.name, request.version)
        except NearvoteError:
            return oip.Verdict(yes=False)
        return oip.Verdict(yes=snapshot.n_rows > 0)

    def ModelMetadata(
        self, request: oip.ModelRequest, context: RequestContext
    ) -> oip.ModelMetadataResponse:
        _, snapshot = self._find(request.name, request.version)
        reply = oip.ModelMetadataResponse(
            name=request.name, versions=[str(snapshot.version)], platform="nearvote"
        )
        for name, feature in snapshot.definition.encoder.schema.features.items():
            datatype = "BYTES" if feature.role in ("category", "date") else "FP64"
            shape = [-1, feature.width] if feature.width else [-1]
            reply.inputs.add(name=name or _MATRIX_INPUT, datatype=datatype, shape=shape)
        for name, spec in _output_specs(snapshot).items():
            reply.outputs.add(name=name, datatype=_OUTPUT_TYPES[spec.dtype.kind], shape=spec.shape)
        return reply

    def ModelInfer(
        self, message: oip.ModelInferRequest, context: RequestContext
    ) -> oip.ModelInferResponse:
        model, snapshot = self._find(message.model_name, message.model_version)
        wanted = _wanted_outputs(message, snapshot)
        tables = {spec.table for spec in wanted.values()}
        options = Options(
            with_probabilities="probabilities" in tables, with_neighbors="neighbors" in tables
        )
        overrides = {}
        if "k" in message.parameters:
            overrides["k"] = message.parameters["k"].int64_param
        request = Request.checked(snapshot, _read_inputs(message, snapshot), options, overrides)
        (result,) = self._api.answer(
            message.model_name,
            model,
            request,
            context,
            max_bytes=4 * MAX_MESSAGE_BYTES,
            raise_row_errors="errors" not in tables,
        )
        reply = oip.ModelInferResponse(
            model_name=message.model_name, model_version=str(snapshot.version), id=message.id
        )
        for name, spec in wanted.items():
            array = spec.read(result)
            datatype = _OUTPUT_TYPES[array.dtype.kind]
            reply.outputs.add(name=name, datatype=datatype, shape=array.shape)
            raw = _join_words(array) if datatype == "BYTES" else array.tobytes()
            reply.raw_output_contents.append(raw)
        return reply

    def _find(self, name: str, version: str) -> tuple[Model, Snapshot]:
        model = self._api.registry.get(name)
        snapshot = model.snapshot
        if version not in ("", str(snapshot.version)):
            raise ModelNotFoundError(
                f"only the latest version is served, which is {snapshot.version}"
            )
        return model, snapshot


def _output_specs(snapshot: Snapshot) -> dict[str, OutputSpec]:
    definition = snapshot.definition
    numbers = KINDS["numbers"]
    specs = {}
    for target in definition.targets:
        name = target.name
        suffix = f"_{name}" if len(definition.targets) > 1 else ""
        specs[f"prediction{suffix}"] = OutputSpec("predictions", name, KINDS[target.kind], [-1])
        if name in snapshot.classes:
            shape = [-1, len(snapshot.classes[name].labels)]
            specs[f"probabilities{suffix}"] = OutputSpec("probabilities", name, numbers, shape)
    specs["distances"] = OutputSpec("neighbors", "distances", numbers, [-1, -1])
    specs["ids"] = OutputSpec("neighbors", "ids", KINDS[definition.id_kind], [-1, -1])
    specs["error"] = OutputSpec("errors", "", TEXT, [-1])
    return specs


def _wanted_outputs(message: oip.ModelInferRequest, snapshot: Snapshot) -> dict[str, OutputSpec]:
    """Return the outputs that a call names, or by default the predictions."""
    specs = _output_specs(snapshot)
    if not message.outputs:
        return {name: spec for name, spec in specs.items() if spec.table == "predictions"}
    for output in message.outputs:
        if output.name not in specs:
            raise InvalidInputError(
                f"there is no output {output.name[:80]!r}; the model has {', '.join(specs)}"
            )
    return {output.name: specs[output.name] for output in message.outputs}


def _read_inputs(message: oip.ModelInferRequest, snapshot: Snapshot) -> Table:
    """Read tensors as features, by name. A single one with another name is the whole matrix."""
    inputs = message.inputs
    raws: list[Any] = list(message.raw_input_contents) or [None] * len(inputs)
    if not inputs or len(raws) != len(inputs):
        raise InvalidInputError(
            "there must be inputs, and raw contents for all of them or for none"
        )
    table = {each.name: _read_tensor(each, raw) for each, raw in zip(inputs, raws, strict=True)}
    if len(table) < len(inputs):
        raise InvalidInputError("two inputs have the same name")
    count_rows(table.items())
    if len(inputs) == 1 and inputs[0].name not in snapshot.definition.encoder.schema.features:
        return {"": table[inputs[0].name]}
    return table


def _read_tensor(tensor: oip.Tensor, raw: bytes | None) -> Array:
    what = f"the input {tensor.name[:80]!r}"
    shape = tuple(tensor.shape)
    has_shape = len(shape) in (1, 2) and all(0 <= size <= MAX_MESSAGE_ROWS for size in shape)
    if tensor.datatype not in _INPUT_TYPES or not has_shape:
        raise InvalidInputError(
            f"{what} needs a known datatype, and one or two sizes of up to {MAX_MESSAGE_ROWS:,}"
        )
    dtype, field = _INPUT_TYPES[tensor.datatype]
    cells = getattr(tensor.contents, field)
    try:
        if dtype == "O":
            words = cells if raw is None else _split_words(raw, math.prod(shape))
            flat = np.array([word.decode() for word in words], TEXT)
        elif raw is None:
            flat = np.array(cells, dtype)
        else:
            flat = np.frombuffer(raw, "u1" if dtype == "?" else dtype)
        return as_array(flat.astype(dtype, copy=False).reshape(shape), what)
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"the contents of {what} do not fit its datatype and shape"
        ) from None


def _join_words(array: Array) -> bytes:
    """Write text as the protocol does: each word's length in four bytes, then the word."""
    words = (word.encode() for word in as_text(array.ravel()).tolist())
    return b"".join(len(word).to_bytes(4, "little") + word for word in words)


def _split_words(raw: bytes, count: int) -> list[bytes]:
    """Undo `_join_words`, for at most `count` words."""
    words: list[bytes] = []
    start = 0
    while start < len(raw) and len(words) < count:
        end = start + 4 + int.from_bytes(raw[start : start + 4], "little")
        words.append(raw[start + 4 : end])
        start = end
    if start != len(raw):
        raise ValueError("the lengths do not add up")
    return words
