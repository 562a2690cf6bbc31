"""The generated modules are current, and every list of the settings agrees with the proto."""

import dataclasses
import inspect
import runpy

import pytest
import typer

from nearvote.cli import app
from nearvote.prediction.settings import Settings
from nearvote_client import AsyncClient, AsyncModel, Client, Model
from nearvote_client.v1 import service_pb2 as pb
from tests.processes import ROOT

SETTINGS = set(pb.Settings.DESCRIPTOR.fields_by_name)


def test_the_generated_modules_are_current():
    modules = runpy.run_path(ROOT / "client/generate.py")["modules"]()
    assert {path.name for path in modules} == {"aio.py", "settings.py"}
    for path, source in modules.items():
        assert path.read_text(encoding="utf-8") == source, f"{path.name} is old: run `make stubs`"


@pytest.mark.parametrize(("blocking", "awaited"), [(Client, AsyncClient), (Model, AsyncModel)])
def test_every_public_method_has_an_asyncio_twin(blocking, awaited):
    for name, method in inspect.getmembers(blocking, inspect.isfunction):
        if not name.startswith("_"):
            twin = getattr(awaited, name)
            is_stream = inspect.isgeneratorfunction(method)
            is_async = inspect.isasyncgenfunction if is_stream else inspect.iscoroutinefunction
            assert is_async(twin), name
            assert list(inspect.signature(twin).parameters) == list(
                inspect.signature(method).parameters
            )


def test_the_server_defines_the_settings_of_the_proto():
    assert {setting.name for setting in dataclasses.fields(Settings)} == SETTINGS


@pytest.mark.parametrize("name", ["fit", "configure", "evaluate"])
def test_the_commands_take_every_setting(name):
    command = typer.main.get_command(app).commands[name]
    assert {parameter.name for parameter in command.params} >= SETTINGS
