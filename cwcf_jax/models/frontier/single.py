"""`FrontierModel.decide` for the one case of a session, at one λ.

For one case the time goes into calling NumPy and not into arithmetic. So all that does not depend on the case is
folded into the weights beforehand. Tests hold this to the general path.
"""

import bisect
from typing import Any

import numpy as np

from cwcf_jax.models.frontier.network import BELIEF_GAIN
from cwcf_jax.models.frontier.planner import CONTEXT_GAIN, MONEY_SCALES
from cwcf_jax.models.model import Choice
from cwcf_jax.models.trees import tree_inputs
from cwcf_jax.problem.rules import Case


class Single:
    def __init__(self, model: Any) -> None:
        planner, network, rules = model.planner, model.stacked, model.planner.rules
        self._model, self._design, self._knots = model, planner.design, planner.design.knots.tolist()
        self._columns = [sorted(set(columns)) for columns in rules.columns_of_test.tolist()]
        self._most_paid, self._has_gaps = planner.design.horizon + int(rules.free.sum()), rules.problem.has_gaps
        tilt, classes = None if model.tilt is None else np.full(1, model.tilt, np.float32), len(rules.problem.classes)
        self._weights = planner.class_weights(tilt)[0]
        self._log_weights = np.log(self._weights)
        self._costs = planner.decision_costs(
            np.eye(classes, dtype=np.float32), None if tilt is None else tilt.repeat(classes)
        )
        self._price_factor, context = planner.constant_terms(tilt)

        self._hidden = [
            (kernel, bias[:, None]) for kernel, bias in zip(network.hidden_kernels, network.hidden_biases, strict=True)
        ]
        self._out = np.concatenate([network.class_kernel, network.branch_kernel], axis=2)
        self._class_bias, self._branch_bias = network.class_bias[:, None], network.branch_bias[:, None]
        if network.context_kernel is not None:
            self._branch_bias = self._branch_bias + context @ network.context_kernel
        self._belief = np.float32(BELIEF_GAIN) * network.belief_kernel
        self._heads, self._head_bias = (
            np.concatenate(parts, axis=2) for parts in zip(*network.folded_heads(), strict=True)
        )
        self._level = (np.nan, 0.0, np.zeros(0))  # the last λ, its level, and the first layer's bias under it

    def decide(self, case: Case, lambda_: float) -> Choice:
        model, design, classes = self._model, self._design, len(self._weights)
        deep, additive, counted = case.cache or model.start(case)
        deep, additive = self._with_new_values(case, deep[0], additive[0], counted)
        level, bias = self._at(lambda_)
        hidden = np.maximum(deep[:, None] + bias, 0)
        for kernel, bias in self._hidden:
            hidden = np.maximum(hidden @ kernel + bias, 0)
        outputs = hidden @ self._out
        logits = outputs[..., :classes] + self._class_bias + additive[:, None]
        branch = outputs[..., classes:] + _softmax(logits) @ self._belief + self._branch_bias
        if case.terms.budget is not None and (kernel := model.stacked.context_kernel) is not None:
            left = np.float32(max(case.terms.budget - case.spent[0], 0)) / case.terms.ticks_per_price
            branch += CONTEXT_GAIN * np.exp(-left / MONEY_SCALES) @ kernel[:, : MONEY_SCALES.size]
        shares = 1 / (1 + np.exp(-(np.maximum(branch, 0) @ self._heads + self._head_bias)))
        shares, logits = (
            part[0, 0] if len(part) == 1 else np.add.reduce(part)[0] / len(part) for part in (shares, logits)
        )
        if model.trees is not None:
            logits = model.network_share * logits + model.trees.outputs(tree_inputs(case))[0]

        shifted = logits - np.maximum.reduce(logits)
        belief = np.exp(shifted)
        belief /= (total := np.add.reduce(belief))
        leaning = belief * self._weights
        entropy = -float(leaning @ (shifted + self._log_weights - np.log(np.add.reduce(leaning) * total)))
        risks, tests = belief @ self._costs, len(shares) // 2
        risk = float(risks[action := int(risks.argmin())])
        gains, worths, charges = entropy * shares[:tests], risk * shares[tests:], level * case.relative_prices[0]
        if design.worth_share:
            gains += design.worth_share * (design.price_weight * worths - gains)
        advantages, legal = gains - design.price_weight * charges, case.legal_tests[0]
        test = int(np.where(legal, advantages, -np.inf).argmax())
        if (
            legal[test]
            and worths[test] - risk * design.worth_floor > charges[test]
            and np.count_nonzero(case.paid) < self._most_paid
        ):
            action = len(risks) + test
        probabilities = _softmax(logits.astype(np.float64) / model.temperature)
        rows = probabilities[None], logits[None], advantages[None], model.planner.error_unit * worths[None]
        return Choice(np.array([action]), *rows, (deep[None], additive[None], case.seen))

    def _with_new_values(
        self, case: Case, deep: np.ndarray, additive: np.ndarray, counted: np.ndarray
    ) -> tuple[Any, Any]:
        """Adds the embeddings of what has been seen since the last step."""
        for test in (case.seen & ~counted).nonzero()[1].tolist():
            for column in self._columns[test]:
                value, knots, tables = float(case.values[0, column]), self._knots[column], self._model.stacked.tables
                if value == value:
                    lower = min(max(bisect.bisect_left(knots, value) - 1, 0), len(knots) - 2)
                    share = min(max((value - knots[lower]) / max(knots[lower + 1] - knots[lower], 1e-12), 0), 1)
                    shares = np.array([1 - share, share], np.float32)
                    deep, additive = (
                        old + shares @ table[:, lower : lower + 2, column]
                        for old, table in zip((deep, additive), tables, strict=True)
                    )
                elif self._has_gaps:
                    deep, additive = deep + tables.deep[:, -1, column], additive + tables.additive[:, -1, column]
        return deep, additive

    def _at(self, lambda_: float) -> tuple[float, np.ndarray]:
        if (last := self._level)[0] != lambda_:
            planner = self._model.planner
            level = np.full(1, lambda_, np.float32) * planner.level_per_lambda
            powers = planner.place_of(level)[None] ** np.arange(3, dtype=np.float32)[None]
            last = self._level = (
                lambda_,
                float(level[0]) * self._price_factor,
                powers @ self._model.stacked.level_kernel,
            )
        return last[1], last[2]


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - np.maximum.reduce(logits, -1, keepdims=True))
    return np.asarray(weights / np.add.reduce(weights, -1, keepdims=True))
