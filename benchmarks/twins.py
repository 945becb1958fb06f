"""How often a policy buys the cheaper of two columns that tell the same (Shim et al., Figure 4c).

    python -m experiments.cube --cube_twins --method=joint --workdir=runs/twins
    python -m benchmarks.twins runs/twins

Prints each pair's prices and purchases on the test rows, and the cheaper twins' share of all those purchases.
"""

import sys
from pathlib import Path

import numpy as np

from cwcf_jax.data.builtin import cube
from cwcf_jax.runtime import rollout, storage


def main(run: Path) -> None:
    saved = storage.read(run)
    table = cube.cube(len(saved.problem.columns), cube_twins=True)
    actions = rollout.classify(saved, table.values[table.split_rows["test"]]).actions
    counts = np.bincount(actions[actions >= 0], minlength=saved.problem.action_count)[saved.problem.terminal_count :]
    prices = np.array([test.price for test in saved.problem.tests])
    for pair in cube.twin_pairs(prices):
        print("  ".join(f"x{number:<2} at {prices[number]:.3f}: {counts[number]:5}" for number in pair))
    leads, unequal, share = cube.twin_tally(prices, counts)
    print(f"the cheaper twin leads in {leads} of the {unequal} pairs whose prices differ")
    print(f"over all pairs, it has {share:.1%} of the purchases")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
