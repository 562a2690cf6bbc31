"""The `nearvote` command. Its imports are lazy, so each command loads only what it uses."""

import logging
import os
import sys

import typer

lazy from nearvote_client import NearvoteError
lazy from nearvote_kernels import BackendUnavailableError, DeviceFaultError

from . import assess, demo, evidence, manage, score, serve, training
from .groups import with_groups_spread

_COMMANDS = (
    demo.demo,
    serve.serve,
    serve.health,
    training.fit,
    score.score,
    assess.tune,
    assess.evaluate,
    evidence.explain,
    evidence.plot,
    training.upsert,
    manage.delete,
    manage.configure,
    manage.models,
    manage.drop,
)

app = typer.Typer(
    help="Exact k-nearest-neighbour classification and regression.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in _COMMANDS:
    app.command(context_settings={"auto_envvar_prefix": "NEARVOTE"})(with_groups_spread(command))


def main() -> None:
    os.environ.setdefault("LANCE_LOG", "error")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    try:
        app()
    except Exception as error:
        # Naming these in the `except` would import them on every exit, even that of --help.
        if not isinstance(error, NearvoteError | BackendUnavailableError | DeviceFaultError):
            raise
        sys.exit(f"error: {error}")
