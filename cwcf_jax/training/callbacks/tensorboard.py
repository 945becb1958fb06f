"""The run's evaluations as TensorBoard events."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cwcf_jax.errors import CwcfError
from cwcf_jax.training.callbacks.base import Callback
from cwcf_jax.training.schedule import Record


class TensorBoard(Callback):
    def __init__(self, folder: Path) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise CwcfError("--tensorboard needs tensorboardX: pip install tensorboardX") from None
        self._folder, self._open = folder, SummaryWriter
        self._writers: dict[float, Any] = {}

    def on_start(self, history: Sequence[Record]) -> None:
        for events in self._folder.glob("lambda=*/events.out.tfevents.*"):
            events.unlink()
        self.on_evaluation(history)

    def on_evaluation(self, records: Sequence[Record]) -> None:
        for record in records:
            if (lambda_ := record["lambda"]) not in self._writers:
                self._writers[lambda_] = self._open(str(self._folder.resolve() / f"lambda={lambda_}"), flush_secs=10)
            scalars: dict[str, float] = {name: record[name] for name in ("loss", "rate_scale") if name in record}
            for split in ("train", "validation"):
                scalars |= {f"{split}/{name}": value for name, value in record.get(split, {}).items()}
            for tag, value in scalars.items():
                self._writers[lambda_].add_scalar(tag, value, record["update"])

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
