"""Real processes, stopped by real signals."""

import contextlib
import os
import pty
import signal
import termios

import pytest

from cwcf_jax.cli import main
from tests.helpers import SMALL_FLAGS, assert_same_run, finish, last_checkpoint, line_count, spawn, wait_for

pytestmark = pytest.mark.slow

FLAGS = [*SMALL_FLAGS, "--lambda=0.01,0.05", "--steps=200", "--evaluate_every=25", "--devices=2", "--seed=0"]


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    started = []

    def process(folder, *flags, base=FLAGS, **options):
        started.append(spawn("-m", "experiments.wine", *base, "--noreport", f"--workdir={folder}", *flags, **options))
        return started[-1]

    yield process
    for leftover in started:
        leftover.kill()
        leftover.wait()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_PLATFORMS", "cpu")
        process = spawn("-m", "experiments.wine", *FLAGS, f"--workdir={folder}")
    log = process.communicate()[1]
    assert process.returncode == 0, log
    return folder, log


def test_a_batch_log_has_plain_lines_and_no_chatter(reference):
    lines = [line for line in reference[1].splitlines() if not line.endswith(" so far")]  # on a slow machine
    assert [line for line in lines if not line.startswith(("retrace on wine", "run folder", "λ=", "update "))] == []
    assert sum("validation accuracy" in line and " left" in line for line in lines) >= 16


def test_frontier_resumes_bit_for_bit_after_sigkill(start, tmp_path, capsys):
    flags = ["--lambda=0.01,0.05", "--steps=150", "--patience=0", "--devices=2", "--checkpoint_every=20"]
    flags += ["--width=16", "--bins=4", "--members=2", "--folds=2", "--environments=16"]
    main([*flags, "--noreport", f"--workdir={tmp_path}/whole"], dataset="wine")
    process = start(tmp_path / "killed", base=flags)
    wait_for(lambda: line_count(tmp_path / "killed") >= 6, process)
    process.kill()
    process.wait()
    main([*flags, "--noreport", f"--workdir={tmp_path}/killed"], dataset="wine")
    assert "resuming" in capsys.readouterr().err
    assert_same_run(tmp_path / "killed", tmp_path / "whole")


def test_sigkill_at_any_moment_loses_nothing(reference, start, tmp_path):
    def saving():
        return any(tmp_path.glob("checkpoints/*tmp*"))

    moments = [
        saving,  # inside the very first save
        lambda: line_count(tmp_path) >= 3,
        lambda: line_count(tmp_path) >= 6 and saving(),
        lambda: line_count(tmp_path) >= 12,  # in the second λ
    ]
    torn_saves = 0
    for moment in moments:
        process = start(tmp_path, "--checkpoint_every=30")
        wait_for(moment, process)
        process.kill()
        process.wait()
        torn_saves += saving()
    assert torn_saves
    assert "resuming" in finish(start(tmp_path))
    assert_same_run(tmp_path, reference[0])
    assert not saving()


def test_sigterm_and_ctrl_c_save_and_a_second_live_run_is_refused(reference, start, tmp_path):
    for number, lines in ((signal.SIGTERM, 0), (signal.SIGINT, 2)):
        process = start(tmp_path, "--checkpoint_every=20")
        wait_for(lambda lines=lines: line_count(tmp_path) >= lines, process)
        process.send_signal(number)
        log = process.communicate()[1]
        assert process.returncode == 128 + number
        assert log.splitlines()[-1].startswith(f"stopped by {number.name} and saved")
        assert len(last_checkpoint(tmp_path).progress["history"]) == line_count(tmp_path)

    first = start(tmp_path)
    wait_for(lambda: line_count(tmp_path) >= 6, first)
    first.send_signal(signal.SIGSTOP)
    second = start(tmp_path)
    assert (
        second.communicate()[1]
        == f"cwcf: error: another run is using {tmp_path}; wait for it, or use a new --workdir\n"
    )
    assert second.returncode == 1
    first.send_signal(signal.SIGCONT)
    finish(first)
    assert_same_run(tmp_path, reference[0])


def test_a_terminal_gets_a_bar(start, tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = start(tmp_path, "--lambda=0.01", "--steps=400", stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert process.wait() == 0
    frames = [frame for frame in shown.decode().split("\r") if "%|" in frame]
    assert any(all(part in frame for part in ("/s", " left", "accuracy", "cost")) for frame in frames)
    assert b"update " not in shown
