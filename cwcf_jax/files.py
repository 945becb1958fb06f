"""Writing files so that a killed process leaves the old content or the new, never a part."""

import contextlib
import csv
import io
import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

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


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a scratch file that takes the place of `path` once the block has succeeded."""
    with naming(path):
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as file:
                yield file
            return
        scratch = path.with_name(f".{path.name}.part")
        try:
            with scratch.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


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
