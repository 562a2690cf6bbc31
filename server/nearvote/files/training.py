"""A file as training rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nearvote_client import ModelInfo
from nearvote_client.errors import InvalidInputError
from nearvote_client.requests import Batch
from nearvote_client.wire import TEXT, TIME, Array

from .reading import CsvFile, read_npy


@dataclass(frozen=True)
class Roles:
    """What each column is for. With no `features`, they are all the other columns."""

    targets: list[str]
    id: str | None
    features: list[str]
    attributes: list[str]
    task: str | None = None


def read_training_rows(path: Path, roles: Roles, model: ModelInfo | None = None) -> Batch:
    """With a `model`, columns are read as the types that it has."""
    if path.suffix.lower() == ".npy":
        return _from_npy(path, roles)
    file = CsvFile(path)
    others = [file.find(name) for name in (*roles.targets, *roles.attributes, *filter(None, [roles.id]))]
    features = roles.features or [name for name in file.names if name not in others]
    for name in {file.find(name) for name in features} & {file.find(name) for name in roles.targets}:
        raise InvalidInputError(f"{name!r} cannot be both the target and a feature")
    cells, dtypes = file.read(), model.dtypes if model else {}

    def column(name: str, key: str | None, is_amount: bool = False) -> Array:
        own = cells[file.find(name)]
        if is_amount:
            return file.require_numbers(name, own)
        if key in dtypes and dtypes[key] in (TEXT, TIME):
            return file.text(name, own)
        if key in dtypes and dtypes[key] == np.bool_:
            return _booleans(name, file.text(name, own))
        return file.labels(name, own, allow_fractions=key is not None)

    tasks = model.targets if model else dict.fromkeys(roles.targets, roles.task)
    return Batch(
        {name: column(name, name, is_amount=True) for name in features},
        {name: column(name, name, tasks.get(name) == "regress") for name in roles.targets},
        column(roles.id, None) if roles.id else None,
        {name: column(name, name) for name in roles.attributes} or None,
    )


def _booleans(name: str, text: Array) -> Array:
    words = np.char.lower(text.astype(str))
    if not np.isin(words, ("true", "false", "1", "0")).all():
        raise InvalidInputError(f"column {name!r} must hold true or false")
    return np.isin(words, ("true", "1"))


def _from_npy(path: Path, roles: Roles) -> Batch:
    if roles.features or roles.attributes or len(roles.targets) != 1:
        raise InvalidInputError("a .npy file has no named columns, and takes one --target")
    matrix = read_npy(path)
    matrix, taken = matrix.reshape(len(matrix), int(np.prod(matrix.shape[1:]))), list[int]()

    def column(given: str) -> Any:
        if given.lower().endswith(".npy"):
            return read_npy(Path(given))
        if not given.removeprefix("-").isdecimal() or not -matrix.shape[1] <= int(given) < matrix.shape[1]:
            raise InvalidInputError(
                f"{path} has no column {given!r}: give a number from 0 to {matrix.shape[1] - 1}, or a .npy file"
            )
        taken.append(int(given))
        return matrix[:, taken[-1]]

    targets, ids = column(roles.targets[0]), column(roles.id) if roles.id else None
    return Batch(np.delete(matrix, taken, axis=1) if taken else matrix, targets, ids)
