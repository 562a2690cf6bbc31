import re

import pytest

from tests.processes import ROOT


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_samples_run(client, page, capsys):
    (sample,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec(sample.replace("127.0.0.1:50051", client.server.address), {})
    assert capsys.readouterr().out.startswith("['good']")
