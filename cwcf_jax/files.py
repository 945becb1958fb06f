"""Writing files so that a killed process leaves the old content or the new, never a part, and no input is lost."""

import contextlib
import csv
import io
import itertools
import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from cwcf_jax.errors import CwcfError

# What a run keeps in its folder. Users may write files of their own beside these.
RUN_FILES = (
    "run.json",
    "config.flags",
    "checkpoints",
    "external.npy",
    "metrics.jsonl",
    "tensorboard",
    "policy.npz",
    "training.png",
    "result.json",
    "test_predictions.csv",
    "report.html",
)
_FORMULA = re.compile(r"(?![+-]?[\d.,]*(e[+-]?\d+)?\Z)\s*[=+@-]|[\t\r]")


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts `path` in an error of the system. That of a full disk names no file, and others may name a scratch file."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def refuse_overwriting(outputs: Iterable[tuple[str, Path | None]], inputs: Iterable[Path | str | None]) -> None:
    """Raises if an output is an input or another output, by any link or spelling.

    Args:
        outputs: the flag that names each, without dashes, and its path. A flag may have several paths.
        inputs: files and folders. In a run's folder `RUN_FILES` count, and in any other folder every file.
    """
    taken: dict[Hashable, str] = {
        _identity(file): f"would overwrite an input, {file}"
        for source in inputs
        if source
        for file in _files_of(Path(source).expanduser())
    }
    for flag, path in outputs:
        if path is None or _is_special(path):
            continue
        if clash := taken.get(_identity(path)):
            raise CwcfError(f"--{flag}={path} {clash}")
        taken[_identity(path)] = f"is the same file as --{flag}={path}"


def _files_of(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        yield source
    elif (source / "run.json").exists() or (source / "policy.npz").exists():
        for name in RUN_FILES:
            yield from _files_of(source / name)
    else:
        yield from (Path(folder, name) for folder, _, names in os.walk(source) for name in names)


def _identity(path: Path) -> Hashable:
    """Returns what all names of a file share, even before it exists."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _is_special(path: Path) -> bool:
    """Says whether it is a pipe, a device or a folder, none of which may be replaced."""
    return path.exists() and not path.is_file()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a scratch file that takes the place of `path`, or of the file it links to, once the block has succeeded."""
    with naming(path):
        if _is_special(path):
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        scratch = target.with_name(f".cwcf-{secrets.token_hex(8)}.part")
        overwrites = os.path.lexists(target)
        mode = 0o600 if overwrites else 0o666
        try:
            with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if overwrites:
                    _copy_permissions(target, scratch)
                yield file
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def _copy_permissions(target: Path, scratch: Path) -> None:
    """Gives the private `scratch` the target's owner, group, mode and access list, as far as the system allows."""
    status = target.stat()
    with contextlib.suppress(OSError):  # Only root may give a file away.
        os.chown(scratch, status.st_uid, -1)
    # If the group cannot be kept, the file stays private, since the mode would open it to another group.
    with contextlib.suppress(OSError):
        if scratch.stat().st_gid != status.st_gid:
            os.chown(scratch, -1, status.st_gid)
        shutil.copystat(target, scratch)
        os.utime(scratch)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="surrogateescape"))  # A path in the text keeps its bytes.


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_csv(path: Path | None, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """To standard output without a `path`. Text that a spreadsheet would run as a formula gets an apostrophe."""
    with replacing(path) if path else contextlib.nullcontext(sys.stdout.buffer) as file:
        stream = io.TextIOWrapper(file, "utf-8", newline="")
        try:
            csv.writer(stream).writerows(
                [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
                for row in itertools.chain([header], rows)
            )
        finally:
            stream.detach()
