"""The predictor for other models' answers. One set of trees learns when a vote is right, whatever it names."""

import dataclasses
from typing import Any

import numpy as np

from cwcf_jax.methods import Split, Task, boosted, ensembles
from cwcf_jax.methods.baselines import blends
from cwcf_jax.models.cascade import Ballot, Predictor
from cwcf_jax.models.layers import sigmoid

MOST_VOTES = 60_000  # rows × voters in one fit
ROUNDS, JUDGE_ROUNDS = 100, 20
RATE = 0.15


def voters(task: Task, columns: np.ndarray) -> np.ndarray:
    """Returns those of the columns that hold another model's answer."""
    return np.intersect1d(task.voters, columns)


def are_right(task: Task, rows: Split, columns: np.ndarray) -> np.ndarray:
    """Returns [rows, columns] for columns of votes."""
    return _are_right(_untrained(task, rows, columns), rows)


def fits(task: Task, train: Split, columns: np.ndarray, held_out: int, seed: int) -> list[blends.Fitted]:
    """Returns a predictor that follows the most accurate voter, and one with trees if there is a vote to learn from."""
    assert train.folds is not None
    folds, untrained = train.folds, _untrained(task, train, columns)
    plain = [_counted(untrained, train.take(folds != fold)) for fold in range(-1, held_out)]
    held = folds < held_out

    def fitted(description: str, boosters: list[Any]) -> blends.Fitted:
        beliefs = np.zeros((held.sum(), task.problem.target.head_size), np.float32)
        for fold in range(held_out):
            beliefs[folds[held] == fold] = _belief(plain[1 + fold], boosters[1 + fold], train.values[folds == fold])
        return blends.Fitted(
            description,
            beliefs,
            lambda values: _belief(plain[0], boosters[0], values),
            lambda: [_stored(ballot, booster, train) for ballot, booster in zip(plain, boosters, strict=True)],
        )

    def learned(fold: int) -> Any:
        return _booster(plain[1 + fold], train.take(folds != fold), ROUNDS, seed, train.take(folds == fold))

    found = [fitted("the most accurate voter", [None] * len(plain))]
    if all(boosters := boosted.side_by_side(learned, range(held_out))):
        final = _booster(plain[0], train, blends.final_rounds(boosters), seed)
        found.append(fitted("boosted trees that weigh each vote", [final, *boosters]))
    return found


def held_out_belief(task: Task, train: Split, columns: np.ndarray, seed: int) -> np.ndarray:
    """Returns [rows, head_size] quickly, for each half of the rows by a few trees that learned from the other."""
    ballot = _counted(_untrained(task, train, columns), train)
    belief = np.zeros((len(train), task.problem.target.head_size), np.float32)
    for half in (0, 1):
        booster = _booster(ballot, train.take(slice(1 - half, None, 2)), JUDGE_ROUNDS, seed)
        belief[half::2] = _belief(ballot, booster, train.values[half::2])
    return belief


def _untrained(task: Task, train: Split, columns: np.ndarray) -> Ballot:
    problem, own = task.problem, voters(task, columns)
    prior = places = None
    if problem.classes:
        prior = problem.target.prior(train.labels, blends.unit_weights(train)) + 0.5 / len(train)
        prior = (prior / prior.sum()).astype(np.float32)
    else:
        names = np.array(problem.columns)[own]
        places = (names[:, None] == np.array(getattr(problem.target, "voters", ()))).astype(np.float32)
    units = task.scaling.deviation[own].astype(np.float32)
    return Ballot(own, units, np.setdiff1d(columns, own), np.zeros(len(own), np.float32), prior, places)


def _are_right(ballot: Ballot, rows: Split) -> np.ndarray:
    if ballot.places is None:
        return np.asarray(ballot.codes(rows.values) == rows.labels[:, None])
    return np.asarray(rows.labels @ ballot.places.T > 0)


def _counted(ballot: Ballot, rows: Split) -> Ballot:
    """Returns it with each voter's accuracy on the rows that it answered."""
    weights = blends.unit_weights(rows)
    accuracy = (weights @ _are_right(ballot, rows) + 0.5) / (weights @ (ballot.codes(rows.values) >= 0) + 1)
    return dataclasses.replace(ballot, accuracy=accuracy.astype(np.float32))


def _examples(ballot: Ballot, rows: Split) -> boosted.Rows:
    """Returns one for each vote that was cast."""
    count = len(ballot.voters)
    rows = rows.head(MOST_VOTES // count)
    cast = (ballot.codes(rows.values) >= 0).T.ravel()
    inputs = np.concatenate([ballot.inputs(rows.values, voter) for voter in range(count)])
    return inputs[cast], _are_right(ballot, rows).T.ravel()[cast], np.tile(blends.unit_weights(rows), count)[cast]


def _booster(ballot: Ballot, rows: Split, rounds: int, seed: int, checks: Split | None = None) -> Any:
    """Returns None where there are too few votes."""
    if not all((ballot.codes(part.values) >= 0).sum() > 1 for part in (rows, checks or rows)):
        return None
    examples = _examples(ballot, rows)
    settings = boosted.options(2, seed) | boosted.sized_for(len(rows)) | {"learning_rate": RATE}
    return boosted.fit(settings, examples, rounds, _examples(ballot, checks) if checks else None)


def _belief(ballot: Ballot, booster: Any, values: np.ndarray) -> np.ndarray:
    if not booster:
        return np.asarray(ballot.belief(values))
    logits = [boosted.outputs(booster, ballot.inputs(values, voter)) for voter in range(len(ballot.voters))]
    return np.asarray(ballot.pooled(ballot.codes(values), sigmoid(np.stack(logits, axis=1))))


def _stored(ballot: Ballot, booster: Any, train: Split) -> Predictor:
    if not booster:
        return ballot
    trees = ensembles.joined(boosted.each_tree(booster, np.ones((1, 1))))
    inputs = np.concatenate([ballot.inputs(train.values, voter) for voter in range(len(ballot.voters))])
    return dataclasses.replace(ballot, boosted=blends.private(trees, inputs))
