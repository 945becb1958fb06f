"""Boosted trees as a second belief, learned in the states that the policy visits and weighed on held-out rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax import Case, methods
from cwcf_jax.methods import Candidate, Context, Numbers, Split, Task, boosted, ensembles
from cwcf_jax.methods.baselines import regression
from cwcf_jax.methods.frontier.recipe import PRICE_SPREAD, along
from cwcf_jax.models.layers import log_softmax
from cwcf_jax.models.trees import Trees, masked_inputs, tree_inputs

BATCH_ROWS = 1024
MOST_WORK = 400_000  # states × trees in a round
LEAST_STATES = 10_000  # with fewer than this, of all that there are, trees would have no chance
MOST_ROUNDS, MOST_TREES = 300, 1000
MOST_TESTS = 64  # that trees read beside the free ones; the rest are the least bought
MOST_THRESHOLDS = 4000  # of all their columns
LEAST_GAIN = 0.005  # as a share of the cross-entropy
SURE = 2.0  # standard errors by which the gain must exceed 0
PASSING_WEIGHT = 0.15  # of a state in which the policy goes on, as no answer is given there
PASSING_SHARE = 0.3  # of those states that are kept, with so much more weight
LEAST_USE = 0.1  # the share of episodes below which a test's rarity counts no further
SHARES = np.array([0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9])  # of the trees, in the blend


class States(NamedTuple):
    """Each field has one entry per state."""

    inputs: np.ndarray
    row: np.ndarray
    weights: np.ndarray

    def take(self, which: np.ndarray) -> "States":
        return States(*(field[which] for field in self))


class Visits(NamedTuple):
    """What came of playing the training rows."""

    states: States
    logits: np.ndarray  # [states, outputs], by a member that has not seen the row, where there is one
    endings: np.ndarray  # [episodes, tests]: those that each had seen when it answered
    columns: np.ndarray  # of the states' inputs


def with_trees(candidate: Candidate, task: Task, context: Context, repricing: float = 0) -> Candidate:
    """Returns the candidate with trees in its belief, or as it is if they bring nothing.

    Args:
      repricing: the share of episodes under other prices. Trees know nothing of a test that they have not seen bought.
    """
    train, members, size = task.train, len(candidate.held_out), len(task.prior)
    per_round = train.labels.shape[1] if train.labels.ndim > 1 else 1 if size == 2 else size
    if train.folds is None or MOST_WORK / per_round < min(LEAST_STATES, 3 * len(train)):
        return candidate
    random = np.random.default_rng(context.seed)
    states, logits, endings, columns = _visited(candidate.held_out, task, MOST_WORK // per_round, repricing, random)
    rehearsed = _rehearsed(endings, columns, task, MOST_WORK // per_round // 2, random)
    taught = States(*map(np.concatenate, zip(states, rehearsed, strict=True)))
    unit = states.weights.mean()  # The penalties count rows.
    states, taught = (one._replace(weights=one.weights / unit) for one in (states, taught))
    folds = train.folds[states.row]
    settings = _settings(task, states, context.seed)

    is_numeric = train.labels.ndim > 1
    labels = np.round(train.labels.T / regression.LABEL_STEP) * regression.LABEL_STEP if is_numeric else [train.labels]

    def grown(learned: States, rounds: int, held: States | None = None) -> list[Any]:
        """Returns one booster for the classes, or one for each number."""

        def rows(among: States | None, label: np.ndarray) -> Any:
            return None if among is None else (among.inputs, label[among.row], among.weights)

        return [boosted.fit(settings, rows(learned, label), rounds, rows(held, label)) for label in labels]

    def without(fold: int) -> list[Any]:
        assert train.folds is not None
        learned = taught.take(train.folds[taught.row] != fold)
        return grown(learned, min(MOST_ROUNDS, MOST_TREES // per_round), states.take(folds == fold))

    def judged(fitted: Sequence[list[Any]]) -> tuple[float, float]:
        held, others = folds < len(fitted), logits.copy()
        for fold, boosters in enumerate(fitted):
            inputs = states.inputs[folds == fold]
            if is_numeric:
                others[folds == fold, :per_round] = np.transpose([boosted.outputs(one, inputs) for one in boosters])
            else:
                others[folds == fold] = boosted.logits(boosters[0], inputs)
        return _share(states.take(held), logits[held], others[held], task)

    def as_trees(boosters: list[Any], share: float) -> Trees:
        if is_numeric:
            pairs = zip(boosters, share * np.eye(size)[:, None], strict=False)
            own = ensembles.joined([tree for pair in pairs for tree in boosted.each_tree(*pair)])
        else:
            own = boosted.as_trees(boosters[0], size, share)
        return own._replace(column=np.where(own.column < 0, own.column, columns[own.column]))

    fitted = boosted.side_by_side(without, range(min(members, 2)))
    if judged(fitted)[1] < 0.5 * SURE:
        return candidate
    fitted += boosted.side_by_side(without, range(len(fitted), members))
    share, certainty = judged(fitted)
    if certainty < SURE:
        return candidate
    rounds = round(1.1 * np.mean([booster.current_iteration() for boosters in fitted for booster in boosters]))
    context.say(f"boosted trees make up {share:.0%} of the belief")
    trees = [as_trees(boosters, share) for boosters in (grown(taught, rounds), *fitted)]
    trees[0] = ensembles.between_rows(trees[0], train.values)  # Only these are stored.
    model, *held_out = (
        dataclasses.replace(one, trees=own, network_share=1 - share)  # type: ignore[type-var]
        for one, own in zip((candidate.model, *candidate.held_out), trees, strict=True)
    )
    return candidate._replace(model=model, held_out=held_out)


def _visited(members: Sequence[Any], task: Task, most: int, repricing: float, random: np.random.Generator) -> Visits:
    """Plays each row at a λ of its own. A quarter start after random purchases, and with some tests unavailable."""
    train: Split = task.train.head(most // 4)
    assert train.folds is not None
    parts, endings = [], []
    low, high = members[0].lambda_range()
    for number, member in enumerate(members):
        own = np.flatnonzero(train.folds % len(members) == number)
        own = np.tile(own, int(np.clip(4000 // len(train), 1, 3)))
        for rows in np.array_split(own, -(-len(own) // BATCH_ROWS)):
            values, strays = train.values[rows], random.random((len(rows), 1)) < 0.25
            case = _repriced(task.rules.case(values), repricing, random)
            case = case.replace(closed=case.closed | (strays & ~case.seen & (random.random(case.seen.shape) < 0.25)))
            drawn = np.where(case.legal_tests, random.random(case.seen.shape), -1).argmax(axis=1)
            unasked = case.orders(task.problem.terminal_count + drawn) & (random.random(strays.shape) < strays * 0.5)
            case = methods.receive(methods.order(case, unasked & case.legal_tests), values)
            lambdas = np.exp(random.uniform(np.log(low + 1e-30), np.log(high + 1e-30), len(rows))) / 2
            for step in methods.play(member, case, values, lambdas):
                ends = step.choice.action < task.problem.terminal_count
                is_kept = random.random(len(ends)) < PASSING_SHARE
                weights = np.where(ends, 1, is_kept * PASSING_WEIGHT / PASSING_SHARE) * _weights(
                    train.take(rows[step.rows]), case
                )
                parts.append((step.choice.logits, case.known, rows[step.rows], weights))
                endings.append(case.seen[ends])
                case = step.case.take(np.flatnonzero(~ends))
    logits, known, row, weights = map(np.concatenate, zip(*parts, strict=True))
    kept = np.sort(random.permutation(np.flatnonzero(weights))[:most])
    columns = _most_bought(seen := np.concatenate(endings), task)
    inputs = masked_inputs(train.values[:, columns][row[kept]], known[:, columns][kept], task.problem.has_gaps)
    return Visits(States(inputs, row[kept], weights[kept]), logits[kept], seen, columns)


def _most_bought(endings: np.ndarray, task: Task) -> np.ndarray:
    """Returns the columns that the trees read."""
    is_read = task.rules.free.copy()
    is_read[np.argsort(-endings.sum(axis=0) * ~is_read, kind="stable")[:MOST_TESTS]] = True
    return np.flatnonzero(task.rules.columns_of(is_read)).astype(np.int32)


def _repriced(case: Case, share: float, random: np.random.Generator) -> Case:
    """Changes the prices that a share of the cases weigh their tests by. Bills and budgets stay as they are."""
    if not share:
        return case
    is_repriced, terms = random.random((len(case.seen), 1)) < share, case.terms
    factors = np.exp(is_repriced * random.normal(0, PRICE_SPREAD, case.seen.shape)).astype(np.float32)
    first, later = factors * terms.relative_price, factors * terms.relative_later_price
    return case.replace(terms=terms._replace(relative_price=first, relative_later_price=later))


def _rehearsed(endings: np.ndarray, columns: np.ndarray, task: Task, most: int, random: np.random.Generator) -> States:
    """Shows rows through the tests of other episodes, so that each set of tests is learned from more than its buyers.

    That brings no bias, since what a state says of the label does not depend on how it was reached.
    """
    count = len(task.train)
    row = random.permutation(round(count * along(count, {5000: 2, 15_000: 1})))[:most] % count
    rows = task.train.take(row)
    # An ending with a seldom bought test comes up more often, so that a stand-in is known when it is needed.
    rarity = (endings / np.maximum(endings.mean(axis=0), LEAST_USE)).max(axis=1, initial=1)
    case = task.rules.case(rows.values, endings[random.choice(len(endings), len(row), p=rarity / rarity.sum())])
    states = States(tree_inputs(case)[:, columns], row, _weights(rows, case))
    return states.take(states.weights > 0)


def _weights(rows: Split, case: Case) -> np.ndarray:
    weights = rows.weights_of(case.seen)
    return np.ones(len(rows)) if weights is None else weights


def _settings(task: Task, states: States, seed: int) -> dict[str, Any]:
    """A row comes in several states, so a leaf needs that many times the usual count."""
    copies, rows = len(states.row) / len(np.unique(states.row)), len(task.train)
    target = task.problem.target
    options = (
        boosted.options(len(target.classes), seed) if target.classes else boosted.number_options(target.loss, seed)
    )
    return options | {
        "learning_rate": along(rows, {2000: 0.1, 6000: 0.2}),
        "num_leaves": int(np.clip(rows**0.5 / 2, 8, 63)),
        "max_depth": 10,
        "max_bin": int(np.clip(MOST_THRESHOLDS // states.inputs.shape[1], 31, 255)),
        "min_data_in_leaf": round(copies * np.clip(rows / 100, 3, 10)),
        "lambda_l2": copies,
        "feature_fraction": 0.7 if rows < 2000 else 1,
        "extra_trees": rows < 2000,
    }


def _share(states: States, logits: np.ndarray, others: np.ndarray, task: Task) -> tuple[float, float]:
    """Returns the trees' best share, and by how many standard errors its gain exceeds 0. A row counts once."""
    target = task.problem.target
    labels = task.train.labels[states.row]
    blends = logits + SHARES[:, None, None].astype(np.float32) * (others - logits)
    if isinstance(target, Numbers):
        losses = target.losses(target.belief(blends), labels[None])
    else:
        _, class_weights = task.problem.error_weights(task.prior)
        losses = -log_softmax(blends + np.log(class_weights))[:, np.arange(len(labels)), labels] * class_weights[labels]
    losses *= states.weights
    best = int(losses.sum(axis=1).argmin())
    gains = np.bincount(np.unique(states.row, return_inverse=True)[1], losses[0] - losses[best])
    if gains.sum() <= LEAST_GAIN * losses[0].sum():
        return 0.0, 0.0
    return float(SHARES[best]), float(gains.mean() / (gains.std() / len(gains) ** 0.5 + 1e-30))
