"""Builds every request. The two clients only send them."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from numbers import Real
from typing import Any

from .arrays import ColumnLike, as_array, spell
from .errors import InvalidInputError, RowError
from .options import Batch, ConfigureOptions, FitOptions, Settings, Stored, TuneOptions
from .results import ModelInfo
from .tables import Parsed, TableLike, as_attributes, as_features, as_targets
from .v1 import service_pb2 as pb
from .where import as_conditions, for_rows
from .wire import Array, count_rows, cut, take_rows, write_array, write_table

_FLAGS = {name: f"with_{name}" for name in ("probabilities", "neighbors", "novelty")}
_LONGEST_LIST = 1 << 18
"""Far past every limit of the server, which then names it."""


def _as_field(name: str, value: Any) -> Any:
    if name == "class_weights":
        if value in ("balanced", "none"):
            return pb.ClassWeights(balanced=value == "balanced")
        return pb.ClassWeights(
            given={str(spell(label)): weight for label, weight in dict(value).items()}
        )
    if name == "feature_weights":
        return {
            str(key): weight
            for key, weight in (value.items() if hasattr(value, "items") else enumerate(value))
        }
    return (
        _listed(value)
        if name in ("features", "categories", "quantiles", "metrics", "scales")
        else value
    )


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | Real) else list(islice(value, _LONGEST_LIST))


def as_message(kind: Any, fields: Mapping[str, Any]) -> Any:
    message = kind()
    for name, value in fields.items():
        if name not in kind.DESCRIPTOR.fields_by_name:
            raise InvalidInputError(f"there is no option {name!r}")
        try:
            message.MergeFrom(kind(**{name: value if value is None else _as_field(name, value)}))
        except (TypeError, ValueError):
            raise InvalidInputError(f"{name} cannot be {value!r}") from None
    return message


def _with_settings(kind: Any, fields: Mapping[str, Any]) -> Any:
    settings = {name: fields[name] for name in fields.keys() & Settings.__annotations__}
    message = as_message(kind, {name: fields[name] for name in fields.keys() - settings})
    if settings:
        message.settings.CopyFrom(as_message(pb.Settings, settings))
    return message


def _write(model: str, request_id: str | None) -> dict[str, Any]:
    return {"model": model, "request_id": request_id or uuid.uuid4().hex}


def _framed(header: Any, chunks: Iterator[Any]) -> Iterator[Any]:
    """An upload: the header goes with the first chunk, and the last is marked."""
    message = next(chunks, type(header)())
    message.MergeFrom(header)
    for following in chunks:
        yield message
        message = following
    message.last = True
    yield message


def _rows_in_chunks(
    kind: Any, batches: Iterable[Batch], widths: Mapping[str, int] | None
) -> Iterator[Any]:
    n_sent = 0
    for given in batches:
        batch = Batch(*given)
        try:
            targets, unlabelled = as_targets(batch.y)
            tables = {
                "features": as_features(batch.X, widths).sound(),
                "targets": targets,
                "attributes": {} if batch.attributes is None else as_attributes(batch.attributes),
            }
            optional = {"ids": batch.ids, "weights": batch.row_weights}
            arrays = {
                name: as_array(column, f"the {name}")
                for name, column in optional.items()
                if column is not None
            }
        except RowError as error:
            raise RowError(n_sent + error.row, error.reason) from None
        arrays |= {"unlabelled": unlabelled} if unlabelled.any() else {}
        columns = [column for table in (*tables.values(), arrays) for column in table.items()]
        for rows in cut(count_rows(columns), (array for _, array in columns)):
            request = kind()
            for name, table in tables.items():
                write_table(
                    getattr(request.rows, name), take_rows(table, rows), may_be_missing=True
                )
            for name, array in arrays.items():
                write_array(getattr(request.rows, name), array[rows], may_be_missing=True)
            yield request
        n_sent += len(unlabelled)


def fit(model: str, batches: Iterable[Batch], options: FitOptions) -> Iterator[pb.FitRequest]:
    rule = {"k": None, "k_rule": options["k"]} if isinstance(options.get("k"), str) else {}
    header = _with_settings(
        pb.FitHeader, {**options, **rule, **_write(model, options.get("request_id"))}
    )
    listed = (
        dict.fromkeys(header.features, 0) if not any(map(str.isdecimal, header.features)) else None
    )
    return _framed(pb.FitRequest(header=header), _rows_in_chunks(pb.FitRequest, batches, listed))


def drop(model: str, request_id: str | None) -> pb.DropModelRequest:
    request: pb.DropModelRequest = as_message(pb.DropModelRequest, _write(model, request_id))
    return request


def describe(model: str, with_classes: bool = False) -> pb.DescribeModelRequest:
    request: pb.DescribeModelRequest = as_message(pb.DescribeModelRequest, {"model": model})
    request.with_classes = with_classes
    return request


class ModelRequests:
    """The requests about one model. Its description says which columns to send."""

    def __init__(self, info: ModelInfo) -> None:
        self.name = info.name
        self._widths, self._n_features = info.features, info.n_features

    def upsert(
        self, batches: Iterable[Batch], request_id: str | None
    ) -> Iterator[pb.UpsertRequest]:
        header = as_message(pb.UpsertRequest, _write(self.name, request_id))
        return _framed(header, _rows_in_chunks(pb.UpsertRequest, batches, self._widths))

    def delete(self, ids: ColumnLike, request_id: str | None) -> Iterator[pb.DeleteRequest]:
        header = as_message(pb.DeleteRequest, _write(self.name, request_id))
        return _framed(header, _ids_in_chunks(pb.DeleteRequest, ids))

    def configure(self, request_id: str | None, options: ConfigureOptions) -> pb.ConfigureRequest:
        fields = {**options, **_write(self.name, request_id)}
        request: pb.ConfigureRequest = _with_settings(pb.ConfigureRequest, fields)
        return request

    def table(self, queries: TableLike) -> tuple[Parsed, int]:
        """The queries' columns, and their number of rows. A flat list is one row, unless there is one feature."""
        table, faults = as_features(queries, self._widths)
        if "" in table and table[""].ndim == 1:
            table = {
                "": table[""].reshape(-1, max(1, len(table[""])) if self._n_features > 1 else 1)
            }
        return Parsed(table, faults), count_rows(table.items())

    def queries(self, queries: TableLike, options: Mapping[str, Any]) -> Iterator[pb.Query]:
        """One batch. Its input is checked before this returns."""
        if is_stored := isinstance(queries, Stored):
            table, faults = {"": _as_ids(queries.ids)}, dict[int, str]()
            n_rows = len(table[""])
        else:
            (table, faults), n_rows = self.table(queries)
        fields = {
            _FLAGS.get(name, name): value
            for name, value in options.items()
            if value is not None and value is not False
        }
        conditions = as_conditions(fields.pop("where", {}), n_rows)
        template = _with_settings(pb.Query, fields) if fields else None
        per_query = [
            values for parts in conditions.values() for values in parts.values() if len(values) > 1
        ]

        def chunk(rows: slice) -> pb.Query:
            query = pb.Query(model=self.name, more=rows.stop < n_rows)
            if template:
                query.MergeFrom(template)
            if is_stored:
                write_array(query.ids, table[""][rows], may_be_missing=True)
            else:
                write_table(query.table, take_rows(table, rows), may_be_missing=True)
            for row in filter(faults.__contains__, range(rows.start, rows.stop)) if faults else ():
                query.rejected.add(row=row - rows.start, message=faults[row])
            for column, parts in for_rows(conditions, rows).items():
                condition = query.where.add(column=column)
                for name, values in parts.items():
                    write_array(getattr(condition, name), values, may_be_missing=True)
            return query

        return map(chunk, cut(n_rows, [*table.values(), *per_query], 128 * bool(faults)))

    def rows(self, ids: ColumnLike, sample: int, seed: int) -> pb.GetRowsRequest:
        request: pb.GetRowsRequest = as_message(
            pb.GetRowsRequest, {"model": self.name, "sample": sample, "seed": seed}
        )
        if ids is not None:
            write_array(request.ids, _as_ids(ids), may_be_missing=True)
        return request

    def tune(self, options: TuneOptions) -> Iterator[pb.AssessRequest]:
        fields: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None
        }
        grid = {name: _listed(fields.pop(name)) for name in fields.keys() & ("k", "weights")}
        if grid.get("weights") == ["all"]:
            grid["weights"] = ["uniform", "distance", "gaussian"]
        if grid.get("k") == []:
            raise InvalidInputError("there is no k to try")
        return self.assess(fields, grid)

    def assess(
        self, options: Mapping[str, Any], grid: Mapping[str, Any]
    ) -> Iterator[pb.AssessRequest]:
        fields = {
            name: v
            for name, v in options.items()
            if v is not None and v is not False and name != "progress"
        }
        held_out = fields.pop("held_out", None)
        method = {
            name: fields.pop(name)
            for name in fields.keys() & pb.Validation.DESCRIPTOR.fields_by_name
        }
        method |= {} if held_out is None else {"held_out": True}
        if len(chosen := sorted(method.keys() - {"sample", "seed"})) > 1:
            raise InvalidInputError(f"choose one way to validate, not {' and '.join(chosen)}")
        header = _with_settings(pb.AssessRequest, fields)
        header.MergeFrom(as_message(pb.AssessRequest, {**grid, "model": self.name}))
        header.validation.CopyFrom(as_message(pb.Validation, method))
        batches = (
            held_out if isinstance(held_out, Iterator) else [] if held_out is None else [held_out]
        )
        return _framed(header, _rows_in_chunks(pb.AssessRequest, batches, self._widths))

    def distances(
        self, parsed: Parsed, n_rows: int, ids: ColumnLike
    ) -> Iterator[pb.DistancesRequest]:
        table = parsed.sound()
        yield pb.DistancesRequest(model=self.name)
        if ids is not None:
            yield from _ids_in_chunks(pb.DistancesRequest, ids)
        for rows in cut(n_rows, table.values()):
            request = pb.DistancesRequest()
            write_table(request.table, take_rows(table, rows), may_be_missing=True)
            yield request


def _as_ids(given: ColumnLike) -> Array:
    return as_array(list(given) if isinstance(given, set | frozenset) else given, "the ids")


def _ids_in_chunks(kind: Any, given: ColumnLike) -> Iterator[Any]:
    ids = _as_ids(given)
    for rows in cut(len(ids), [ids]):
        request = kind()
        write_array(request.ids, ids[rows], may_be_missing=True)
        yield request
