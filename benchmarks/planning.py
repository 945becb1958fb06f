"""How well the default method plans, on made-up tables with a gate. Prints a line of JSON for each seed.

    python -m benchmarks.planning PART [--seeds=0,1]

The parts `syn1`, `syn2` and `syn3` count the purchases until all the columns that matter are in. The policy follows
its own ranking and may not stop, as in Norcliffe et al. (2025). They also count the useless tests that it buys when it
may stop. `narrow` and `wide` have 5,000 rows of 20 and 200
columns. The first says which of the next four gives the class, and the rest are noise.
"""

import argparse
import functools
import json
import time
from collections.abc import Callable

import numpy as np
from scipy import special

import cwcf_jax as cwcf
from cwcf_jax.data.builtin import gated
from cwcf_jax.problem import rules
from cwcf_jax.runtime import rollout

LAMBDA = 0.01
ROWS = 5000


def purchases_until_complete(policy: cwcf.Policy, values: np.ndarray, relevant: np.ndarray) -> float:
    """Returns the mean over the rows of raw `values`. `relevant` is [rows, tests]."""
    saved = policy._saved
    scaled, (model, lambda_) = saved.scaling.apply(values.astype(np.float32)), saved.learned(LAMBDA)
    case, total = saved.rules.case(scaled), 0.0
    while (is_open := (relevant & ~case.seen).any(axis=1)).any():
        best = np.where(case.seen, -np.inf, np.asarray(model.decide(case, lambda_).ranking)).argmax(axis=1)
        case = rules.step(case, best[:, None] == np.arange(relevant.shape[1]), scaled)
        total += is_open.mean()
    return total


def syn(number: int, seed: int) -> dict[str, float]:
    run = cwcf.train(dataset=f"syn{number}", instance=seed, seed=seed, lambda_=LAMBDA, verbose=False)
    table = gated.syn(number, seed)
    values = table.values[table.split_rows["test"]]
    relevant, saved = gated.syn_relevant(number, values), run.policy._saved
    played = rollout.run(saved.learned(LAMBDA)[0], saved.rules, saved.scaling.apply(values.astype(np.float32)), LAMBDA)
    return {
        "purchases": purchases_until_complete(run.policy, values, relevant),
        "useless": (played.purchases(saved.problem) & ~relevant).sum(axis=1).mean(),
        "objective": run.chosen["test"]["objective"],
    }


def among_noise(columns: int, seed: int) -> dict[str, float]:
    random = np.random.RandomState(seed)
    values = random.normal(size=(2 * ROWS, columns))
    behind = values[np.arange(len(values)), 1 + (4 * special.ndtr(values[:, 0])).astype(int)]
    labels = (behind + 0.5 * random.normal(size=len(values)) > 0).astype(int)
    test = values[ROWS:], labels[ROWS:]
    run = cwcf.train(values[:ROWS], labels[:ROWS], test_data=test, seed=seed, lambda_=LAMBDA, verbose=False)
    optimum = np.mean((behind[ROWS:] > 0) != labels[ROWS:]) + 2 * LAMBDA
    return {"objective": run.chosen["test"]["objective"], "optimum": optimum}


PARTS: dict[str, Callable[[int], dict[str, float]]] = {
    **{f"syn{number}": functools.partial(syn, number) for number in gated.SYN_PAIRS},
    "narrow": functools.partial(among_noise, 20),
    "wide": functools.partial(among_noise, 200),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--seeds", type=lambda seeds: [int(seed) for seed in seeds.split(",")], default=[0, 1])
    options = parser.parse_args()
    for one in options.seeds:
        began = time.monotonic()
        figures = PARTS[options.part](one) | {"seconds": time.monotonic() - began}
        print(json.dumps({"seed": one} | {name: round(float(value), 4) for name, value in figures.items()}), flush=True)
