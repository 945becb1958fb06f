"""The data folder: finding a file in it, or downloading one into it."""

import contextlib
import dataclasses
import gzip
import hashlib
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from cwcf_jax.errors import CwcfError, one_line

TIMEOUT_SECONDS = 20


@dataclasses.dataclass(frozen=True)
class Source:
    """A published file."""

    path: str  # inside the data folder
    urls: tuple[str, ...]  # mirrors, tried in order
    digest: str  # "algorithm:hex"
    digest_is_of_content: bool = False  # taken after gunzip


@dataclasses.dataclass(frozen=True)
class Store:
    folder: Path
    download: bool = True
    say: Callable[[str], None] = lambda message: None

    @contextlib.contextmanager
    def reading(self, source: Source) -> Iterator[tuple[Path, bytes]]:
        """Gives a file and its content, gunzipped. A failure to parse it in the block becomes one clear line.

        A file that is already there is judged by its structure alone, so a re-packed copy will do.
        """
        path = self._locate(source)
        try:
            yield path, _content(path)
        except CwcfError:
            raise
        except (ValueError, EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
            raise CwcfError(
                f"{path} is truncated or corrupt ({one_line(error)}); replace it with {source.urls[0]}, "
                "or remove it to have it downloaded"
            ) from error

    def _locate(self, source: Source) -> Path:
        path = self.folder / source.path
        repacked = path.with_suffix("") if path.suffix == ".gz" else path.with_name(path.name + ".gz")
        for candidate in (path, repacked):
            if candidate.is_file():
                return candidate
        reason = "downloads are off"
        for url in source.urls if self.download else ():
            self.say(f"downloading {url}")
            try:
                _download(url, source, path)
                return path
            except (OSError, ValueError, EOFError, zlib.error) as error:
                reason = f"the download failed: {one_line(error)}"
        raise CwcfError(f"{path.name} is missing: put {source.urls[0]} at {path}, or set --data_dir ({reason})")


def default_folder() -> Path:
    import pooch  # slow to import

    return Path(pooch.os_cache("cwcf-jax"))


def _content(path: Path) -> bytes:
    content = path.read_bytes()
    if not content:
        raise ValueError("it is empty")
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content


def _download(url: str, source: Source, path: Path) -> None:
    """Only a whole file with the right hash gets its final name, so parallel runs can share the folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as folder:
        scratch = Path(folder) / path.name
        import pooch

        pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, chunk_size=1 << 16)(url, str(scratch), None)
        algorithm, expected = source.digest.split(":")
        content = _content(scratch) if source.digest_is_of_content else scratch.read_bytes()
        found = hashlib.new(algorithm, content, usedforsecurity=False).hexdigest()
        if found != expected:
            raise ValueError(f"its {algorithm} is {found}, not {expected}")
        scratch.replace(path)
