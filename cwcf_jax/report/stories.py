"""Some cases step by step, in the user's own words."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.data.dataset import Split
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.problem.target import Target
from cwcf_jax.problem.votes import Answers
from cwcf_jax.report import groups, made_up, measures
from cwcf_jax.report.paths import Paths
from cwcf_jax.report.rows import truths
from cwcf_jax.runtime import intervals, targets
from cwcf_jax.runtime.saved import SavedPolicy

MOST_STEPS = 12  # shown for one case
MOST_VALUES = 6  # shown for one step
SPEND_GROUPS = 5  # of the rows with one answer, from each of which a case is made up


class Line(NamedTuple):
    test: str
    result: str
    price: float
    belief: list[tuple[str, str]]  # once the result is known: each answer, and how sure it is


class Story(NamedTuple):
    title: str
    lines: list[Line]
    more: int  # purchases that are not shown
    answer: str | None  # None for a referral, or if no answer is given
    truth: str
    cost: float
    attention: list[tuple[str, float]]  # of a `joint` policy at the end, by column, averaged over its reads
    row: int | None = None  # in the split; None for a made-up case


def subject(target: Target) -> int | None:
    """Returns the one of two classes whose probability is spoken of: the positive one, or else the second."""
    if len(target.classes) != 2:
        return None
    return 0 if getattr(target, "positive", None) == 0 else 1


def is_risk(target: Target) -> bool:
    """Whether the answer is one probability."""
    return target.loss != "error" and subject(target) is not None


def invented(paths: Paths, everyone: Sequence[Split]) -> list[Story]:
    """Plays cases that are typical of groups of rows. No value of theirs belongs to a single row of `everyone`."""
    if not (alike := _alike(paths)):
        return []
    played = Paths(paths.saved, made_up.cases(paths.saved, [paths.split.take(rows) for rows in alike], everyone))
    cost, answer = played.results.cost, _answers(played)
    typical = int(np.abs(cost - _median_cost(paths)).argmin())
    picks = {typical: "A typical case"}
    if cost.max() > cost[typical]:
        picks[int(cost.argmax())] = "A dearer case"
    distance = np.abs(answer[:, None] - answer[list(picks)]).min(axis=1)
    if distance.any():
        picks[int(distance.argmax())] = "A case with another answer"
    return [_story(played, title, row) for row, title in picks.items()]


def real(paths: Paths) -> list[Story]:
    """Picks among the rows that count, since under --missing=not_ordered the others lack a result."""
    if not len(rows := np.flatnonzero(paths.weights)):
        return []
    problem, record = paths.saved.problem, groups.take(paths.record, rows)
    errors = record.prediction != record.labels if problem.classes else problem.target.errors(record)
    is_close = errors <= (0 if "accuracy" in problem.target.scores(record, False) else np.median(errors))
    distance = np.abs(record.cost - _median_cost(paths))
    picks = {"A typical case": np.argmin(distance + ~is_close * (record.cost.max() + 1))}
    if problem.classes and is_close.any():
        counts = np.bincount(record.labels)
        rarest = np.where(is_close, counts[record.labels], np.inf).argmin()
        picks["A case of a rare class" if len(counts) > 2 else "A case of the rarer class"] = rarest
    picks["The dearest case"] = record.cost.argmax()
    if not is_close.all():
        picks["The largest error" if isinstance(problem.target, Numbers) else "A mistake"] = errors.argmax()
    titles: dict[int, str] = {}
    for title, place in picks.items():
        titles.setdefault(int(rows[place]), title)
    return [_story(paths, title, row)._replace(row=row) for row, title in titles.items()]


def _median_cost(paths: Paths) -> float:
    return float(groups.quantiles(paths.results.cost, paths.weights, [0.5])[0])


def _answers(paths: Paths) -> np.ndarray:
    """Returns [rows]: each row's risk, its first number, or else its prediction."""
    results, target = paths.results, paths.saved.problem.target
    if is_risk(target):
        return results.probabilities[:, subject(target)]
    return results.prediction.reshape(len(results.cost), -1)[:, 0]


def _alike(paths: Paths) -> list[np.ndarray]:
    """Returns groups of rows with a similar spend and answer: the commonest or the rarest, or a low or high number."""
    answer, cost = _answers(paths), paths.results.cost
    if answer.dtype.kind == "f":
        kinds = groups.bins(answer, paths.weights, 3)
    else:
        counts = np.bincount(answer, paths.weights > 0)
        ranked = [one for one in np.argsort(-counts, kind="stable") if counts[one] >= LEAST_SHARED]
        kinds = [
            np.flatnonzero((answer == one) & (paths.weights > 0)) for one in dict.fromkeys(ranked[:1] + ranked[-1:])
        ]
    found = []
    for rows in kinds:
        by_spend = rows[np.argsort(cost[rows], kind="stable")]
        found += np.array_split(by_spend, min(len(rows) // LEAST_SHARED, SPEND_GROUPS))
    return found


def _story(paths: Paths, title: str, row: int) -> Story:
    saved, problem, values = paths.saved, paths.saved.problem, paths.split.values[row]
    steps = list(paths.steps(slice(row, row + 1)))
    name, price, spent, lines = "At the start", 0.0, 0, []
    columns = [column for test in problem.tests if not test.price for column in test.columns]
    heard: list[float] = []
    for step in steps[: MOST_STEPS + 1]:
        shown = [(one, _value(saved, one, values[saved.position[one]], heard)) for one in columns[:MOST_VALUES]]
        result = ", ".join(value if columns == [name] else f"{column} = {value}" for column, value in shown)
        belief = _belief(paths, step.choice.probabilities, step is steps[-1])
        lines.append(Line(name, result + ", …" * (len(columns) > MOST_VALUES), price, belief))
        if tests := [problem.tests[number] for number in np.flatnonzero(step.ordered[0])]:
            name, columns = ", ".join(test.name for test in tests), [one for test in tests for one in test.columns]
            price, spent = float(saved.rules.money(step.case.spent[0] - spent)), step.case.spent[0]
    attention = paths.model.attention(steps[-1].case) or {}
    weights = [(column, float(np.mean(reads))) for column, reads in attention.items()]
    (answer,) = problem.target.answers(paths.results.prediction[[row]])
    (truth,) = truths(problem.target, paths.split.labels[[row]])
    answer = None if answer is None else _in_words(saved, answer)
    answer = measures.percent(_answers(paths)[row]) if is_risk(problem.target) else answer
    cost = float(paths.results.cost[row])
    return Story(title, lines, len(steps) - len(lines), answer, _in_words(saved, truth), cost, weights)


def _belief(paths: Paths, belief: np.ndarray, is_last: bool) -> list[tuple[str, str]]:
    """Puts a belief [1, head_size] into words."""
    target = paths.saved.problem.target
    if isinstance(target, Numbers):
        ends = intervals.ends(target, targets.factors(paths.saved, paths.lambda_, cautious=not is_last), belief)
        numbers = (target.decode(one)[0] for one in (target.prediction(np.zeros(1), belief), *ends))
        return [
            (
                f"{name} " * (len(target.names) > 1) + measures.quantity(value),
                f"{measures.quantity(low)} to {measures.quantity(high)}" if math.isfinite(high - low) else "",
            )
            for name, value, low, high in zip(target.names, *numbers, strict=True)
        ][:MOST_VALUES]
    names = target.voters if isinstance(target, OpenAnswers) else target.classes
    if names:
        place = subject(target) or 0 if is_risk(target) else belief.argmax()
        return [(str(names[place]), measures.percent(belief[0, place]))] if belief.any() else []
    return [(_in_words(paths.saved, target.answers(target.prediction(target.best_ending(belief), belief))[0]), "")]


def _in_words(saved: SavedPolicy, answer: Any) -> str:
    if isinstance(answer, dict):
        return ", ".join(f"{name} {measures.quantity(value)}" for name, value in answer.items())
    return measures.quantity(answer) if isinstance(answer, float) and not saved.problem.classes else str(answer)


def _value(saved: SavedPolicy, column: str, scaled: float, heard: list[float]) -> str:
    """Open answers are numbered in the order in which the case has `heard` them, so that agreement shows."""
    if math.isnan(scaled):
        return "blank"
    scaling, position, reading = saved.scaling, saved.position[column], saved.schema.columns[column]
    close = scaled + np.array([[0], [1e-6 * (1 + abs(scaled))]])
    raw, beside = scaling.invert(close, [position])[:, 0].tolist()
    if isinstance(reading, Answers):
        heard += [] if raw in heard else [raw]
        return f"answer {heard.index(raw) + 1}"
    slack = beside - raw + 1e-6 * abs(float(scaling.mean[position]))
    return reading.shown(raw, slack) or f"{round(raw, -math.ceil(math.log10(slack))) + 0.0:.6g}"
