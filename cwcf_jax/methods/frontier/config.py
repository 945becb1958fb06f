"""The settings of `frontier`. `recipe` gives their defaults."""

import dataclasses
from typing import Any, Self

from cwcf_jax import CwcfError
from cwcf_jax.methods import AUTO, PRECISIONS, CompiledMethod, Context, Task, round_up, setting
from cwcf_jax.methods.frontier import recipe


def _share(description: str) -> Any:
    return setting(description, AUTO, at_least=0, at_most=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrontierConfig(CompiledMethod):
    spans_lambdas = hands_over = weighs_rows = True
    presets = tuple(recipe.EFFORTS)
    obeys = ("rounds", "prerequisites", "referral", "sensitivity", "stakes", "not_ordered", "open answers")
    losses = ("error", "log", "brier", "squared", "absolute")
    per_shard = ("environments",)
    least_gain, cooling_share = 0.005, 0.25

    members: int = setting("Networks that train together, and whose mean is the policy.", AUTO, at_least=1, at_most=32)
    folds: int = setting(
        "Folds of the rows. Each member holds one out; with 1, none does.", AUTO, at_least=1, at_most=64
    )
    boosting: bool = setting("Add boosted trees to the belief, if held-out rows show a gain.", AUTO)
    width: int = setting("Units in a hidden layer.", AUTO, at_least=1)
    depth: int = setting("Hidden layers, the running sum included.", AUTO, at_least=1)
    bins: int = setting("Linear pieces in each column's embedding, between quantiles.", AUTO, at_least=1, at_most=1024)
    horizon: int = setting("The most tests that the policy buys for one case.", AUTO, at_least=1)
    environments: int = setting(
        f"Cases in progress. In an update each takes {recipe.LANE_STEPS} steps.", AUTO, at_least=1
    )
    rehearsals: int = setting(
        "Fresh rows for each environment, which teach the belief under the tests that it bought.", AUTO, at_least=0
    )
    learning_rate: float = setting("The peak learning rate.", AUTO, above=0)
    weight_decay: float = setting("Weight decay of the dense layers.", AUTO, at_least=0)
    jitter: float = setting("Noise on a training value, as a share of its column's quantile range.", AUTO, at_least=0)
    sparsity: float = setting("The strength of the group lasso that silences columns.", AUTO, at_least=0)
    detours: float = _share("The share of episodes with outages and unasked results.")
    budget_share: float = _share("The share of episodes under a random budget.")
    repricing: float = _share("The share of episodes under other prices.")
    lookahead: float = _share("The share of the next test's advantage that counts as gain.")
    worth_share: float = _share("How far tests are ranked by worth, not by gain.")
    shielding: float = _share("The share of the gain's and worth's gradient that is kept from the hidden layers.")
    averaging: float = _share("The policy is a mean over about this share of the updates so far.")
    shrinkage: float = _share("The share of the risk at which the finished policy counts a test's worth half.")
    precision: str = setting("Number type of the matrix products in training.", AUTO, choices=tuple(PRECISIONS))
    network: Any = setting("A Flax module in place of the hidden layers.", None)  # noqa: RUF009
    optimizer: Any = setting("An optax transformation in place of Muon and Adam.", None)  # noqa: RUF009

    def __post_init__(self) -> None:
        super().__post_init__()
        if {"members", "folds"} <= self.given.keys() and self.folds > 1 and self.folds % self.members:
            raise CwcfError(f"--folds={self.folds} must be 1 or a multiple of --members={self.members}")

    @property
    def cross_validation(self) -> tuple[int, int] | None:
        return (self.folds, self.members) if self.folds > 1 else None

    @property
    def exploring_steps(self) -> float:
        least, most = (share * self.steps for share in recipe.WARM_UP_SHARES)
        return min(max(recipe.WARM_UP_STEPS, least), most)

    @property
    def lanes_per_shard(self) -> int:
        """The environments of a shard, rounded up so that every fold and member has as many."""
        return round_up(self.environments / self.shards, max(self.folds, self.members))

    def defaults(self, task: Task, context: Context) -> dict[str, Any]:
        return recipe.defaults(task, context, self.given)

    def resolved(self, task: Task, context: Context) -> Self:
        method = super().resolved(task, context)
        if task.problem.missing == "not_ordered" and method.rehearsals:
            raise CwcfError("--rehearsals must be 0 under --missing=not_ordered, as they would bias it")
        return dataclasses.replace(method, horizon=min(method.horizon, len(task.problem.tests)))
