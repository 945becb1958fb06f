import os
import stat
from pathlib import Path

import pytest

from cwcf_jax import files
from cwcf_jax.errors import CwcfError
from cwcf_jax.training.run_folder import RunFolder


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400])
def test_overwriting_keeps_the_mode_and_the_scratch_file_has_no_wider_one(tmp_path, mode):
    path = tmp_path / "out.csv"
    path.touch()
    path.chmod(mode)
    with files.replacing(path) as file:
        assert [mode_of(one) for one in tmp_path.iterdir()] == [mode, mode]
        file.write(b"new")
    assert (mode_of(path), path.read_text()) == (mode, "new")


def test_a_new_file_gets_the_usual_mode_under_the_longest_name(tmp_path):
    (tmp_path / "usual").touch()
    files.write_text(tmp_path / ("n" * 255), "new")
    assert mode_of(tmp_path / ("n" * 255)) == mode_of(tmp_path / "usual")


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_followed(tmp_path, exists):
    target, link = tmp_path / "elsewhere" / "out.csv", tmp_path / "link.csv"
    target.parent.mkdir()
    link.symlink_to("elsewhere/out.csv")
    if exists:
        target.write_text("old")
    files.write_text(link, "new")
    assert link.is_symlink() and target.read_text() == "new"


def test_two_writers_and_a_file_named_like_a_scratch_file_lose_nothing(tmp_path):
    path, bystander = tmp_path / "out.csv", tmp_path / ".out.csv.part"
    bystander.write_text("mine")
    with files.replacing(path) as slow:
        slow.write(b"slow and long")
        files.write_text(path, "quick")
        assert path.read_text() == "quick"
    assert (path.read_text(), bystander.read_text()) == ("slow and long", "mine")
    assert set(tmp_path.iterdir()) == {path, bystander}


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), files.replacing(path) as file:
        file.write(bytes(1 // 0))
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]


def test_an_output_that_is_an_input_is_refused_by_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("prices.csv", "parts/a/0.parquet", "run/policy.npz", "run/checkpoints/1/state", "run/mine.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("soft").symlink_to("prices.csv")
    Path("hard").hardlink_to("run/policy.npz")
    inputs = [tmp_path / "prices.csv", "parts", None, "run"]
    for name in (
        "run/../prices.csv",
        "soft",
        "hard",
        "parts/a/0.parquet",
        "run/result.json",
        "run/checkpoints/1/state",
    ):
        with pytest.raises(CwcfError, match=f"--output={name} would overwrite an input"):
            files.refuse_overwriting([("output", Path(name))], inputs)
    files.refuse_overwriting([("output", Path("run/mine.csv")), ("onnx", Path("new")), ("state", None)], inputs)


def test_two_outputs_may_share_only_a_device(tmp_path):
    (tmp_path / "link").symlink_to("new")
    with pytest.raises(CwcfError, match=r"--onnx=.*link is the same file as --output=.*new"):
        files.refuse_overwriting([("output", tmp_path / "new"), ("onnx", tmp_path / "link")], [])
    files.refuse_overwriting([("output", Path(os.devnull)), ("onnx", Path(os.devnull))], [])


def test_every_file_of_a_run_is_protected():
    folder = RunFolder(Path("run"))
    assert {path.name for path in vars(folder).values() if isinstance(path, Path)} == {"run", *files.RUN_FILES}
