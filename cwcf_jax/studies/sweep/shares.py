"""Sharing this machine's cores, memory and GPUs among the processes of a sweep."""

import contextlib
import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

from cwcf_jax.training import resources

BYTES_PER_JOB = 3e9
_PROBE = "import jax; print(jax.default_backend(), jax.local_device_count())"


class Shares(NamedTuple):
    jobs: int  # processes at a time
    gpus: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them
    gpus_each: int = 0

    @contextlib.contextmanager
    def of(self, slot: int, slots: int) -> Iterator[dict[str, str]]:
        """Yields the environment for one of `slots` processes. If it is started within, it keeps to its cores."""
        threads = str(max(resources.cores() // slots, 1))
        environment = {"OMP_NUM_THREADS": threads, "PYTHONUTF8": "1"} | dict(os.environ)
        environment[resources.CORES_VARIABLE] = threads
        if self.gpus:
            places = range(slot * self.gpus_each, (slot + 1) * self.gpus_each)
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpus[place % len(self.gpus)] for place in places)
            if slots * self.gpus_each > len(self.gpus):  # JAX would take three quarters of a shared GPU's memory.
                environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if not hasattr(os, "sched_setaffinity"):
            yield environment
            return
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[slot % len(cores) :: slots])
        try:
            yield environment
        finally:
            os.sched_setaffinity(0, cores)


def plan(jobs: int | None, devices: int) -> Shares:
    """By default there is a job for each core that the memory can feed, and none without accelerators of its own.

    Args:
        devices: the most that any run asks for.
    """
    backend, count = _accelerators()
    most = max(min(resources.cores(), int(resources.memory() / BYTES_PER_JOB)), 1)
    if backend != "gpu":
        return Shares(jobs or (most if backend == "cpu" else 1))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else [str(number) for number in range(count)]
    jobs = jobs or max(min(most, count // devices), 1)
    return Shares(jobs, tuple(gpus), min(max(count // jobs, devices), count))


def _accelerators() -> tuple[str, int]:
    """Returns JAX's backend and how many devices it has. Another process asks, so that this one holds none of them."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):
        return "cpu", 1
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    answer = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, env=environment, check=False)
    if answer.returncode:  # Each run will meet the same error, and report it.
        return "unknown", 1
    backend, count = answer.stdout.split()[-2:]
    return backend.decode(), int(count)
