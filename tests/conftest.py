import gc
import importlib.metadata
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# The workers, and the processes that tests start, inherit one cache from the first process.
OWNS_CACHE = "PYTEST_XDIST_WORKER" not in os.environ
if OWNS_CACHE:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="cwcf-compiled-")

# Libraries read these when they are imported, and child processes inherit them.
os.environ |= {
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "True",  # Most tests spend their time compiling.
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "XLA_FLAGS": "--xla_cpu_parallel_codegen_split_count=1",
    "ORT_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",  # Each core has a worker already.
    # An entry that another process is still writing is compiled again. JAX's lock would prevent that, but with the
    # lock each write reads the whole folder, and a process that a test has stopped could hold it.
    "PYTHONWARNINGS": "ignore:Error reading persistent compilation cache",
}
# XLA's older code generator compiles in a third of the time. Later releases have dropped it, and refuse the flag.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
gc.set_threshold(100_000)  # as the command does, since tracing makes many objects that stay

import jax  # noqa: E402

from cwcf_jax.cli import main  # noqa: E402
from tests.helpers import optimising  # noqa: E402

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_matmul_precision", "highest")
jax.devices()  # fixes the count before a run in this process asks for its own


def pytest_unconfigure():
    if OWNS_CACHE:
        shutil.rmtree(os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def optimised():
    """For tests that train at length."""
    with optimising():
        yield


@pytest.fixture
def real_data():
    """Gives the data folder if it has the named data set, and skips the test if not."""

    def folder(name):
        path = Path(os.environ.get("CWCF_DATA_DIR") or "/nowhere")
        if not (path / name).is_dir():
            pytest.skip(f"CWCF_DATA_DIR has no {name}")
        return path

    return folder


@pytest.fixture
def refusal(capsys):
    """Calls something that must exit non-zero with one line of error, and gives that line."""

    def line(*arguments, call=None):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            call(*arguments) if call else main(arguments)
        assert stopped.value.code == 1
        lines = capsys.readouterr().err.splitlines()
        assert [line for line in lines if line.startswith("cwcf: error: ")] == lines[-1:]
        return lines[-1]

    return line


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder with the wheel installed, away from the checkout. Dependencies come from the tests' own environment."""
    folder = tmp_path_factory.mktemp("wheel")
    source, site = folder / "source", folder / "site"
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(Path(__file__).parent.parent, source, ignore=ignored)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--no-index", source], cwd=folder, check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--no-compile", f"--target={site}", wheel], check=True)
    return site
