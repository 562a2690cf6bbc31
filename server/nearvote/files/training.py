"""Files as training rows. They are read twice: to learn what each column holds, and to send the rows."""

from collections import defaultdict
from collections.abc import Iterator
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

_KIND_OF_DTYPE = {"O": "text", "i": "integer", "f": "number", "b": "boolean", "M": "date"}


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

    @property
    def others(self) -> list[str]:
        return [*self.targets, *self.attributes, *filter(None, [self.id, self.row_weights])]


class TrainingFiles:
    def __init__(
        self, sources: Sources, roles: Roles, model: ModelInfo | None = None, classes: Any = ()
    ) -> None:
        """With a `model`, columns are read as the types that it has, and labels are compared with its `classes`."""
        self._sources, self._roles, self._model = sources, roles, model
        self._expected = [*roles.others, *(model.features if model else roles.features)]
        self._sent: list[Block] = []
        self.n_empty = 0
        if sources.is_matrix:
            if roles.attributes or len(roles.targets) != 1:
                raise InvalidInputError("a .npy file has no named columns, and takes one --target")
            return
        for name in match_names(roles.features, roles.targets):
            raise InvalidInputError(f"{name!r} cannot be both the target and a feature")
        self._features, self._tallies = self._survey()
        self._kinds = {name: self._other_kind(name) for name in roles.others}
        self._respellings = {
            name: self._tallies[name].respellings(
                (c for c in classes if isinstance(c, str)), roles.label_case
            )
            for name in roles.targets
            if self._kinds[name] == "text"
        }

    def _survey(self) -> tuple[dict[str, str], dict[str, ColumnProfile]]:
        roles, model = self._roles, self._model
        others, features = (
            {name: ColumnProfile(is_label=True) for name in roles.others},
            defaultdict[str, ColumnProfile](ColumnProfile),
        )
        names: list[str] = []
        kinds: dict[str, str] = {}
        for block, _ in self._sources.blocks(self._expected):
            if not (len(block) or block.columns):
                continue
            if model:
                kinds = kinds or feature_kinds(model, block, roles.others)
            else:
                names = (
                    names
                    or roles.features
                    or _commonest_first(block, remaining(block, roles.others))
                )
            for tallies, wanted in ((others, roles.others), (features, names)):
                for name, cells in block.select(wanted).items():
                    tallies[name].add(cells, block)
            block.require_sound()
        forced = match_names(roles.categories, features).values()
        return kinds | {
            name: "text" if name in forced else tally.kind() for name, tally in features.items()
        }, others

    def _other_kind(self, name: str) -> str:
        roles, tally = self._roles, self._tallies[name]
        if self._model and name != roles.row_weights:
            only_target = next(iter(self._model.targets)) if roles.targets == [name] else name
            dtype = self._model.dtypes.get(None if name == roles.id else only_target)
            return _KIND_OF_DTYPE[dtype.kind] if dtype is not None else "text"
        if name in roles.targets:
            return tally.target_kind(roles.task)
        if name == roles.row_weights:
            return "number"
        return tally.id_kind() if name == roles.id or tally.id_kind() == "integer" else tally.kind()

    def batches(self) -> Iterator[Batch]:
        n_rows = 0
        for block, spelling in self._sources.blocks(self._expected):
            self.n_empty += block.n_empty
            if len(block):
                self._sent.append(Block({}, block.lines, source=block.source, unit=block.unit))
                yield (
                    self._from_matrix(block, n_rows)
                    if self._sources.is_matrix
                    else self._from_table(block, spelling)
                )
                n_rows += len(block)
        for path in filter(_is_npy, self._roles.others if self._sources.is_matrix else ()):
            if (length := len(load_matrix(Path(path)))) != n_rows:
                raise InvalidInputError(
                    f"{path} has {length:,} rows, and the matrix has {n_rows:,}"
                )

    def _from_table(self, block: Block, spelling: Spelling) -> Batch:
        roles, features = self._roles, read_features(block, spelling, self._features, self._model)
        others = {}
        for name, cells in block.select(roles.others).items():
            if name in self._respellings and is_text(cells):
                cells = _respelled(
                    without_nulls(cells, self._tallies[name].keeps_na()), self._respellings[name]
                )
            others[name] = convert(cells, self._kinds[name], name, block, spelling)
            if self._kinds[name] == "boolean":
                others[name] = pa.array(others[name], from_pandas=True).cast(pa.bool_())
        block.require_sound()
        return Batch(
            features,
            {name: others[name] for name in roles.targets},
            others[roles.id] if roles.id else None,
            {name: others[name] for name in roles.attributes} or None,
            others[roles.row_weights] if roles.row_weights else None,
        )

    def _from_matrix(self, block: Block, first_row: int) -> Batch:
        matrix, taken = block.select([""])[""], list[int]()

        def column(given: str | None) -> Any:
            if given is None:
                return None
            if _is_npy(given):
                with reading(given):
                    return load_matrix(Path(given))[first_row : first_row + len(block)]
            if (
                not given.removeprefix("-").isdecimal()
                or not -matrix.shape[1] <= int(given) < matrix.shape[1]
            ):
                raise InvalidInputError(
                    f"{block.source} has no column {given!r}: give a number below {matrix.shape[1]}, or a .npy file"
                )
            taken.append(int(given))
            return matrix[:, taken[-1]]

        targets, ids, weights = map(
            column, (self._roles.targets[0], self._roles.id, self._roles.row_weights)
        )
        return Batch(
            np.delete(matrix, taken, axis=1) if taken else matrix, targets, ids, None, weights
        )

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """The server counts rows from 0; a user needs the file and the line."""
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


def _commonest_first(block: Block, names: list[str]) -> list[str]:
    """Among records, a misspelled key is rare, and it is the right spelling that an error should name."""
    absent = block.absent or {}
    return sorted(names, key=lambda name: 2 * len(absent.get(name, ())) > len(block))


def _respelled(labels: Any, respellings: dict[str, str]) -> Any:
    if not respellings:
        return labels
    return pc.coalesce(
        pa.array(respellings.values()).take(pc.index_in(labels, pa.array(respellings))), labels
    )
