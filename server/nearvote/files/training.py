"""Files as training rows.

They are read twice: to learn what each column holds, and then to send the rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearvote_client import ModelInfo
from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.options import Batch
from nearvote_client.tables import match_names

from .blocks import Block
from .columns import convert, feature_kinds, read_features, remaining
from .formats import load_matrix
from .profile import ColumnProfile
from .sources import Sources, reading
from .spelling import Spelling, is_text, without_nulls

_KIND_OF_DTYPE = frozendict(O="text", i="integer", f="number", b="boolean", M="date")


@dataclass(frozen=True)
class Roles:
    """What each column is for. With no `features`, they are all the other columns."""

    targets: list[str]
    id: str | None = None
    row_weights: str | None = None
    features: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    task: str | None = None
    label_case: str | None = None
    """What to do with labels that differ only in case or form: "merge" or "keep"."""

    @property
    def others(self) -> list[str]:
        """The named columns that are not features."""
        optional = [name for name in (self.id, self.row_weights) if name]
        return [*self.targets, *self.attributes, *optional]


class TrainingFiles:
    """Files whose columns have been profiled, ready to be sent as batches.

    With a `model`, columns are read as the types that it has, and labels are compared with its
    `classes`.
    """

    def __init__(
        self,
        sources: Sources,
        roles: Roles,
        model: ModelInfo | None = None,
        classes: Iterable[object] = (),
    ) -> None:
        self._sources = sources
        self._roles = roles
        self._model = model
        self._expected = [*roles.others, *(model.features if model else roles.features)]
        self._sent: list[Block] = []
        """Each block that has been sent, without its columns."""
        self.n_empty = 0
        if sources.is_matrix:
            if roles.attributes or len(roles.targets) != 1:
                raise InvalidInputError("a .npy file has no named columns, and takes one --target")
            return
        clashes = list(match_names(roles.features, roles.targets))
        if clashes:
            raise InvalidInputError(f"{clashes[0]!r} cannot be both the target and a feature")

        self._other_profiles = {name: ColumnProfile(is_label=True) for name in roles.others}
        self._feature_kinds = self._profile()
        self._other_kinds = {name: self._kind_of_other(name) for name in roles.others}
        known_labels = [label for label in classes if isinstance(label, str)]
        self._respellings = {
            name: self._other_profiles[name].respellings(known_labels, roles.label_case)
            for name in roles.targets
            if self._other_kinds[name] == "text"
        }

    def _profile(self) -> dict[str, str]:
        """Make the first pass. It fills `_other_profiles`, and returns the kind of each feature."""
        roles = self._roles
        model_kinds: dict[str, str] = {}
        names: list[str] = []
        profiles = defaultdict[str, ColumnProfile](ColumnProfile)
        for block, _ in self._sources.blocks(self._expected):
            if not (len(block) or block.columns):
                continue
            # The first block says which columns are the features.
            if self._model and not model_kinds:
                model_kinds = feature_kinds(self._model, block, roles.others)
            if not self._model and not names:
                names = roles.features or _commonest_first(block, remaining(block, roles.others))
            for name, cells in block.select(roles.others).items():
                self._other_profiles[name].add(cells, block)
            for name, cells in block.select(names).items():
                profiles[name].add(cells, block)
            block.require_no_faults()
        if self._model:
            return model_kinds
        categories = match_names(roles.categories, profiles).values()
        return {
            name: "text" if name in categories else profile.kind()
            for name, profile in profiles.items()
        }

    def _kind_of_other(self, name: str) -> str:
        roles = self._roles
        profile = self._other_profiles[name]
        if self._model and name != roles.row_weights:
            return self._kind_in_model(self._model, name)
        if name in roles.targets:
            return profile.target_kind(roles.task)
        if name == roles.row_weights:
            return "number"
        if name == roles.id or profile.id_kind() == "integer":
            return profile.id_kind()
        return profile.kind()

    def _kind_in_model(self, model: ModelInfo, name: str) -> str:
        """Return the kind of the model's ids, target or attribute that a column stands for."""
        if name == self._roles.id:
            dtype = model.dtypes.get(None)
        elif self._roles.targets == [name]:
            # The only target may have another name in the file.
            dtype = model.dtypes.get(next(iter(model.targets)))
        else:
            dtype = model.dtypes.get(name)
        return "text" if dtype is None else _KIND_OF_DTYPE[dtype.kind]

    def batches(self) -> Iterator[Batch]:
        """Make the second pass, and yield a batch for each block."""
        is_matrix = self._sources.is_matrix
        n_rows = 0
        for block, spelling in self._sources.blocks(self._expected):
            self.n_empty += block.n_empty
            if not len(block):
                continue
            self._sent.append(Block({}, block.lines, source=block.source, unit=block.unit))
            if is_matrix:
                yield self._matrix_batch(block, first_row=n_rows)
            else:
                yield self._table_batch(block, spelling)
            n_rows += len(block)
        if is_matrix:
            self._require_same_lengths(n_rows)

    def _require_same_lengths(self, n_rows: int) -> None:
        for path in filter(_is_npy, self._roles.others):
            length = len(load_matrix(Path(path)))
            if length != n_rows:
                raise InvalidInputError(
                    f"{path} has {length:,} rows, and the matrix has {n_rows:,}"
                )

    def _table_batch(self, block: Block, spelling: Spelling) -> Batch:
        roles = self._roles
        features = read_features(block, spelling, self._feature_kinds, self._model)
        others = {
            name: self._read_other(name, cells, block, spelling)
            for name, cells in block.select(roles.others).items()
        }
        block.require_no_faults()
        return Batch(
            X=features,
            y={name: others[name] for name in roles.targets},
            ids=others[roles.id] if roles.id else None,
            attributes={name: others[name] for name in roles.attributes} or None,
            row_weights=others[roles.row_weights] if roles.row_weights else None,
        )

    def _read_other(self, name: str, cells: Any, block: Block, spelling: Spelling) -> Any:
        """Read a column that is not a feature."""
        if name in self._respellings and is_text(cells):
            labels = without_nulls(cells, self._other_profiles[name].keeps_na())
            cells = _respelled(labels, self._respellings[name])
        kind = self._other_kinds[name]
        column = convert(cells, kind, name, block, spelling)
        if kind == "boolean":
            # Text has been read as 0, 1 and NaN. With `from_pandas`, NaN becomes a null.
            return pa.array(column, from_pandas=True).cast(pa.bool_())
        return column

    def _matrix_batch(self, block: Block, first_row: int) -> Batch:
        """Split a block of a .npy file. Each role names another such file, or a column's number."""
        matrix = block.select([""])[""]
        taken_columns = []

        def column_for(given: str | None) -> Any:
            if given is None:
                return None
            if _is_npy(given):
                with reading(given):
                    return load_matrix(Path(given))[first_row : first_row + len(block)]
            number = _column_number(given, matrix.shape[1], block.source)
            taken_columns.append(number)
            return matrix[:, number]

        targets = column_for(self._roles.targets[0])
        ids = column_for(self._roles.id)
        row_weights = column_for(self._roles.row_weights)
        features = np.delete(matrix, taken_columns, axis=1) if taken_columns else matrix
        return Batch(features, targets, ids, row_weights=row_weights)

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Turn an error about a row, which the server counts from 0, into one about a line."""
        try:
            yield
        except RowError as error:
            row = error.row
            for block in self._sent:
                if row < len(block):
                    raise InvalidInputError(f"{block.place(row)}: {error.reason}") from None
                row -= len(block)
            raise


def _is_npy(name: str) -> bool:
    return name.lower().endswith(".npy")


def _column_number(given: str, n_columns: int, source: str) -> int:
    """Read the number of a matrix's column. A negative one counts from the end."""
    if given.removeprefix("-").isdecimal() and -n_columns <= int(given) < n_columns:
        return int(given)
    raise InvalidInputError(
        f"{source} has no column {given!r}: give a number below {n_columns}, or a .npy file"
    )


def _commonest_first(block: Block, names: list[str]) -> list[str]:
    """Move the keys that most records lack to the end.

    A misspelled key is rare, and it is the right spelling that an error should name.
    """
    absent = block.absent or {}

    def is_rare(name: str) -> bool:
        return 2 * len(absent.get(name, ())) > len(block)

    return sorted(names, key=is_rare)


def _respelled(labels: Any, respellings: dict[str, str]) -> Any:
    if not respellings:
        return labels
    positions = pc.index_in(labels, pa.array(list(respellings)))
    replacements = pa.array(list(respellings.values())).take(positions)
    return pc.coalesce(replacements, labels)
