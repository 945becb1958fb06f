"""Checkpoints under any name, and a cache of compiled programs that nobody else can write to."""

import os
import platform
import types

import numpy as np
import pytest
from jax._src.lru_cache import LRUCache

from cwcf_jax.training import compile_cache
from cwcf_jax.training.checkpoints import Checkpoints


@pytest.mark.parametrize(
    "name", ["[a]", """**? %20 #é文 'b' "c\"\n""", "a\\b", "gs:", "a.__lock", os.fsdecode(b"\xff")]
)
def test_checkpoints_work_in_any_folder(tmp_path, name):
    checkpoints = Checkpoints(tmp_path / name / "checkpoints")
    checkpoints.save({"step": 1}, {"x": np.arange(3)})
    assert checkpoints.latest(pytest.fail).arrays["x"].tolist() == [0, 1, 2]
    assert os.listdir(tmp_path) == [name]  # noqa: PTH208


@pytest.fixture
def enable(tmp_path, monkeypatch):
    """Returns the settings that `enable` makes, and keeps them from this process's JAX."""

    def call():
        settings = {}
        config = types.SimpleNamespace(jax_compilation_cache_dir=None, update=settings.__setitem__)
        monkeypatch.setattr(compile_cache, "jax", types.SimpleNamespace(config=config))
        compile_cache.enable()
        return settings

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(platform, "node", lambda: "host")
    return call


def test_a_torn_entry_does_not_block_the_cache(enable):
    settings = enable()
    assert settings["jax_persistent_cache_enable_xla_caches"] == "none"
    cache = LRUCache(settings["jax_compilation_cache_dir"], max_size=1000)
    cache.put("whole", b"program")
    (cache.path / "torn-cache").write_bytes(b"prog")
    enable()
    cache.put("torn", b"program")
    assert cache.get("torn") == cache.get("whole") == b"program"


def test_a_cache_that_others_could_write_to_is_emptied_or_not_used(enable, tmp_path, monkeypatch, capsys):
    folder = tmp_path / "cwcf-jax/compiled/host"
    LRUCache(enable()["jax_compilation_cache_dir"], max_size=1000).put("planted", b"program")
    folder.chmod(0o777)
    assert enable() and not any(folder.glob("planted*")) and folder.stat().st_mode & 0o777 == 0o700
    tmp_path.chmod(0o777)
    assert not enable()
    tmp_path.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert not enable() and capsys.readouterr().err.count("another user") == 2
