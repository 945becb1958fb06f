import shutil

import numpy as np
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.training import checkpoints
from tests.helpers import ROOT


def tree(step):
    return {"weights": [np.random.RandomState(step).rand(50, 50).astype("f")], "count": np.int16(step)}


@pytest.fixture
def saved(tmp_path):
    saved = checkpoints.Checkpoints(tmp_path)
    for step in (1, 2, 3):
        saved.save({"step": step}, tree(step))
    return saved


def damage(folder, how):
    path = max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content if how == "flip" else content[:100])


def test_keeps_the_last_two_and_restores_the_last(saved, tmp_path):
    assert sorted(path.name for path in tmp_path.iterdir()) == ["000002", "000003"]
    checkpoint = saved.latest(pytest.fail)
    assert checkpoint.progress == {"step": 3}
    np.testing.assert_equal(checkpoint.fill(tree(0)), tree(3))
    with pytest.raises(CwcfError, match="no count of that shape"):
        checkpoint.fill(tree(0) | {"count": np.int32(0)})


@pytest.mark.parametrize("how", ["flip", "cut"])
def test_falls_back_from_a_damaged_checkpoint_and_keeps_it(saved, tmp_path, how):
    damage(tmp_path / "000003", how)
    said = []
    assert saved.latest(said.append).progress == {"step": 2}
    assert "000003 is damaged" in said[0]
    saved.save({"step": 4}, tree(4))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["000002", "000003", "000003.damaged"]


def test_never_starts_afresh_over_damaged_checkpoints(saved, tmp_path):
    for folder in tmp_path.iterdir():
        damage(folder, "cut")
    with pytest.raises(CwcfError, match="no other is intact"):
        saved.latest(print)
    assert len(list(tmp_path.iterdir())) == 2


def test_refuses_a_newer_format(saved, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT", 0)
    with pytest.raises(CwcfError, match="upgrade cwcf-jax"):
        saved.latest(print)


def test_a_stored_checkpoint_of_a_run_on_several_hosts_opens(tmp_path):
    shutil.copytree(ROOT / "tests/samples/format1_hosts", tmp_path, dirs_exist_ok=True)
    np.testing.assert_equal(checkpoints.Checkpoints(tmp_path).latest(pytest.fail).arrays, {"a": np.ones(3)})
