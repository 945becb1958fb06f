import errno
import fcntl
import os
import time

import pytest

from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training import locks


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def without_flock(request, monkeypatch):
    def refuse(*arguments):
        raise OSError(request.param, "no locks here")

    monkeypatch.setattr(fcntl, "flock", refuse)


def age(path):
    os.utime(path, (time.time() - 2 * locks.STALE_SECONDS,) * 2)


def test_without_flock_a_run_killed_on_another_host_does_not_stay_running(without_flock, tmp_path):
    folder = TaskFolder(tmp_path)
    folder.note("running")
    (tmp_path / ".task.lock").write_text("12345\nanother-host\n")
    assert folder.status({}).state == "running"
    age(tmp_path / ".task.lock")
    assert folder.status({}).state == "failed"
    with folder.held() as is_ours:
        assert is_ours and folder.status({}).state == "running"


def test_a_live_holder_keeps_its_lock_fresh(without_flock, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "TOUCH_SECONDS", 0.01)
    with locks.held(path := tmp_path / ".lock"):
        age(path)
        deadline = time.monotonic() + 30
        while time.time() - path.stat().st_mtime > locks.STALE_SECONDS and time.monotonic() < deadline:
            time.sleep(0.01)
        with locks.held(path) as is_ours:
            assert not is_ours
