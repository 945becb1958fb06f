import dataclasses

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.methods import Method
from cwcf_jax.methods.registry import METHODS
from cwcf_jax.testing import check_method
from examples.own_method import Cheapest
from tests.helpers import SMALL, SMALL_FRONTIER, slow_but

ONCE = {"steps": 30, "evaluate_every": 30, "epoch_length": 30}
QUICK = dict.fromkeys(("retrace", "dqn", "linear"), SMALL | ONCE)
QUICK |= {name: {"steps": 50, "width": 8} for name in ("static", "random", "full_mlp")}
QUICK |= {
    "frontier": SMALL_FRONTIER | ONCE,
    "joint": {"width": 8, "environments": 16} | ONCE,
    "expected_utility": {"width": 8} | ONCE,
    "budget_prune": {"trees": 3, "steps": 5},
    "adapt_gbrt": {"steps": 2, "depth": 2, "alternations": 1},
    "cascade": {"horizon": 3, "folds": 2},
    "protocol": {"max_nodes": 7, "yardstick": False},
    "gdfs": {"width": 8} | ONCE,
    "dime": {"width": 8} | ONCE,
    "aaco": {"width": 8, "sets": 8, "neighbours": 3} | ONCE,
    "cegb": {"steps": 5},
}
# Each of these shares its training code and its kind of model with a method that is checked in the other mode.
ONE_MODE = {"retrace": "unavailable", "dqn": "blank", "linear": "blank", "random": "blank", "full_mlp": "unavailable"}
# A method that takes every loss is checked under another one in one of the modes.
OTHER_LOSS = {"frontier": "squared", "cascade": "squared", "static": "absolute", "lasso": "log"}
CHECKS = [(name, mode) for name in METHODS for mode in ("blank", "unavailable") if ONE_MODE.get(name, mode) == mode]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "missing"), CHECKS)
def test_every_built_in_method_passes(name, missing):
    method = METHODS[name](**QUICK.get(name, {}))
    hpc = "fake" if method.hands_over and missing == "unavailable" else "none"
    loss = OTHER_LOSS.get(name, "error") if missing == "blank" else "error"
    assert check_method(method, missing=missing, hpc=hpc, devices=1, loss=loss) is None


@pytest.mark.parametrize("name", sorted(METHODS.keys() - OTHER_LOSS.keys()))
def test_a_method_for_errors_alone_refuses_another_loss_by_name(name):
    for loss in ("brier", "squared"):
        with pytest.raises(AssertionError, match=f"--method={name} cannot be trained under --loss={loss}; these can"):
            check_method(name, loss=loss)


@dataclasses.dataclass(frozen=True)
class Sound(cwcf.GreedyModel):
    kernel: np.ndarray

    def predict(self, case):
        return np.nan_to_num(np.where(case.known, case.values, 0)) @ self.kernel

    def acquire(self, case, lambda_):
        return 2 - case.prices


class Peeking(Sound):
    def predict(self, case):
        return np.nan_to_num(case.values) @ self.kernel


class Repeating(Sound):
    def decide(self, case, lambda_):
        return super().decide(case, lambda_)._replace(action=np.full(len(case.values), 4))


class Overspending(Sound):
    """It never buys a test twice, so only a budget or a closed test shows its fault."""

    def decide(self, case, lambda_):
        choice = super().decide(case, lambda_)
        return choice._replace(action=np.where(case.seen[:, 1], choice.action, 4))


class Moody(Sound):
    def predict(self, case):
        return np.random.default_rng().normal(size=(len(case.values), 3))


class Forgetful(Sound):
    def to_stored(self):
        return Sound(self.kernel.round()).to_stored()


class Unsavable(Sound):
    def __init__(self, kernel):
        super().__init__(kernel)
        object.__setattr__(self, "kernel", kernel.astype(object))

    def predict(self, case):
        return super().predict(case).astype(float)


@dataclasses.dataclass(frozen=True)
class Making(Method):
    model: type = Sound
    seeded: bool = True

    def fit(self, task, context):
        yield self.model(np.random.default_rng(context.seed if self.seeded else None).normal(size=(7, 3)))


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        (Making(Peeking), "Peeking peeks at a value"),
        (Making(Repeating), "Repeating chose the action 4, which is not legal"),
        (Making(Overspending), "Overspending chose the action 4, which is not legal"),
        (Making(Moody), "decides differently when asked again"),
        (Making(seeded=False), "not deterministic by seed"),
        (Making(Forgetful), "does not survive saving"),
        (Making(Unsavable), "cannot be saved: its array 'kernel' holds objects"),
    ],
)
def test_each_fault_is_caught(method, fault):
    with pytest.raises(AssertionError, match=fault):
        check_method(method)


@pytest.mark.parametrize("method", slow_but([Making()], [Making(), Cheapest, "examples.own_method:Cheapest"]))
def test_a_sound_method_passes(method):
    assert check_method(method) is None


def test_a_fault_under_a_later_loss_is_caught():
    class Boastful(Making):
        yields_to_a_guess = False
        losses = ("error", "absolute")

        def fit(self, task, context):
            kind = Sound if task.problem.classes else Peeking
            yield kind(np.full((7, task.problem.target.head_size), 0.1))

    with pytest.raises(AssertionError, match=r"Boastful fails the check under the loss absolute: .* peeks"):
        check_method(Boastful())


@dataclasses.dataclass(frozen=True)
class Plane(cwcf.GreedyModel):
    slopes: np.ndarray  # [columns, numbers]

    def predict(self, case):
        value = np.nan_to_num(np.where(case.known, case.values, 0)) @ self.slopes
        return case.rules.problem.target.logits(cwcf.methods.Estimates(value, *[np.ones_like(value)] * 3).joined())

    def acquire(self, case, lambda_):
        return 4 - case.prices


@pytest.mark.slow
def test_an_outside_method_learns_numbers_with_public_names_alone():
    class LeastSquares(Method):
        losses = ("squared",)

        def fit(self, task, context):
            assert isinstance(task.problem.target, cwcf.methods.Numbers)
            yield Plane(np.linalg.lstsq(np.nan_to_num(task.train.values), task.train.labels)[0])

    assert check_method(LeastSquares()) is None
