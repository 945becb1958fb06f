"""What a run shows while it works: a bar on a terminal, plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Sequence
from typing import Any, TextIO

from tqdm import tqdm

from cwcf_jax.report import measures
from cwcf_jax.training.callbacks.base import Callback
from cwcf_jax.training.schedule import Record

QUIET_SECONDS = 60  # the longest that a log goes without a sign of life


class ProgressDisplay(Callback):
    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stderr
        self._bar: Any = None
        self._title, self._total = "", 0
        self._last_line = self._began = time.monotonic()
        self._first_step, self._compiling = 0, False

    def on_message(self, text: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # Ctrl-C also ends a `tee`, and the run must still save
            tqdm.write(text, file=self._stream)
            self._stream.flush()
        self._last_line = time.monotonic()

    def on_stage(self, title: str, step: int, total: int | None) -> None:
        self.close()
        self._title, self._total, self._first_step, self._began = title, total or 0, step, time.monotonic()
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
            self._compiling, self._first_step, self._began = False, step, time.monotonic()
        if self._bar is not None:
            self._bar.update(step - self._bar.n)
        elif time.monotonic() - self._last_line > QUIET_SECONDS:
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
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _position(self, step: int) -> str:
        rate = (step - self._first_step) / max(time.monotonic() - self._began, 1e-9)
        if not self._total or not rate:
            return f"{self._title}: step {step}"
        return f"update {step}/{self._total}, {rate:.1f}/s, {tqdm.format_interval((self._total - step) / rate)} left"
