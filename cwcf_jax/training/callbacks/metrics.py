"""The run's evaluations as JSON Lines, and optionally as TensorBoard events."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cwcf_jax import files
from cwcf_jax.errors import CwcfError
from cwcf_jax.training.schedule import Record


def summary_writer() -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise CwcfError("--tensorboard needs tensorboardX: pip install tensorboardX") from None
    return SummaryWriter


class MetricsLog:
    """Starts from a checkpoint's history, so a resumed run neither repeats nor skips a line."""

    def __init__(self, path: Path, tensorboard: Path | None, history: Sequence[Record]) -> None:
        self._path, self._tensorboard = path, tensorboard
        self._writers: dict[float, Any] = {}
        files.write_text(path, "".join(json.dumps(record) + "\n" for record in history))
        if tensorboard:
            for events in tensorboard.glob("lambda=*/events.out.tfevents.*"):
                events.unlink()
        for record in history:
            self._add_events(record)

    def add(self, record: Record) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        self._add_events(record)

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()

    def _add_events(self, record: Record) -> None:
        if self._tensorboard is None:
            return
        lambda_ = record["lambda"]
        if lambda_ not in self._writers:
            self._writers[lambda_] = summary_writer()(
                str(self._tensorboard.resolve() / f"lambda={lambda_}"), flush_secs=10
            )
        scalars = {
            f"{split}/{name}": value
            for split in ("train", "validation")
            for name, value in record.get(split, {}).items()
        }
        for tag, value in (scalars | {name: record[name] for name in ("loss", "rate_scale") if name in record}).items():
            self._writers[lambda_].add_scalar(tag, value, record["update"])
