"""A lock on a folder that a killed holder does not keep, with or without `flock`."""

import contextlib
import errno
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

TOUCH_SECONDS = 10
STALE_SECONDS = 120  # of silence, after which a holder counts as dead


@contextlib.contextmanager
def held(path: Path, wait: float = 0) -> Iterator[bool]:
    """Yields whether this process has the lock.

    Without `flock`, the lock is a file that only its holder removes. So a holder touches it, and a stale one is broken.
    """
    lock = (filelock.FileLock if _has_flock(path.parent) else filelock.SoftFileLock)(path)
    if not (_acquired(lock, wait) or (_broke_stale(lock, path) and _acquired(lock, wait))):
        yield False
        return
    released = threading.Event()

    def keep_fresh() -> None:
        while not released.wait(TOUCH_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(path)

    if isinstance(lock, filelock.SoftFileLock):
        threading.Thread(target=keep_fresh, daemon=True).start()
    try:
        yield True
    finally:
        released.set()
        lock.release()


def _has_flock(folder: Path) -> bool:
    if sys.platform == "win32":  # Its own locks die with their holder.
        return True
    import fcntl

    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
    return True


def _acquired(lock: filelock.BaseFileLock, wait: float) -> bool:
    try:
        lock.acquire(timeout=wait)
    except filelock.Timeout:
        return False
    return True


def _broke_stale(lock: filelock.BaseFileLock, path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        if not isinstance(lock, filelock.SoftFileLock) or time.time() - path.stat().st_mtime < STALE_SECONDS:
            return False
        path.unlink()
    return True
