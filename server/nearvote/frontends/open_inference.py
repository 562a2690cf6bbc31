"""The Open Inference Protocol (KServe v2), as an adapter: tensors in, a `Request`, tensors out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nearvote_client.arrays import as_array, as_text
from nearvote_client.errors import InvalidInputError, ModelNotFoundError, NearvoteError
from nearvote_client.v1 import inference_pb2 as oip
from nearvote_client.wire import TEXT, Array, Table, count_rows

from .. import __version__
from ..features.fields import KINDS
from ..model.model import Model
from ..model.registry import Registry
from ..query.request import Options, Request, Result
from ..scheduler.context import RequestContext
from ..service.desk import Desk
from ..service.limits import MAX_MESSAGE_BYTES, MAX_MESSAGE_ROWS
from ..snapshot.snapshot import Snapshot

_TYPES = {
    "BOOL": ("?", "bool"),
    **{f"INT{8 * size}": (f"<i{size}", "int64" if size == 8 else "int") for size in (1, 2, 4, 8)},
    **{
        f"UINT{8 * size}": (f"<u{size}", "uint64" if size == 8 else "uint") for size in (1, 2, 4, 8)
    },
    **{f"FP{8 * size}": (f"<f{size}", "fp64" if size == 8 else "fp32") for size in (2, 4, 8)},
    "BYTES": ("O", "bytes"),
}
"""Each datatype's NumPy type, and its field of `InferTensorContents`."""
_DATATYPES = {"b": "BOOL", "i": "INT64", "f": "FP64", "O": "BYTES", "M": "BYTES"}
_MATRIX = "input"


class OpenInference:
    def __init__(self, registry: Registry, desk: Desk, is_ready: Callable[[], bool]) -> None:
        self._registry, self._desk, self._is_ready = registry, desk, is_ready

    def ServerLive(self, _: oip.Empty, call: RequestContext) -> oip.Verdict:
        return oip.Verdict(yes=True)

    def ServerReady(self, _: oip.Empty, call: RequestContext) -> oip.Verdict:
        return oip.Verdict(yes=self._is_ready())

    def ServerMetadata(self, _: oip.Empty, call: RequestContext) -> oip.ServerMetadataResponse:
        return oip.ServerMetadataResponse(name="nearvote", version=__version__)

    def ModelReady(self, request: oip.ModelRequest, call: RequestContext) -> oip.Verdict:
        try:
            return oip.Verdict(yes=self._find(request.name, request.version)[1].n_rows > 0)
        except NearvoteError:
            return oip.Verdict(yes=False)

    def _find(self, name: str, version: str) -> tuple[Model, Snapshot]:
        snapshot = (model := self._registry.get(name)).snapshot
        if version not in ("", str(snapshot.version)):
            raise ModelNotFoundError(
                f"only the latest version is served, which is {snapshot.version}"
            )
        return model, snapshot

    def ModelMetadata(
        self, request: oip.ModelRequest, call: RequestContext
    ) -> oip.ModelMetadataResponse:
        snapshot = self._find(request.name, request.version)[1]
        reply = oip.ModelMetadataResponse(
            name=request.name, versions=[str(snapshot.version)], platform="nearvote"
        )
        for name, feature in snapshot.definition.encoder.schema.features.items():
            datatype = "BYTES" if feature.role in ("category", "date") else "FP64"
            reply.inputs.add(
                name=name or _MATRIX,
                datatype=datatype,
                shape=[-1, feature.width][: 1 + bool(feature.width)],
            )
        for name, (_, _, dtype, shape) in _outputs(snapshot).items():
            reply.outputs.add(name=name, datatype=_DATATYPES[dtype.kind], shape=shape)
        return reply

    def ModelInfer(
        self, request: oip.ModelInferRequest, call: RequestContext
    ) -> oip.ModelInferResponse:
        model, snapshot = self._find(request.model_name, request.model_version)
        outputs = _outputs(snapshot)
        wanted = list(dict.fromkeys(o.name for o in request.outputs)) or [
            n for n in outputs if n.startswith("prediction")
        ]
        for name in set(wanted) - outputs.keys():
            raise InvalidInputError(
                f"there is no output {name[:80]!r}; the model has {', '.join(outputs)}"
            )
        tables = {outputs[name][0] for name in wanted}
        overrides = {"k": request.parameters["k"].int64_param} if "k" in request.parameters else {}
        options = Options(
            overrides,
            with_probabilities="probabilities" in tables,
            with_neighbors="neighbors" in tables,
        )
        question = Request(_read_inputs(request, snapshot), options)
        answers = self._desk.whole(model, snapshot, question, call, 4 * MAX_MESSAGE_BYTES)
        if answers.errors and "errors" not in tables:
            raise next(iter(answers.errors.values()))
        self._desk.release(request.model_name, snapshot, question, answers)
        reply = oip.ModelInferResponse(
            model_name=request.model_name, model_version=str(snapshot.version), id=request.id
        )
        for name in wanted:
            array = _output(answers, *outputs[name][:2])
            reply.outputs.add(name=name, datatype=_DATATYPES[array.dtype.kind], shape=array.shape)
            reply.raw_output_contents.append(_as_raw(array))
        return reply


def _outputs(snapshot: Snapshot) -> dict[str, tuple[str, str, np.dtype[Any], list[int]]]:
    """{name: (table, column, type, shape)}."""
    definition, outputs = snapshot.definition, {}
    for target in definition.targets:
        suffix = f"_{target.name}" * (len(definition.targets) > 1)
        outputs[f"prediction{suffix}"] = "predictions", target.name, KINDS[target.kind], [-1]
        if classes := snapshot.classes.get(target.name):
            outputs[f"probabilities{suffix}"] = (
                "probabilities",
                target.name,
                KINDS["numbers"],
                [-1, len(classes.labels)],
            )
    return outputs | {
        "distances": ("neighbors", "distances", KINDS["numbers"], [-1, -1]),
        "ids": ("neighbors", "ids", KINDS[definition.id_kind], [-1, -1]),
        "error": ("errors", "", TEXT, [-1]),
    }


def _output(answers: Result, table: str, column: str) -> Array:
    if table == "errors":
        return np.array(
            [
                answers.errors[r].reason if r in answers.errors else ""
                for r in range(answers.n_rows)
            ],
            TEXT,
        )
    return (answers.arrays if table == "neighbors" else answers.tables[table])[column]


def _as_raw(array: Array) -> bytes:
    if _DATATYPES[array.dtype.kind] != "BYTES":
        return array.tobytes()
    words = (word.encode() for word in as_text(array.ravel()).tolist())
    return b"".join(len(word).to_bytes(4, "little") + word for word in words)


def _read_inputs(request: oip.ModelInferRequest, snapshot: Snapshot) -> Table:
    """Tensors are features, by name. A single one with another name is the whole matrix."""
    raws: list[Any] = list(request.raw_input_contents) or [None] * len(request.inputs)
    if not request.inputs or len(raws) != len(request.inputs):
        raise InvalidInputError(
            "there must be inputs, and raw contents for all of them or for none"
        )
    table = {
        tensor.name: _read_tensor(tensor, raw)
        for tensor, raw in zip(request.inputs, raws, strict=True)
    }
    if len(table) < len(raws):
        raise InvalidInputError("two inputs have the same name")
    count_rows(table.items())
    is_matrix = (
        len(table) == 1
        and request.inputs[0].name not in snapshot.definition.encoder.schema.features
    )
    return {"": table[request.inputs[0].name]} if is_matrix else table


def _read_tensor(tensor: oip.Tensor, raw: bytes | None) -> Array:
    what, shape = f"the input {tensor.name[:80]!r}", tuple(tensor.shape)
    if (
        tensor.datatype not in _TYPES
        or len(shape) not in (1, 2)
        or not 0 <= min(shape) <= max(shape) <= MAX_MESSAGE_ROWS
    ):
        raise InvalidInputError(
            f"{what} needs a known datatype, and one or two sizes of up to {MAX_MESSAGE_ROWS:,}"
        )
    dtype, field = _TYPES[tensor.datatype]
    try:
        cells: Any = getattr(tensor.contents, f"{field}_contents")
        if dtype == "O":
            flat = np.array(
                [
                    word.decode()
                    for word in (cells if raw is None else _split(raw, math.prod(shape)))
                ],
                TEXT,
            )
        else:
            flat = (
                np.array(cells, dtype)
                if raw is None
                else np.frombuffer(raw, "u1" if dtype == "?" else dtype)
            )
        return as_array(flat.astype(dtype, copy=False).reshape(shape), what)
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"the contents of {what} do not fit its datatype and shape"
        ) from None


def _split(raw: bytes, count: int) -> list[bytes]:
    words, start = list[bytes](), 0
    while start < len(raw) and len(words) < count:
        end = start + 4 + int.from_bytes(raw[start : start + 4], "little")
        words.append(raw[start + 4 : end])
        start = end
    if start != len(raw):
        raise ValueError("the lengths do not add up")
    return words
