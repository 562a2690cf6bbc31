"""A batch of queries that has been checked, and is ready for any transport."""

from collections.abc import Iterator
from dataclasses import dataclass

from .v1 import service_pb2 as pb
from .where import Conditions, for_rows
from .wire import Array, Table, cut, take_rows, write_array, write_table

_FAULT_BYTES = 128


@dataclass(slots=True)
class QueryBatch:
    """A `pb.Query` whose arrays have not been written into it yet. It iterates as messages."""

    header: pb.Query
    """The model's name and the options."""
    table: Table
    """The features. It is empty if there are `ids`."""
    ids: Array | None
    """The ids of the stored rows that are the queries, if they are."""
    n_rows: int
    faults: dict[int, str]
    """Why some of the rows could not be read."""
    conditions: Conditions

    def __iter__(self) -> Iterator[pb.Query]:
        arrays = list(self.table.values()) if self.ids is None else [self.ids]
        for tests in self.conditions.values():
            arrays += [values for values in tests.values() if len(values) > 1]
        return map(self.message, cut(self.n_rows, arrays, _FAULT_BYTES if self.faults else 0))

    def message(self, rows: slice, with_table: bool = True) -> pb.Query:
        """Return the query for some of the rows. A server in this process needs no table in it."""
        query = pb.Query(more=rows.stop < self.n_rows)
        query.MergeFrom(self.header)
        if self.ids is not None:
            write_array(query.ids, self.ids[rows], may_be_missing=True)
        elif with_table:
            write_table(query.table, take_rows(self.table, rows), may_be_missing=True)
        if self.faults:
            for offset, row in enumerate(range(rows.start, rows.stop)):
                if row in self.faults:
                    query.rejected.add(row=offset, message=self.faults[row])
        if self.conditions:
            for column, tests in for_rows(self.conditions, rows).items():
                condition = query.where.add(column=column)
                for name, values in tests.items():
                    write_array(getattr(condition, name), values, may_be_missing=True)
        return query
