"""What a run shows while it works: a bar on a terminal, plain lines in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TextIO

from tqdm import tqdm

from cwcf_jax.report import measures
from cwcf_jax.training.callbacks.base import Callback
from cwcf_jax.training.schedule import Record

# A line comes after the first of these silences, and then after ever longer ones, up to the second.
FIRST_QUIET_SECONDS, MOST_QUIET_SECONDS = 10, 60
TICK_SECONDS = 1.0


class ProgressDisplay(Callback):
    def __init__(self, stream: TextIO | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        self._stream, self._clock = stream or sys.stderr, clock
        self._bar: Any = None
        self._title, self._total = "", 0
        self._last_line = self._began = self._busy_since = clock()
        self._first_step, self._compiling = 0, False
        self._phase, self._phase_ended = "", threading.Event()

    def on_message(self, text: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # Ctrl-C also ends a `tee`, and the run must still save
            tqdm.write(text, file=self._stream)
            self._stream.flush()
        self._last_line = self._clock()

    def on_phase(self, title: str) -> None:
        """A thread watches the phase, since its work may be one call that returns only when it is done."""
        earlier, self._phase = self._phase, title
        if title and not earlier:
            self._busy_since, self._phase_ended = self._clock(), threading.Event()
            threading.Thread(target=self._watch, args=(self._phase_ended,), daemon=True).start()
        elif not title:
            self._phase_ended.set()

    def on_stage(self, title: str, step: int, total: int | None) -> None:
        self._close_bar()
        self._title, self._total, self._first_step, self._began = title, total or 0, step, self._clock()
        self._compiling = True
        if not self._stream.isatty():
            self.on_message(title)
            return
        layout = "{desc} {percentage:3.0f}%|{bar}| {rate_noinv_fmt}, {remaining} left{postfix}"
        self._bar = tqdm(
            desc=title,
            initial=step,
            total=total,
            file=self._stream,
            dynamic_ncols=True,
            leave=False,
            unit="",
            miniters=1,
            bar_format=layout if total else "{desc}: step {n} [{elapsed}]",
        )

    def on_step(self, step: int) -> None:
        if self._compiling:  # the first chunk's time says nothing of the rate
            self._compiling, self._first_step, self._began = False, step, self._clock()
        if self._bar is not None:
            self._bar.update(step - self._bar.n)
        elif self._is_line_due(self._began):
            self.on_message(self._position(step))

    def on_evaluation(self, records: Sequence[Record]) -> None:
        if "candidate" in (last := records[-1]):
            settings = ", ".join(f"{name} {value}" for name, value in last["candidate"].items())
            figures = measures.describe(last["validation"])
            self.on_message(f"candidate {last['update']}{f' ({settings})' * bool(settings)}: validation {figures}")
            return
        if self._bar is not None:  # A bar has room for one λ only.
            self._bar.set_postfix_str(measures.describe(records[len(records) // 2]["validation"]))
            return
        position = self._position(records[0]["update"])
        for record in records:
            which = f" at λ={record['lambda']:g}" if len(records) > 1 else ""
            self.on_message(f"{position}: validation{which} {measures.describe(record['validation'])}")

    def close(self) -> None:
        self.on_phase("")
        self._close_bar()

    def _watch(self, ended: threading.Event) -> None:
        while not ended.wait(TICK_SECONDS):
            if self._is_line_due(self._busy_since) and (title := self._phase):
                with contextlib.suppress(OSError):  # On a full disk, the run's own error is the one to show.
                    self.on_message(f"{title}, {tqdm.format_interval(self._clock() - self._busy_since)} so far")

    def _is_line_due(self, began: float) -> bool:
        last = max(self._last_line, began)
        return self._clock() - last >= min(max(last - began, FIRST_QUIET_SECONDS), MOST_QUIET_SECONDS)

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _position(self, step: int) -> str:
        rate = (step - self._first_step) / max(self._clock() - self._began, 1e-9)
        if not self._total or not rate:
            return f"{self._title}: step {step}"
        return f"update {step}/{self._total}, {rate:.1f}/s, {tqdm.format_interval((self._total - step) / rate)} left"
