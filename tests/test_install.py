"""The wheel, away from the checkout."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def test_the_wheel_holds_one_package_and_trains(tmp_path, monkeypatch, site):
    for name in ("XLA_FLAGS", "JAX_DISABLE_MOST_OPTIMIZATIONS"):  # This run compiles exactly as a user's does.
        monkeypatch.delenv(name)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "cwcf_jax"}
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    origin = subprocess.run([sys.executable, "-c", "import cwcf_jax; print(cwcf_jax)"], capture_output=True, **options)
    assert str(site) in origin.stdout.decode()
    flags = ["--dataset=wine", "--lambda=0.01", "--preset=fast", "--steps=40", "--width=16", "--folds=1", "--devices=1"]
    subprocess.run([site / "bin/cwcf", "train", *flags], **options)
    (result,) = tmp_path.glob("runs/*/result.json")
    assert json.loads(result.read_text())["updates"] == 40
