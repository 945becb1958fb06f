"""The wheel, away from the checkout. Dependencies come from the tests' own environment."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow


def test_the_wheel_holds_one_package_and_trains(tmp_path, monkeypatch):
    for name in ("XLA_FLAGS", "JAX_DISABLE_MOST_OPTIMIZATIONS"):  # This run compiles exactly as a user's does.
        monkeypatch.delenv(name)
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__"))
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", source], cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0] for name in archive.namelist() if "dist-info" not in name} == {"cwcf_jax"}
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--no-compile", f"--target={site}", wheel], check=True)

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    origin = subprocess.run([sys.executable, "-c", "import cwcf_jax; print(cwcf_jax)"], capture_output=True, **options)
    assert str(site) in origin.stdout.decode()
    flags = ["--dataset=wine", "--lambda=0.01", "--preset=fast", "--steps=40", "--width=16", "--folds=1", "--devices=1"]
    subprocess.run([site / "bin/cwcf", "train", *flags], **options)
    (result,) = tmp_path.glob("runs/*/result.json")
    assert json.loads(result.read_text())["updates"] == 40
