"""`FrontierModel.decide` for the one case of a session, at one λ.

For one case the time goes into calling NumPy and not into arithmetic. So all that does not depend on the case is
folded into the weights beforehand. Tests hold this to the general path.
"""

import bisect
import math
from typing import Any

import numpy as np

from cwcf_jax.models.frontier.network import BELIEF_GAIN
from cwcf_jax.models.frontier.planner import CONTEXT_GAIN
from cwcf_jax.models.model import Choice
from cwcf_jax.models.trees import tree_inputs
from cwcf_jax.problem.constraints import MONEY_SCALES
from cwcf_jax.problem.rules import Case

_ZERO, _ONE, _NEVER = (np.array(number, np.float32) for number in (0, 1, -np.inf))  # quicker than Python's numbers


class Single:
    def __init__(self, model: Any) -> None:
        planner, network, rules = model.planner, model.stacked, model.planner.rules
        self._model, self._design, self._knots = model, planner.design, planner.design.knots.tolist()
        self._columns = [sorted(set(columns)) for columns in rules.columns_of_test.tolist()]
        self._most_paid, self._has_gaps = planner.design.horizon + int(rules.free.sum()), rules.problem.has_gaps
        tilt, classes = None if model.tilt is None else np.full(1, model.tilt, np.float32), len(rules.problem.classes)
        self._weights = planner.class_weights(tilt)[0].tolist()
        self._costs = planner.decision_costs(
            np.eye(classes, dtype=np.float32), None if tilt is None else tilt.repeat(classes)
        ).astype(np.float64)
        self._price_factor, context = planner.constant_terms(tilt)

        # One network works on plain vectors, which is quicker. Members have [members, 1, units].
        self._members = len(network.class_bias)
        kernels: Any = 0 if self._members == 1 else slice(None)
        rows: Any = 0 if self._members == 1 else (kernels, None)
        self._kernels, self._rows = kernels, rows
        self._hidden = [
            (kernel[kernels], bias[rows])
            for kernel, bias in zip(network.hidden_kernels, network.hidden_biases, strict=True)
        ]
        self._class = network.class_kernel[kernels], network.class_bias[rows]
        branch_bias, self._money = network.branch_bias, None
        if network.context_kernel is not None:
            branch_bias = branch_bias + (context @ network.context_kernel)[:, 0]
            self._money = np.float32(CONTEXT_GAIN) * network.context_kernel[kernels, : MONEY_SCALES.size]
        self._branch = network.branch_kernel[kernels], branch_bias[rows]
        self._belief = np.float32(BELIEF_GAIN) * network.belief_kernel[kernels]
        kernel, bias = (-np.concatenate(parts, axis=2) for parts in zip(*network.folded_heads(), strict=True))
        self._heads = kernel[kernels], bias[:, 0][rows]  # negated, as a sigmoid wants them
        self._level = (np.nan, 0.0, np.zeros(0))  # the last λ, its level, and the first layer's bias under it

    def decide(self, case: Case, lambda_: float) -> Choice:
        model, design, (level, bias) = self._model, self._design, self._at(lambda_)
        deep, additive = self._with_new_values(case, *(case.cache or model.start(case)))
        logits, shares = self._forward(case, deep[0][self._rows] + bias, additive[0][self._rows])
        if model.trees is not None:
            logits = model.network_share * logits + model.trees.outputs(tree_inputs(case))[0]

        belief = _softmax(listed := logits.tolist())
        leaning = [share * weight for share, weight in zip(belief, self._weights, strict=True)]
        total, risks = sum(leaning), np.dot(belief, self._costs).tolist()
        entropy = -sum([share * math.log(share / total) for share in leaning if share > 0])
        action, tests = risks.index(risk := min(risks)), len(shares) // 2
        gain_shares, worth_shares, prices = shares[:tests], shares[tests:], case.relative_prices[0]
        advantages = (1 - design.worth_share) * entropy * gain_shares - design.price_weight * level * prices
        if design.worth_share:
            advantages += design.worth_share * design.price_weight * risk * worth_shares
        legal = case.legal_tests[0]
        test = int(np.where(legal, advantages, _NEVER).argmax())
        if (
            legal[test]
            and risk * (worth_shares.item(test) - design.worth_floor) > level * prices.item(test)
            and np.count_nonzero(case.paid) < self._most_paid
        ):
            action = len(risks) + test
        temperature, gains = float(model.temperature), model.planner.error_unit * risk * worth_shares
        probabilities = np.array([_softmax([logit / temperature for logit in listed])])
        cache = deep, additive, case.seen
        return Choice(np.array([action]), probabilities, logits[None], advantages[None], gains[None], cache)

    def _forward(self, case: Case, first: np.ndarray, additive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the members' mean logits, and their mean shares: every test's gain, and then its worth."""
        hidden = np.maximum(first, _ZERO)
        for kernel, bias in self._hidden:
            hidden = np.maximum(hidden @ kernel + bias, _ZERO)
        logits = hidden @ self._class[0] + self._class[1] + additive
        if self._members == 1:
            belief = np.array(_softmax(logits.tolist()), np.float32)
        else:
            belief = np.exp(logits - np.maximum.reduce(logits, -1, keepdims=True))
            belief /= np.add.reduce(belief, -1, keepdims=True)
        branch = hidden @ self._branch[0] + self._branch[1] + belief @ self._belief
        if case.terms.budget is not None and self._money is not None:
            left = np.float32(max(case.terms.budget - case.spent[0], 0)) / case.terms.ticks_per_price
            branch += np.exp(-left / MONEY_SCALES[self._kernels]) @ self._money
        shares = np.reciprocal(np.exp(np.maximum(branch, _ZERO) @ self._heads[0] + self._heads[1]) + _ONE)
        if self._members == 1:
            return logits, shares
        return np.add.reduce(logits)[0] / self._members, np.add.reduce(shares)[0] / self._members

    def _with_new_values(
        self, case: Case, deep: np.ndarray, additive: np.ndarray, counted: np.ndarray
    ) -> tuple[Any, Any]:
        """Adds the embeddings of what has been seen since the last step."""
        for test in (case.seen > counted).nonzero()[1].tolist():
            for column in self._columns[test]:
                value, knots, tables = case.values.item(0, column), self._knots[column], self._model.stacked.tables
                if value == value:
                    lower = min(max(bisect.bisect_left(knots, value) - 1, 0), len(knots) - 2)
                    share = min(max((value - knots[lower]) / max(knots[lower + 1] - knots[lower], 1e-12), 0), 1)
                    shares, own = np.array([1 - share, share], np.float32), np.s_[None, :, lower : lower + 2, column]
                    deep, additive = deep + shares @ tables.deep[own], additive + shares @ tables.additive[own]
                elif self._has_gaps:
                    deep, additive = deep + tables.deep[:, -1, column], additive + tables.additive[:, -1, column]
        return deep, additive

    def _at(self, lambda_: float) -> tuple[float, np.ndarray]:
        if (last := self._level)[0] != lambda_:
            planner = self._model.planner
            level = np.full(1, lambda_, np.float32) * planner.level_per_lambda
            powers = planner.place_of(level) ** np.arange(3, dtype=np.float32)
            bias = (powers @ self._model.stacked.level_kernel)[self._rows]
            last = self._level = lambda_, float(level[0]) * self._price_factor, bias
        return last[1], last[2]


def _softmax(logits: list[float]) -> list[float]:
    top = max(logits)
    total = sum(weights := [math.exp(logit - top) for logit in logits])
    return [weight / total for weight in weights]
