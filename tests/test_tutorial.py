"""The tutorial's own commands, in an empty folder and from the wheel. A local server answers its download."""

import contextlib
import functools
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow

PUBLISHER = "https://archive.ics.uci.edu/ml/machine-learning-databases/thyroid-disease"
BLOOD = {"TSH": 22.78, "T3": 11.41, "TT4": 14.51, "T4U": 11.41}
# On the made-up records the first run is shorter, and the laboratory's runs use the quickest method that keeps its
# rules. tests/training/test_floor.py holds the default method to the same rules.
SHORTER = """
cwcf() {
  case "$*" in
    train*--rounds*) command cwcf train --method=protocol --noyardstick --noreport "${@:2}" ;;
    train*) command cwcf "$@" --steps=300 --width=32 --devices=1 ;;
    *) command cwcf "$@" ;;
  esac
}
"""


def made_up(folder):
    """In the publisher's layout. TSH shows illness unless it is treated, and TT4 its kind."""
    (folder / "costs").mkdir(parents=True)
    names = ["age", "sex", "on_thyroxine", *(f"question_{number}" for number in range(13))]
    lines = [f"{name}:\t1.00,\t1.00\n" for name in names] + [f"{n}:\t{p},\t{p - 2.1:.2f}\n" for n, p in BLOOD.items()]
    (folder / "costs/ann-thyroid.expense").write_text("".join(lines) + "\n")
    (folder / "costs/ann-thyroid.group").write_text("A.\n\n" + "".join(f"{name}:\tA.\n" for name in BLOOD))
    for seed, (part, rows) in enumerate([("train", 4000), ("test", 1500)]):
        random = np.random.RandomState(seed)
        values = np.c_[random.rand(rows), random.rand(rows, 15) < 0.1, random.exponential(0.003, (rows, 5))]
        labels = np.where((values[:, 16] > 0.006) & (values[:, 2] == 0), 1 + (values[:, 18] > 0.001), 3)
        np.savetxt(folder / f"ann-{part}.data", np.c_[values, labels], "%.4g", newline="  \n")
    return folder


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_tutorial(tmp_path, tmp_path_factory, site):
    real = Path(os.environ.get("CWCF_DATA_DIR") or "/nowhere").resolve() / "thyroid"
    files = real if real.is_dir() else made_up(tmp_path_factory.mktemp("served"))
    prelude = "" if real.is_dir() else SHORTER
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=files)
    environment = os.environ | {"PATH": f"{site / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": str(site)}
    environment.pop("JAX_DISABLE_MOST_OPTIMIZATIONS")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server, contextlib.ExitStack() as stack:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        page = (ROOT / "docs/tutorial.md").read_text().replace(PUBLISHER, f"http://127.0.0.1:{server.server_port}")
        assert "https://" not in page and "python -m" not in page  # The wheel has only the command `cwcf`.
        said = []
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
            command = ["bash", "-ec", prelude + code] if language == "sh" else [sys.executable, "-c", code]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
            said.append(done.stdout)

    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["accuracy"] >= 0.985 and scores["mean_cost"] < 30
    assert "TSH for 22.78" in said[3] and "Bill:" in said[3] and "'TSH': 22.78" in said[4]
    for line in (tmp_path / "predictions.csv").read_text().splitlines()[1:]:
        cost, tests = line.split(",")[1:3]
        drawn = [BLOOD[name] for name in tests.split("; ") if name in BLOOD]
        asked = len(tests.split("; ")) * bool(tests) - len(drawn)
        assert float(cost) == pytest.approx(asked + sum(drawn) - 2.1 * max(len(drawn) - 1, 0))
    assert (tmp_path / "thyroid.npz").exists() and "Is TSH above 0.006" in (tmp_path / "chart.html").read_text()
    lab = json.loads((tmp_path / "lab/result.json").read_text())
    assert lab["chosen"]["met"] and lab["points"][0]["test"]["sensitivity"] > 0.9
