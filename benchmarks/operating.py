"""How near a policy comes to retraining, when prices or stakes change.

    python -m benchmarks.operating prices|stakes --lambda=0.01 [flags of cwcf train]

`prices` makes the test on which most is spent eight times as dear, and gives the share of retraining's gain that
repricing gets. `stakes` sets one policy for stakes of 0.1, 1 and 10 against three. Prints JSON, of the test rows.
"""

import json
import sys
from typing import Any

import numpy as np
import pandas as pd

import cwcf_jax as cwcf
from cwcf_jax.cli import train as command
from cwcf_jax.runtime import rollout
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.training import compile_cache

RISE, STAKES = 8, (0.1, 1, 10)


def played(run: cwcf.Run, saved: SavedPolicy, lambda_: float, split: str = "test") -> tuple[float, np.ndarray]:
    """Returns the mean cost of the errors, and which tests each row bought."""
    rows, problem = run._dataset.splits[split], saved.problem
    outcome = rollout.run(saved.serving(lambda_)[0], saved.rules, rows.values, lambda_)
    bought = (outcome.actions[:, :, None] == problem.terminal_count + np.arange(len(problem.tests))).any(axis=1)
    return float(outcome.record(rows.labels).errors(problem).mean()), bought


def objective(run: cwcf.Run, saved: SavedPolicy, lambda_: float, billed_by: SavedPolicy) -> float:
    (errors, bought), rules = played(run, saved, lambda_), billed_by.rules
    return errors + lambda_ * float(rules.money(rules.case(run._dataset.splits["test"].values).bill(bought)).mean())


def prices(flags: dict[str, Any], lambda_: float) -> dict[str, Any]:
    run = cwcf.train(lambda_=lambda_, **flags)
    old = run.policy._saved
    spend = played(run, old, lambda_, "validation")[1].sum(axis=0) * [test.price for test in old.problem.tests]
    test = old.problem.tests[int(spend.argmax())]
    new = old.repriced({test.name: RISE * test.price})
    entries = [(column, one) for one in new.problem.tests for column in one.columns]
    costs = {
        "feature": [column for column, _ in entries],
        "cost": [one.price for _, one in entries],
        "group": [one.group for _, one in entries],
        "discounted_cost": [one.discounted_price for _, one in entries],
    }
    again = cwcf.train(lambda_=lambda_, **flags | {"costs": pd.DataFrame(costs)})
    stale, repriced = (objective(run, saved, lambda_, new) for saved in (old, new))
    retrained = objective(again, again.policy._saved, lambda_, again.policy._saved)
    found = {"stale": stale, "repriced": repriced, "retrained": retrained}
    return {"test": test.name} | found | {"share": (stale - repriced) / (stale - retrained)}


def stakes(flags: dict[str, Any], lambda_: float) -> dict[str, Any]:
    def total(run: cwcf.Run, stake: float) -> float:
        return stake * objective(run, run.policy._saved, lambda_ / stake, run.policy._saved)

    one = cwcf.train(lambda_=[lambda_ / stake for stake in STAKES], **flags)
    together = [total(one, stake) for stake in STAKES]
    apart = [total(cwcf.train(lambda_=lambda_ / stake, **flags), stake) for stake in STAKES]
    return {"together": together, "apart": apart, "ratio": sum(together) / sum(apart)}


if __name__ == "__main__":
    part, given = {"prices": prices, "stakes": stakes}[sys.argv[1]], command.parse(sys.argv[2:])
    compile_cache.enable()
    (price,) = given.pop("lambda")
    print(json.dumps(part(given | {"verbose": False}, price)))
