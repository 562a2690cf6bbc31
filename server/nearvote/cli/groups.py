"""Lets a command take a dataclass, whose fields become options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    spread = [p for name, p in own.items() if name not in groups] + [
        p for group in members.values() for p in group.values()
    ]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        gathered = {
            name: group(**{field: values.pop(field) for field in members[name]})
            for name, group in groups.items()
        }
        command(**values, **gathered)

    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in spread}
    return run
