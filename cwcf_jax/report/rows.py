"""What happened to each test row, as the columns of test_predictions.csv."""

from typing import Any

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.problem.scores import Record


def columns(dataset: Dataset, record: Record) -> dict[str, list[Any]]:
    """Returns each row's number, label, prediction and cost, and its loss where the first three do not give that."""
    target, test = dataset.problem.target, dataset.splits["test"]
    found = {"row": dataset.row_numbers[test.source_rows].tolist()}
    for title, values in (("label", record.labels), ("prediction", record.prediction)):
        answers = target.answers(values)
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
