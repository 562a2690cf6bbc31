"""The `nearvote` command. Heavy libraries are imported by the command that needs them."""

import logging
import os
import sys

import typer

from . import assess, demo, evidence, manage, score, serve, training
from .groups import with_groups_spread

app = typer.Typer(
    help="Exact k-nearest-neighbour classification and regression.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_ASSESSING = (assess.tune, assess.evaluate, evidence.explain, evidence.plot)
_CHANGING = (training.upsert, manage.delete, manage.configure, manage.models, manage.drop)
for command in (
    demo.demo,
    serve.serve,
    serve.health,
    training.fit,
    score.score,
    *_ASSESSING,
    *_CHANGING,
):
    app.command(context_settings={"auto_envvar_prefix": "NEARVOTE"})(with_groups_spread(command))


def main() -> None:
    os.environ.setdefault("LANCE_LOG", "error")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    try:
        app()
    except Exception as error:
        from nearvote_client import NearvoteError
        from nearvote_kernels import BackendUnavailableError, DeviceFaultError

        if not isinstance(error, NearvoteError | BackendUnavailableError | DeviceFaultError):
            raise
        sys.exit(f"error: {error}")
