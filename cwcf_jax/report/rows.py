"""What happened to each test row, as the columns of test_predictions.csv."""

from typing import Any

import numpy as np

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.problem.scores import Record
from cwcf_jax.problem.target import Target


def columns(dataset: Dataset, record: Record) -> dict[str, list[Any]]:
    """Returns each row's number, label, prediction and cost, and its loss where the first three do not give that."""
    target, test = dataset.problem.target, dataset.splits["test"]
    found = {"row": dataset.row_numbers[test.source_rows].tolist()}
    for title, answers in (("label", truths(target, record.labels)), ("prediction", target.answers(record.prediction))):
        if isinstance(answers[0], dict):
            found |= {f"{title}_{name}": [answer[name] for answer in answers] for name in answers[0]}
        else:
            found[title] = answers
    found["cost"] = record.cost.tolist()
    if not target.classes or target.loss != "error":
        found["loss"] = record.errors(dataset.problem).tolist()
    if target.classes and target.loss != "error" and record.belief is not None:
        if len(target.classes) == 2:
            found[f"probability_{target.classes[1]}"] = record.belief[:, 1].tolist()
        else:
            found["probability_of_prediction"] = record.belief.max(axis=1).tolist()
    if test.propensities is not None and record.weights is not None:
        found["weight"] = record.weights.tolist()
    return found


def truths(target: Target, labels: np.ndarray) -> list[Any]:
    """Returns labels as the user gave them."""
    if not isinstance(target, Numbers):
        return target.answers(labels)
    rows = true_numbers(target, labels).tolist()
    return [row[0] if len(row) == 1 else dict(zip(target.names, row, strict=True)) for row in rows]


def true_numbers(target: Numbers, labels: np.ndarray) -> np.ndarray:
    """Returns [rows, numbers] in their own units, to the digits that standard units have kept.

    Unlike `decode`, it leaves a label beyond the bounds of the training rows where it is.
    """
    own = np.array(target.centres) + labels.astype(np.float64) * target.scales
    digits = np.floor(-np.log10(2.0 * np.spacing(np.maximum(np.abs(labels), 1)) * target.scales)).astype(int)
    return np.array(list(map(round, own.ravel().tolist(), digits.ravel().tolist()))).reshape(own.shape) + 0.0
