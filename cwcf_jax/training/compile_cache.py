"""JAX's cache of compiled programs, in the user's cache folder. A fault in it costs time, and never a run."""

import os
import platform
import warnings
from pathlib import Path

import jax

MOST_BYTES = 2**29


def enable() -> None:
    """Leaves alone a cache that the user has set up. Each host has its own, as code for one CPU can crash another."""
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    if not home.is_absolute():  # There is no home folder.
        return
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    jax.config.update("jax_compilation_cache_dir", str(home / "cwcf-jax/compiled" / (platform.node() or "host")))
    jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
