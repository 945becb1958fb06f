"""Reruns the figures of the README and the manual, and writes their tables and pictures in place.

    python -m benchmarks.figures FOLDER [--only=suite,planning] [--cores=0,1]

FOLDER keeps the runs, and those that it has already are not repeated. So use a new one after the code has changed.
It needs Linux, the published data files and the benchmarks' tables in $CWCF_DATA_DIR, and Chromium for the picture
of the report.
"""

import argparse
import concurrent.futures
import os
import queue
import sys
from pathlib import Path

from benchmarks.figures import jobs, pages
from benchmarks.figures.catalogue import FIGURES


def run_all(wanted: list[jobs.Job], folder: Path, cores: list[int]) -> None:
    idle: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in cores:
        idle.put(core)

    def run(job: jobs.Job) -> None:
        core = idle.get()
        print(f"running {job.name}", flush=True)
        try:
            jobs.run(job, folder, core)
        finally:
            idle.put(core)

    with concurrent.futures.ThreadPoolExecutor(len(cores)) as pool:
        list(pool.map(run, [job for job in dict.fromkeys(wanted) if not jobs.outcome(job, folder)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", type=lambda names: names.split(","), default=list(FIGURES), help=", ".join(FIGURES))
    parser.add_argument("--cores", type=lambda cores: [int(core) for core in cores.split(",")], help="default: all")
    options = parser.parse_args()
    if unknown := set(options.only) - FIGURES.keys():
        sys.exit(f"error: there is no figure {min(unknown)!r}")
    (folder := options.folder.absolute()).mkdir(parents=True, exist_ok=True)
    figures = [FIGURES[name] for name in options.only]
    run_all([job for one in figures for job in one.jobs], folder, options.cores or sorted(os.sched_getaffinity(0)))
    failed = []
    for figure in figures:
        outcomes = {job: found for job in figure.jobs if (found := jobs.outcome(job, folder))}
        failed += (lacking := [job.name for job in figure.jobs if job not in outcomes])
        if not lacking:
            pages.fill(jobs.ROOT, figure.write(outcomes))
    if failed:
        sys.exit(f"error: these failed, and have a .log in {folder}: {', '.join(failed)}")


if __name__ == "__main__":
    main()
