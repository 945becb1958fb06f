"""JAX's cache of compiled programs, in the user's cache folder. A fault in it costs time, and never a run."""

import os
import platform
import shutil
import stat
import sys
import warnings
from pathlib import Path

import filelock
import jax

from cwcf_jax.errors import os_message

MOST_BYTES = 2**29


def enable() -> None:
    """Leaves alone a cache that the user has set up. Each host has its own, as code for one CPU can crash another."""
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    if not home.is_absolute():  # There is no home folder.
        return
    try:
        folder = _private_folder(home, "cwcf-jax", "compiled", platform.node() or "host")
        _remove_torn_entries(folder)
    except OSError as error:
        print(f"note: compiled programs are not kept: {os_message(error)}", file=sys.stderr)
        return
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # JAX survives an error in its own cache, but one in XLA's cache of tuned GPU kernels ends the compilation.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def _private_folder(home: Path, *names: str) -> Path:
    """Returns a folder in which no other user can have put anything, since JAX runs the code that it finds there."""
    home.mkdir(0o700, parents=True, exist_ok=True)
    if not hasattr(os, "geteuid"):  # Windows has no owners of this kind.
        home.joinpath(*names).mkdir(parents=True, exist_ok=True)
        return home.joinpath(*names)
    status = home.stat()
    is_open = status.st_mode & stat.S_IWOTH and not status.st_mode & stat.S_ISVTX
    if is_open or status.st_uid not in (0, os.geteuid()):
        raise PermissionError(f"another user may change {home}")
    folder = home
    for name in names:
        folder /= name
        folder.mkdir(0o700, exist_ok=True)
        status = folder.stat()
        if {status.st_uid, folder.lstat().st_uid} != {os.geteuid()}:
            raise PermissionError(f"{folder} belongs to another user")
        folder.chmod(0o700)
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        shutil.rmtree(folder)
        folder.mkdir(0o700)
    return folder


def _remove_torn_entries(folder: Path) -> None:
    """JAX writes a program in place, and then the time of its last use, both under this lock.

    After a kill or a full disk between the two, it would never replace that program, and never store another.
    """
    with filelock.FileLock(folder / ".lockfile", timeout=10):
        for entry in folder.glob("*-cache"):
            last_use = entry.with_name(f"{entry.name.removesuffix('-cache')}-atime")
            if not (last_use.exists() and entry.stat().st_size):
                entry.unlink()
                last_use.unlink(missing_ok=True)
