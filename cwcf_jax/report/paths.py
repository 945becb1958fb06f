"""What a policy did on some rows, in the user's own words: its purchases, and cases step by step."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cwcf_jax.data.dataset import Split
from cwcf_jax.models import FrontierModel
from cwcf_jax.problem import scores
from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.report import made_up
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.saved import SavedPolicy, over_stakes

MOST_ROUNDS = 6
MOST_STEPS = 12  # shown for one case
SPEND_GROUPS = 5  # of the rows with one answer, from each of which a case is made up


class Line(NamedTuple):
    test: str
    result: str
    price: float
    favourite: str
    probability: float  # of the favourite, once the result is known


class Story(NamedTuple):
    title: str
    lines: list[Line]
    more: int  # purchases that are not shown
    answer: int  # one past the last class is a referral
    cost: float
    attention: list[tuple[str, float]]  # of a `joint` policy at the end, by column, averaged over its reads
    row: int | None = None  # in the split; None for a made-up case


class Paths:
    def __init__(self, saved: SavedPolicy, split: Split) -> None:
        self._saved, self._problem, self.split = saved, saved.problem, split
        self._model, self._lambda = saved.serving(None)
        external = split.external if saved.problem.has_external else None
        self._each = self._lambda if split.stakes is None else over_stakes(self._lambda, split.stakes)
        self.results = rollout.run(self._model, saved.rules, split.values, self._each, external=external)

    def by_rounds(self) -> dict[int, scores.Score]:
        """Returns the score with each number of rounds. `frontier` has also been trained for one more than its own."""
        rules, split, found = self._saved.rules, self.split, {}
        for count in range(
            1, min(self._problem.rounds or -1, MOST_ROUNDS) + 1 + isinstance(self._model, FrontierModel)
        ):
            results = rollout.run(
                self._model, rules, split.values, self._each, terms=rules.terms._replace(rounds=np.int32(count))
            )
            found[count] = scores.full_score(
                self._problem, results.record(split.labels, split.weights, split.stakes), self._lambda
            )
        return found

    def purchase_shares(self) -> np.ndarray:
        """[tests]: the share of cases that bought each, hand-overs aside."""
        actions = self.results.actions
        counts = np.bincount(actions[actions >= 0], minlength=self._problem.action_count)
        return np.asarray(counts[self._problem.terminal_count :] / len(actions))

    def made_up_stories(self, everyone: Sequence[Split]) -> list[Story]:
        """Plays cases that are typical of groups of rows. No value of theirs belongs to a single row of `everyone`."""
        if not (groups := self._alike()):
            return []
        played = Paths(self._saved, made_up.cases(self._saved, [self.split.take(rows) for rows in groups], everyone))
        cost, answer = played.results.cost, played.results.prediction
        typical = int(np.abs(cost - np.median(self.results.cost)).argmin())
        picks = {typical: "A typical case"}
        if cost.max() > cost[typical]:
            picks[int(cost.argmax())] = "A dearer case"
        if len(others := np.flatnonzero(~np.isin(answer, answer[list(picks)]))):
            picks[int(others[0])] = "A case with another answer"
        return [played._story(title, row) for row, title in picks.items()]

    def _alike(self) -> list[np.ndarray]:
        """Returns groups of rows with one answer, the commonest or the rarest, and a similar spend."""
        answer = self.results.prediction
        counts = np.bincount(answer)
        ranked = [one for one in np.argsort(-counts, kind="stable") if counts[one] >= LEAST_SHARED]
        by_spend = np.argsort(self.results.cost, kind="stable")
        groups = []
        for one in dict.fromkeys(ranked[:1] + ranked[-1:]):
            rows = by_spend[answer[by_spend] == one]
            groups += np.array_split(rows, min(len(rows) // LEAST_SHARED, SPEND_GROUPS))
        return groups

    def real_stories(self) -> list[Story]:
        cost, right = self.results.cost, self.results.prediction == self.split.labels
        picks = {"A typical case": int(np.argmin(np.abs(cost - np.median(cost)) + ~right * (cost.max() + 1)))}
        rarest_first = np.argsort(np.bincount(self.split.labels), kind="stable")
        for label in rarest_first:
            if len(rows := np.flatnonzero(right & (self.split.labels == label))):
                picks["A case of a rare class" if len(rarest_first) > 2 else "A case of the rarer class"] = int(rows[0])
                break
        picks["The dearest case"] = int(cost.argmax())
        if not right.all():
            picks["A mistake"] = int(right.argmin())
        titles = {row: title for title, row in reversed(picks.items())}
        return [self._story(title, row)._replace(row=row) for title, row in picks.items() if titles[row] == title]

    def _story(self, title: str, row: int) -> Story:
        problem, rules, values = self._problem, self._saved.rules, self.split.values[row]
        lambda_ = float(np.broadcast_to(self._each, len(self.split))[row])
        steps = list(rollout.steps(self._model, rules.case(values[None]), values[None], lambda_))
        free = [column for test in problem.tests if not test.price for column in test.columns]
        name, columns, price, spent, lines = "At the start", free, 0.0, 0, []
        for step in steps[: MOST_STEPS + 1]:
            shown = [(column, self._value(column, values[self._saved.position[column]])) for column in columns[:6]]
            result = ", ".join(value if columns == [name] else f"{column} = {value}" for column, value in shown)
            belief = step.choice.probabilities[0]
            favourite = str(problem.classes[belief.argmax()])
            lines.append(Line(name, result + ", …" * (len(columns) > 6), price, favourite, float(belief.max())))
            if tests := [problem.tests[number] for number in np.flatnonzero(step.ordered[0])]:
                name, columns = ", ".join(test.name for test in tests), [one for test in tests for one in test.columns]
                price, spent = float(rules.money(step.case.spent[0] - spent)), step.case.spent[0]
        attention = self._model.attention(steps[-1].case) or {}
        weights = [(column, float(np.mean(reads))) for column, reads in attention.items()]
        answer = int(self.results.prediction[row])
        return Story(title, lines, len(steps) - len(lines), answer, float(self.results.cost[row]), weights)

    def _value(self, column: str, scaled: float) -> str:
        if math.isnan(scaled):
            return "blank"
        scaling, position = self._saved.scaling, self._saved.position[column]
        close = scaled + np.array([[0], [1e-6 * (1 + abs(scaled))]])
        raw, beside = scaling.invert(close, [position])[:, 0].tolist()
        slack = beside - raw + 1e-6 * abs(float(scaling.mean[position]))
        shown = self._saved.schema.columns[column].shown(raw, slack)
        return shown or f"{round(raw, -math.ceil(math.log10(slack))) + 0.0:.6g}"
