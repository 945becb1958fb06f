"""Each example runs as its docstring says, and prints a sound result."""

import re

import pytest

from tests.helpers import ROOT, spawn

EXPECTED = {
    "bare_environment": r"accuracy 0\.1\d+, cost [12]\.\d+",
    "own_learner": r"test accuracy 0\.[89]",
    "own_method": r"test accuracy 0\.[789]",
    "own_network": r"test accuracy 0\.[789].* first asks for Question",
    "table_to_policy": r"(?s)test accuracy 0\.9.*\nill after .*the whole table costs",
}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*_*.py")), ids=lambda path: path.stem)
def test_an_example_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_NUMPY_RANK_PROMOTION")  # Flax's own layers promote ranks.
    process = spawn(path, cwd=tmp_path)
    printed, log = process.communicate()
    assert process.returncode == 0, log
    assert re.search(EXPECTED[path.stem], printed), printed
