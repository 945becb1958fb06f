"""When to evaluate, lower the rate and stop. All of it follows from the evaluations so far."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any

from cwcf_jax.methods.compiled import CompiledMethod

Record = dict[str, Any]  # one evaluation, as a line of metrics.jsonl


@dataclasses.dataclass
class Progress:
    """All that the host must know to go on. It is stored in every checkpoint."""

    points: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # one for each finished λ
    history: list[Record] = dataclasses.field(default_factory=list)
    stage: int = 0
    step: int = 0
    loss_sum: float = 0.0  # since the last evaluation, or the start of the stage
    seconds: float = 0.0


def next_multiple(step: int, period: int) -> int:
    return (step // period + 1) * period


def pooled(history: Sequence[Record]) -> list[Record]:
    """One record for each evaluated update, with the mean objectives of the λ that were trained together."""
    groups = [list(records) for _, records in itertools.groupby(history, key=lambda record: record["update"])]
    return [
        {"update": records[0]["update"]}
        | {
            split: {"objective": statistics.fmean(_objective(record, split) for record in records)}
            for split in ("train", "validation")
        }
        for records in groups
    ]


def _objective(record: Record, split: str) -> float:
    return float(record["softened"] if split == "validation" and "softened" in record else record[split]["objective"])


def next_evaluation(config: CompiledMethod, history: Sequence[Record]) -> int:
    last = history[-1]["update"] if history else 0
    return min(next_multiple(last, config.evaluate_every), next_multiple(last, config.epoch_length), config.steps)


def best(history: Sequence[Record]) -> Record:
    """The first evaluation with the lowest validation objective."""
    return min(history, key=lambda record: record["validation"]["objective"])


def rate_scale(config: CompiledMethod, history: Sequence[Record]) -> float:
    """One decay for each epoch whose training reward, the negative objective, failed to rise."""
    objectives = _epoch_objectives(config, history, "train")
    return config.rate_decay ** sum(later >= earlier for earlier, later in itertools.pairwise(objectives))


def last_step(config: CompiledMethod, history: Sequence[Record]) -> int:
    """Returns the update at which training ends: `steps`, or soon after its patience has run out."""
    epochs_without_gain, record = 0, math.inf
    for epoch, objective in enumerate(_epoch_objectives(config, history, "validation")):
        is_exploring = epoch * config.epoch_length < config.exploring_steps
        gains = is_exploring or objective + config.least_gain * abs(objective) < record
        epochs_without_gain, record = (0, min(objective, record)) if gains else (epochs_without_gain + 1, record)
        if 0 < config.patience <= epochs_without_gain:
            return min(math.ceil((epoch + 1) * (1 + config.cooling_share)) * config.epoch_length, config.steps)
    return config.steps


def is_over(config: CompiledMethod, history: Sequence[Record]) -> bool:
    return bool(history) and history[-1]["update"] >= last_step(config, history)


def _epoch_objectives(config: CompiledMethod, history: Sequence[Record], split: str) -> list[float]:
    """The mean over each whole epoch's evaluations."""
    whole_epochs = history[-1]["update"] // config.epoch_length if history else 0
    # One at the end of a time limit is out of turn, and its cooled weights would look like a gain that is then lost.
    periods = config.evaluate_every, config.epoch_length
    history = [record for record in history if any(record["update"] % period == 0 for period in periods)]
    epochs = itertools.groupby(history, key=lambda record: (record["update"] - 1) // config.epoch_length)
    means = [statistics.fmean(record[split]["objective"] for record in records) for _, records in epochs]
    return means[:whole_epochs]
