"""The process that a sweep starts for one or more flagfiles. It is no part of the public interface."""

import argparse
import signal
import sys
from pathlib import Path

from cwcf_jax import cli
from cwcf_jax.cli import train
from cwcf_jax.studies.sweep import worker
from cwcf_jax.studies.sweep.states import TaskFolder
from cwcf_jax.training.verdict import UNMET_STATUS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vmap", type=int)
    parser.add_argument("--cluster")
    parser.add_argument("flagfiles", nargs="+")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that a run notes its stop
    with cli.reporting_errors():
        runs = [train.parse([f"--flagfile={path}"]) for path in options.flagfiles]
        place = {"cluster": options.cluster} if options.cluster else {}
        train.start(runs[0] | place, lambda cache: worker.train_all(runs, cache, options.vmap))
        if any(TaskFolder(Path(run["workdir"])).done().misses_promise for run in runs):
            sys.exit(UNMET_STATUS)


if __name__ == "__main__":
    main()
