"""A failed run's error, in the user's terms."""

import contextlib
from collections.abc import Iterator

import jax

from cwcf_jax.errors import CwcfError, one_line, os_message


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "out of memory" not in str(error).lower():
            raise
        raise CwcfError(f"out of memory ({one_line(error)}); lower --width, --environments or --devices") from error


def reason(error: Exception) -> str:
    if isinstance(error, CwcfError):
        return str(error)
    return os_message(error) if isinstance(error, OSError) else f"{type(error).__name__}: {one_line(error)}"
