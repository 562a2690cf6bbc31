import runpy

import pytest

from tests.processes import ROOT

PRINTS = {
    "loans": "decision is refused",
    "segments": "k = 1 would give",
    "houses": "The intervals hold",
    "fraud": "class weights balanced",
    "recommendations": "Of those in stock: wine-",
    "images": "Noise: abstained",
}


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in (ROOT / "examples").glob("*.py")} - {"common"})
)
def test_an_example_runs_and_beats_its_baseline(name, client, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("common.SERVER", client.server.address)
    runpy.run_path(ROOT / "examples" / f"{name}.py")
    assert PRINTS[name] in capsys.readouterr().out
