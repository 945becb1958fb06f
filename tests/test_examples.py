"""Each example runs as a script, and prints a sound result."""

import functools
import re
import runpy

import jax
import pytest

import cwcf_jax as cwcf
from cwcf_jax.training import hardware
from tests.helpers import ROOT, SMALL_FRONTIER

EXPECTED = {
    "bare_environment": r"accuracy 0\.1\d+, cost [12]\.\d+",
    "cascade": r"served: (8[5-9]|9\d|100)% right, at [1-6]\d% of the price.*\n\w+ timed out, so \w+.* answered",
    "own_learner": r"test accuracy 0\.[89]",
    "own_method": r"test accuracy 0\.[789]",
    "own_layers": r"test accuracy (0\.[789]|1).* first asks for Question",
    "own_network": r"test accuracy 0\.[789].* first asks for Question",
    "short_form": r"(?s)anxiety: R² 0\.[789]\d, and (8[5-9]|9[0-5])% .*\nafter 0 items.*\nafter [3-9] items",
    "table_to_policy": r"(?s)test accuracy 0\.9.*\nill after .*the whole table costs",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(set(ROOT.glob("examples/*.py")) - {ROOT / "examples/serve.py"}), ids=lambda path: path.stem
)
def test_an_example_runs(path, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hardware, "devices_by_host", lambda: [jax.devices()[:1]])
    if path.stem in ("own_layers", "own_network", "table_to_policy"):
        request.getfixturevalue("optimised")
    if path.stem in ("cascade", "short_form"):
        monkeypatch.setattr(cwcf, "train", functools.partial(cwcf.train, boosting=False, **SMALL_FRONTIER))
    with jax.numpy_rank_promotion("allow"):  # Flax's own layers promote ranks.
        runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(EXPECTED[path.stem], printed), printed
