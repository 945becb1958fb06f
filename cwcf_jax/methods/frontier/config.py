"""The settings of `frontier`, and the one set of rules that derives them from the data and the hardware."""

import dataclasses
import math
from typing import Any, Self

import numpy as np

from cwcf_jax.methods.compiled import CompiledMethod
from cwcf_jax.methods.method import Context, Task, round_up
from cwcf_jax.settings import AUTO, setting

LEAST_LANE_STEPS = 12  # so that several short episodes fit, and few are cut
LONGEST_HORIZON = 128  # by default


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrontierConfig(CompiledMethod):
    spans_lambdas = hands_over = True
    per_shard = ("environments",)

    width: int = setting("Units in a hidden layer.", AUTO, at_least=1)
    depth: int = setting("Hidden layers, the running sum included.", AUTO, at_least=1)
    bins: int = setting("Linear pieces in a column's embedding.", AUTO, at_least=1, at_most=1024)
    cliffs: bool = setting("Give a value at which the class changes at once knots of its own.", True)
    horizon: int = setting("The most tests that the policy buys for one case.", AUTO, at_least=1)
    environments: int = setting(
        "Cases in progress. In an update each takes --horizon + 1 steps, at least 12.", AUTO, at_least=1
    )
    epsilon: float = setting("The share of purchases that explore.", 0.1, at_least=0, at_most=1)
    warm_up: float = setting("The share of the run over which exploration falls to that.", AUTO, above=0, at_most=1)
    overrun: float = setting(
        "The chance that training goes on where the policy would stop.", 0.5, at_least=0, at_most=1
    )
    lookahead: float = setting(
        "The share of the next test's advantage that counts as gain.", AUTO, at_least=0, at_most=1
    )
    price_weight: float = setting("Tests are ranked by gain in nats less this × λ × price.", 3.0, at_least=0)
    worth_share: float = setting("How far tests are ranked by worth, not by gain.", AUTO, at_least=0, at_most=1)
    gain_label_share: float = setting(
        "The share of the gain's target taken from the label.", 0.7, at_least=0, at_most=1
    )
    worth_label_share: float = setting("The same share of the worth's target.", AUTO, at_least=0, at_most=1)
    trace_decay: float = setting("Retrace's own λ.", 0.8, at_least=0, at_most=1)
    target_rate: float = setting("The averaged network's step towards the online one.", 0.03, above=0, at_most=1)
    learning_rate: float = setting("The peak rate.", 3e-3, above=0)
    table_rate: float = setting("A factor on the rate of the embeddings.", AUTO, at_least=0)
    additive_rate: float = setting("A factor on the rate of the additive path; 0 removes it.", AUTO, at_least=0)
    muon: bool = setting("Move the hidden layers with Muon, not Adam.", True)
    initial_scale: float = setting("The deviation of the first embeddings.", AUTO, at_least=0)
    smoothness: float = setting(
        "An embedding's nth frequency is damped by n to this power.", AUTO, at_least=0, at_most=8
    )
    jitter: float = setting("Noise on a training value, as a share of its column's quantile range.", AUTO, at_least=0)
    sparsity: float = setting("The strength of the group lasso that silences columns.", AUTO, at_least=0)
    weight_decay: float = setting("Decoupled decay of the dense layers.", AUTO, at_least=0)
    table_decay: float = setting("Decoupled decay of the embeddings.", AUTO, at_least=0)
    precision: str = setting(
        "Number type of the matrix products in training.", "float32", choices=("float32", "bfloat16")
    )

    @property
    def lane_steps(self) -> int:
        """The steps that each environment takes in an update."""
        return max(self.horizon + 1, LEAST_LANE_STEPS)

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        """Returns the values that the size rules give. They never ask which data set this is."""
        given = self.given
        rows, columns = task.effective_rows, len(task.problem.columns)
        cells, tests = rows * columns, len(task.problem.tests)
        small, large = cells <= 300_000, cells > 5_000_000
        steps = given.get("steps", round_up(max(np.clip(6 * cells**0.5, 1000, 6000), min(cells / 500, 40_000)), 500))
        horizon = min(given.get("horizon", _horizon(task)), tests)
        shards = given.get("shards", context.shards)
        environments = max(1536 / max(horizon + 1, LEAST_LANE_STEPS), 48) * (8 * context.accelerators or 1)
        prices = {price for test in task.problem.tests if test.price for price in (test.price, test.later_price)}
        trust = min(60 / tests, 1)  # in estimates of the future: the best of many noisy ones overshoots
        values: dict[str, Any] = {
            "steps": steps,
            "evaluate_every": math.ceil(steps / 10),
            "epoch_length": math.ceil(steps / 10),
            "patience": 5 if large else 8,  # beyond the warm-up, in which there may well be no gain
            "rate_decay": 1.0,
            "shards": shards,
            "environments": round_up(environments, shards),
            "width": 64 if small else 256 if large else 128,
            "depth": 2 if small else 3,
            "warm_up": 0.1 if large else 0.4,
            "worth_label_share": round(float(np.clip(math.log10(rows / 50_000), 0, 0.6)), 2),
            "bins": int(max(min(np.clip(rows**0.5 / 4, 16, 32), 2400 / columns), 2)),
            "table_rate": 3.0 if large else 1.0,
            "additive_rate": 3.0 if small else 1.0,
            "lookahead": round(0.4 * trust, 2),
            # Gain is the less noisy guide, but only worth can weigh a cheap test against a dear one.
            "worth_share": round(0.8 * trust, 2) if len(prices) > 1 else 0.0,
            "initial_scale": 0.3 if small else 0.1,
        }
        # The fewer the rows, the more the network is held back.
        restraints = {
            "smoothness": 1.5 if small else np.clip(2.2 - 3 * math.log10(rows / 50_000), 0.4, 2.2),
            "jitter": max(0.12 * (300 / rows) ** 0.55, 0 if large else 0.015),
            "sparsity": 0.5 * (300 / rows) ** 0.5 if rows <= 20_000 else 0,
            "weight_decay": np.clip(5000 / rows, 0.1, 0.5),
            "table_decay": max(0.5 * min(10_000 / rows, 1) ** 1.3, 0 if large else 0.15),
        }
        values |= {name: float(f"{value:.2g}") for name, value in restraints.items()}
        return values | {"horizon": horizon}

    def resolved(self, task: Task, context: Context) -> Self:
        method = super().resolved(task, context)
        return dataclasses.replace(method, horizon=min(method.horizon, len(task.problem.tests)))


def _horizon(task: Task) -> int:
    """Returns as many of the cheapest tests as the budget allows, and as cost 0.4 of a guess's risk at the lowest λ."""
    problem = task.problem
    totals = np.cumsum(sorted(test.later_price for test in problem.tests if test.price)) * (1 - 1e-9)
    worthwhile = np.count_nonzero(min(task.lambdas) * totals <= 0.4 * problem.guess_risk(task.prior))
    affordable = np.count_nonzero(totals <= (math.inf if problem.budget is None else problem.budget))
    return max(min(int(np.clip(worthwhile, LEAST_LANE_STEPS - 1, LONGEST_HORIZON)), int(affordable)), 1)
