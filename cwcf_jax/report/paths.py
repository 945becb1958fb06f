"""What a policy did on some rows, in the user's own words: its first decisions, and single cases step by step."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from cwcf_jax.data.dataset import Split
from cwcf_jax.problem import text
from cwcf_jax.problem.encoding import Categories
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.saved import SavedPolicy

TREE_DEPTH = 3
LEAST_SHARE = 0.02  # of all cases, for a branch to be shown
MOST_STEPS = 12  # shown for one case
_END = -1


@dataclasses.dataclass
class Branch:
    condition: str
    share: float  # of all cases
    action: str  # the commonest next step among them
    agreement: float  # the share of them that take it
    is_end: bool
    branches: list["Branch"]


class Line(NamedTuple):
    test: str
    result: str
    price: float
    favourite: str
    probability: float  # of the favourite, once the result is known


class Story(NamedTuple):
    title: str
    row: int  # in the split
    lines: list[Line]
    more: int  # purchases that are not shown
    attention: list[tuple[str, float]]  # of a `joint` policy at the end, by column, averaged over its reads


class Paths:
    def __init__(self, saved: SavedPolicy, split: Split) -> None:
        self._saved, self._problem, self._split = saved, saved.problem, split
        self._model, self._lambda = saved.serving(None)
        external = split.external if saved.problem.has_external else None
        self.results = rollout.run(self._model, saved.rules, split.values, self._lambda, external=external)

    def purchase_shares(self) -> np.ndarray:
        """[tests]: the share of cases that bought each, hand-overs aside."""
        actions = self.results.actions
        counts = np.bincount(actions[actions >= 0], minlength=self._problem.action_count)
        return np.asarray(counts[self._problem.terminal_count :] / len(actions))

    def tree(self) -> list[Branch]:
        rules = self._saved.rules
        free = np.flatnonzero(rules.free[rules.test_of_column]).tolist()
        return self._branches(np.arange(len(self._split)), 0, free)

    def stories(self) -> list[Story]:
        cost, right = self.results.cost, self.results.prediction == self._split.labels
        picks = {"A typical case": int(np.argmin(np.abs(cost - np.median(cost)) + ~right * (cost.max() + 1)))}
        rarest_first = np.argsort(np.bincount(self._split.labels), kind="stable")
        for label in rarest_first:
            if len(rows := np.flatnonzero(right & (self._split.labels == label))):
                picks["A case of a rare class" if len(rarest_first) > 2 else "A case of the rarer class"] = int(rows[0])
                break
        picks["The dearest case"] = int(cost.argmax())
        if not right.all():
            picks["A mistake"] = int(right.argmin())
        titles = {row: title for title, row in reversed(picks.items())}
        return [self._story(title, row) for title, row in picks.items() if titles[row] == title]

    def _story(self, title: str, row: int) -> Story:
        problem, rules, values = self._problem, self._saved.rules, self._split.values[row]
        steps = list(rollout.steps(self._model, rules.case(values[None]), values[None], self._lambda))
        free = [column for test in problem.tests if not test.price for column in test.columns]
        name, columns, price, spent, lines = "At the start", free, 0.0, 0, []
        for step in steps[: MOST_STEPS + 1]:
            shown = [(column, self._value(column, values[self._saved.position[column]])) for column in columns[:6]]
            result = ", ".join(value if columns == [name] else f"{column} = {value}" for column, value in shown)
            belief = step.choice.probabilities[0]
            favourite = str(problem.classes[belief.argmax()])
            lines.append(Line(name, result + ", …" * (len(columns) > 6), price, favourite, float(belief.max())))
            if (number := step.choice.action[0] - problem.terminal_count) >= 0:
                name, columns = problem.tests[number].name, list(problem.tests[number].columns)
                price, spent = float(rules.money(step.case.spent[0] - spent)), step.case.spent[0]
        attention = self._model.attention(steps[-1].case) or {}
        weights = [(column, float(np.mean(reads))) for column, reads in attention.items()]
        return Story(title, row, lines, len(steps) - len(lines), weights)

    def _branches(self, rows: np.ndarray, depth: int, known: list[int]) -> list[Branch]:
        problem, branches = self._problem, []
        for condition, part in self._parts(rows, self.results.actions[rows, depth], known):
            actions = self.results.actions[part, depth]
            action = int(np.bincount(actions).argmax())
            following, number = part[actions == action], action - problem.terminal_count
            if number >= 0:
                words = f"buy {problem.tests[number].name}"
            else:
                words = f"answer {problem.classes[action]}" if action < len(problem.classes) else "hand over"
            branch = Branch(condition, len(part) / len(self._split), words, len(following) / len(part), number < 0, [])
            if number >= 0 and depth < TREE_DEPTH and len(following) >= 2 * LEAST_SHARE * len(self._split):
                revealed = [self._saved.position[column] for column in problem.tests[number].columns]
                branch.branches = self._branches(following, depth + 1, known + revealed)
            branches.append(branch)
        return branches

    def _parts(self, rows: np.ndarray, actions: np.ndarray, known: list[int]) -> list[tuple[str, np.ndarray]]:
        """Splits the rows by the one known column that best explains what the policy did next."""
        from sklearn.tree import DecisionTreeClassifier  # slow to import

        least = max(math.ceil(LEAST_SHARE * len(self._split)), 2)
        best, errors = [("", rows)], _misses(actions)
        for position in reversed(known[-50:]) if errors else ():
            values = self._split.values[rows, position]
            gaps = np.isnan(values)
            parts = [gaps] if gaps.any() else []
            if not gaps.all():
                stump = DecisionTreeClassifier(max_leaf_nodes=3, min_samples_leaf=least, random_state=0)
                tree = stump.fit(values[~gaps, None], actions[~gaps]).tree_
                bins = np.searchsorted(np.sort(tree.threshold[tree.feature >= 0]), values)
                usual = _END
                for part in ((bins == number) & ~gaps for number in np.unique(bins[~gaps])):
                    # Neighbours that lead to the same step are one branch.
                    if usual == (usual := int(np.bincount(actions[part]).argmax())):
                        part |= parts.pop()
                    parts.append(part)
            if (left := sum(_misses(actions[part]) for part in parts)) < errors:
                column = self._problem.columns[position]
                best, errors = [(self._condition(column, values[part]), rows[part]) for part in parts], left
        return best

    def _condition(self, column: str, values: np.ndarray) -> str:
        if column in self._saved.encoding.categories and not np.isnan(values[0]):
            return f"{column} is " + text.listing((self._value(column, value) for value in np.unique(values)), 4)
        low, high = self._value(column, values.min()), self._value(column, values.max())
        return f"{column} is {low}" if low == high else f"{column} is {low} to {high}"

    def _value(self, column: str, scaled: float) -> str:
        if math.isnan(scaled):
            return "blank"
        scaling, position = self._saved.scaling, self._saved.position[column]
        close = scaled + np.array([[0], [1e-6 * (1 + abs(scaled))]])
        raw, beside = scaling.invert(close, [position])[:, 0].tolist()
        slack = beside - raw + 1e-6 * abs(float(scaling.mean[position]))
        if categories := self._saved.encoding.categories.get(column):
            return _category(categories, raw, slack)
        return self._saved.encoding.shown(column, raw) or f"{round(raw, -math.ceil(math.log10(slack))) + 0.0:.6g}"


def _category(categories: Categories, code: float, slack: float) -> str:
    names = [name for name, own in categories.codes.items() if abs(own - code) <= slack]
    return "an unseen category" if not names else names[0] if len(names) == 1 else f"one of {len(names)} alike"


def _misses(actions: np.ndarray) -> int:
    return int(len(actions) - np.bincount(actions).max())
