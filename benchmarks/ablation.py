"""What each ingredient of `frontier` is worth: the validation objective of runs without it.

    python -m benchmarks.ablation [--without=members,lookahead] [--seeds=2] [flags of cwcf train]

Prints one JSON line for each variant, with the mean over the run's values of λ. It reads no test score.
"""

import argparse
import json
import statistics
from typing import Any

import cwcf_jax as cwcf
from cwcf_jax.cli import train as command
from cwcf_jax.training import compile_cache

WITHOUT: dict[str, dict[str, Any]] = {
    "members": {"members": 1},
    "boosting": {"boosting": False},
    "detours": {"detours": 0, "budget_share": 0, "repricing": 0},
    "knots": {"bins": 1},
    "shielding": {"shielding": 0},
    "averaging": {"averaging": 0},
    "rehearsals": {"rehearsals": 0},
    "lookahead": {"lookahead": 0},
    "regularisation": {"jitter": 0, "sparsity": 0},
}


def objective(flags: dict[str, Any]) -> float:
    points = cwcf.train(verbose=False, **flags).result["points"]
    return statistics.fmean(point["validation"]["objective"] for point in points)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--without", default=",".join(WITHOUT), help=f"any of {', '.join(WITHOUT)}")
    parser.add_argument("--seeds", type=int, default=2)
    options, rest = parser.parse_known_args()
    given, changes = (
        command.parse(rest or ["--dataset=cube"]),
        {name: WITHOUT[name] for name in options.without.split(",")},
    )
    compile_cache.enable()  # so that seeds share a compilation
    for name, change in [("nothing", dict[str, Any]()), *changes.items()]:
        found = [round(objective(given | change | {"seed": seed}), 4) for seed in range(options.seeds)]
        print(
            json.dumps({"without": name, "objective": round(statistics.fmean(found), 4), "by_seed": found}), flush=True
        )
