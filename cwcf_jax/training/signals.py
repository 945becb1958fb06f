"""Turning SIGTERM and Ctrl-C into a stop at the next safe point."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number, self.exit_status = int(number), 128 + number

    def pass_on(self) -> None:
        """Gives the signal to the program's own handler, as if it had come only now."""
        signal.raise_signal(self.number)


class _Handler:
    number = 0

    def __call__(self, number: int, _: object) -> None:
        self.number = self.number or number

    def stop_if_asked(self) -> None:
        if self.number:
            raise Interrupted(self.number)


@contextlib.contextmanager
def deferred() -> Iterator[Callable[[], None]]:
    """Gives a function that raises `Interrupted` once a signal has come. Blocks within it hear the same signal.

    Further signals change nothing: schedulers and wrappers often send one twice, and must not cut a save short.
    """
    if isinstance(outer := signal.getsignal(signal.SIGTERM), _Handler):
        yield outer.stop_if_asked
        return
    handler, handled = _Handler(), _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = [signal.signal(number, handler) for number in handled]
    try:
        yield handler.stop_if_asked
    finally:
        for number, old in zip(handled, previous, strict=True):
            signal.signal(number, old)
