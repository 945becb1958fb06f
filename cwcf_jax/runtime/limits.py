"""What a policy file and a session's state may hold. Each limit is checked before the content is unpacked."""

import json
import re
import zipfile
from typing import Any

import numpy as np

from cwcf_jax.errors import CwcfError

MEGABYTE = 2**20
POLICY_BYTES = 8192 * MEGABYTE
PACKING_RATIO, PACKING_ALLOWANCE = 20, 64 * MEGABYTE  # The package writes no compression, but a user may add it.
HEADER_BYTES = 256 * MEGABYTE
SESSION_BYTES = 16 * MEGABYTE
NESTING = 100

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_A_BRACKET = bytes(set(range(256)) - set(b"[]{}"))


def check_archive(archive: zipfile.ZipFile, size: int, origin: str) -> None:
    """Refuses an archive of `size` bytes that would unpack to too much. No entry is read past its stated size."""
    unpacked = sum(entry.file_size for entry in archive.infolist())
    if unpacked > (limit := min(PACKING_ALLOWANCE + PACKING_RATIO * size, POLICY_BYTES)):
        raise CwcfError(
            f"{origin} would unpack to {unpacked // MEGABYTE:,} MB, and the limit for a policy file of its size is "
            f"{limit // MEGABYTE:,} MB"
        )


def parse_json(content: str | bytes, most_bytes: int, origin: str) -> Any:
    if len(content) <= most_bytes and isinstance(content, str):
        content = content.encode(errors="surrogatepass")
    if len(content) > most_bytes or isinstance(content, str):
        raise CwcfError(f"{origin} is larger than the limit of {most_bytes // MEGABYTE} MB")
    brackets = np.frombuffer(_STRING.sub(b"", content).translate(None, _NOT_A_BRACKET), np.uint8)
    steps = np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > NESTING:
        raise CwcfError(f"{origin} is nested deeper than the limit of {NESTING} levels")
    return json.loads(content)
