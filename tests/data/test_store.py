"""Downloads, from a server on loopback."""

import functools
import gzip
import hashlib
import http.server
import threading

import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.builtin.store import Source, Store

CONTENT = b"1,2,3\n" * 100
DIGEST = "sha256:" + hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def address(tmp_path):
    served = tmp_path / "served"
    served.mkdir()
    for name, content in {"good": CONTENT, "short": CONTENT[:-1], "packed": gzip.compress(CONTENT)}.items():
        (served / name).write_bytes(content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def read(store, source):
    with store.reading(source) as (_, content):
        return content


def test_tries_mirrors_until_the_hash_fits_and_then_uses_its_cache(address, tmp_path):
    said = []
    store = Store(tmp_path / "data", say=said.append)
    source = Source("set/file", tuple(address + name for name in ("absent", "short", "good")), DIGEST)
    assert read(store, source) == read(store, source) == CONTENT
    assert len(said) == 3
    assert [path.name for path in (tmp_path / "data/set").iterdir()] == ["file"]


def test_a_hash_can_be_of_the_unpacked_content(address, tmp_path):
    assert read(Store(tmp_path), Source("file.gz", (address + "packed",), DIGEST, digest_is_of_content=True)) == CONTENT


@pytest.mark.parametrize(
    ("name", "download", "reason"),
    [("short", True, "its sha256 is"), ("absent", True, "404"), ("good", False, "downloads are off")],
)
def test_a_failure_says_which_file_to_put_where_and_leaves_nothing(address, tmp_path, name, download, reason):
    with pytest.raises(CwcfError, match=reason) as refused:
        read(Store(tmp_path / "data", download), Source("set/file", (address + name,), DIGEST))
    assert f"put {address}{name} at {tmp_path}/data/set/file" in str(refused.value)
    assert not list(tmp_path.glob("data/set/*"))
