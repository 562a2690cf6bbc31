"""Lets a command take a group of options as one argument."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """Return a command for Typer, in which each parameter of a group is an option.

    A group is a dataclass, or a class with a `__signature__`.
    """
    plain = []
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        kind = parameter.annotation
        if dataclasses.is_dataclass(kind) or hasattr(kind, "__signature__"):
            groups[name] = kind
        else:
            plain.append(parameter)
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    spread = plain + [member for group in members.values() for member in group.values()]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{member: values.pop(member) for member in members[name]})
        command(**values)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in spread]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return run
