"""Choosing the devices of a run."""

import contextlib
import ctypes
import platform
from typing import Any

import jax

from cwcf_jax.core.sharding import Devices
from cwcf_jax.errors import CwcfError
from cwcf_jax.training import resources

MOST_CPU_DEVICES = 8  # by default; each holds a copy of the training rows


def release_free_memory() -> None:
    """glibc keeps what XLA's compiler has freed, often half a gigabyte, where no other thread can use it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def start_backend(requested: int | None, hosts: int = 1) -> int:
    """Starts JAX, and returns how many accelerators the run will use.

    A CPU is split into one virtual device per core. XLA spreads only large operations over threads, whereas
    devices run the whole step side by side.
    """
    with contextlib.suppress(RuntimeError):  # JAX has started already, with the devices that it has
        jax.config.update(
            "jax_num_cpu_devices", -(-requested // hosts) if requested else min(resources.cores(), MOST_CPU_DEVICES)
        )
    available = jax.device_count()
    if requested and requested > available and hosts == 1:  # several hosts must first connect, to hear of an error
        raise CwcfError(f"--devices={requested}, but JAX has only {available} {jax.default_backend()} device(s)")
    return 0 if jax.default_backend() == "cpu" else requested or available


def devices_by_host() -> list[list[Any]]:
    return [[device for device in jax.devices() if device.process_index == host] for host in range(jax.process_count())]


def choose_devices(requested: int | None, shards: int, spmd: str, deterministic: bool = False) -> Devices:
    """The same number from every host."""
    hosts = devices_by_host()
    if requested and shards % requested:
        raise CwcfError(f"--devices={requested} must divide --shards={shards}")
    for name, count in (("shards", shards), ("devices", requested or 0)):
        if count % len(hosts):
            raise CwcfError(f"--{name}={count} must be a multiple of the number of processes, {len(hosts)}")
    if len(hosts) > 1 and spmd == "pmap":
        raise CwcfError("--spmd=pmap is for one host")
    most = requested // len(hosts) if requested else min(map(len, hosts))
    each = max(count for count in range(1, most + 1) if shards % (count * len(hosts)) == 0)
    return Devices([device for devices in hosts for device in devices[:each]], spmd, deterministic)


def describe(devices: Devices) -> str:
    hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"{len(devices.devices)} × {devices.devices[0].device_kind}{hosts}"
