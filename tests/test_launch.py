"""The files under launch/. One of them also meets a real Slurm, in sweep/test_slurm.py."""

import os
import shlex
import subprocess

import pytest

from cwcf_jax.cli import main
from tests.helpers import AWKWARD, ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "launch/sweeps").iterdir()), ids=lambda path: path.name)
def test_the_launch_files_are_sweeps(path, tmp_path, capsys):
    main(["sweep", f"--flagfile={path}", f"--workdir={tmp_path}", "--dry_run"])
    assert "-seed1-" in capsys.readouterr().out


@pytest.mark.parametrize("path", sorted((ROOT / "launch").glob("*.s[bh]*")), ids=lambda path: path.name)
def test_the_launch_scripts_are_valid_shell(path):
    assert subprocess.run(["bash", "-n", path]).returncode == 0


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="the script packs the last commit")
def test_the_tpu_script_hands_its_arguments_on_as_they_are(tmp_path):
    gcloud = tmp_path / "gcloud"
    gcloud.write_text('#!/bin/bash\nprintf "%s" "${@: -1}" > "$(dirname "$0")/last"\n')
    gcloud.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TPU_NAME": "t", "ZONE": "z"}
    subprocess.run(["bash", ROOT / "launch/tpu_vm.sh", f"--label={AWKWARD}"], env=environment, check=True)
    words = shlex.split((tmp_path / "last").read_text().removeprefix("--command="))
    assert words[1:] == ["train", "--cluster=tpu", f"--label={AWKWARD}"]
