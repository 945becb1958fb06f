"""The pictures of the manual, from finished runs."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.figures.jobs import ROOT
from cwcf_jax.studies.comparison import curves, runs
from cwcf_jax.studies.comparison.protocol import Comparison
from cwcf_jax.studies.reproduce import pixels
from cwcf_jax.studies.reproduce.replay import Replayer

FOLDER = ROOT / "docs/pictures"
DPI = 120


def copy(source: Path, name: str) -> None:
    shutil.copyfile(source, FOLDER / name)


def beside_the_published(folders: Sequence[Path], max_cost: float) -> None:
    comparisons = [Comparison(panel, max_cost) for panel in runs.sort(runs.find(folders)[0])]
    curves.draw(comparisons).savefig(FOLDER / "frontier.png", dpi=DPI)


def bought_pixels(folder: Path) -> None:
    played = Replayer({})(runs.Run.read(folder))
    pixels.picture("mnist", "frontier", played).figure.savefig(FOLDER / "pixels.png", dpi=DPI)


def top_of_the_report(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as profile:
        options = ["--headless", "--no-sandbox", "--hide-scrollbars", f"--user-data-dir={profile}"]
        options += [
            "--disable-background-networking",
            "--window-size=1000,580",
            f"--screenshot={FOLDER / 'report.png'}",
        ]
        subprocess.run(["chromium", *options, (folder / "report.html").as_uri()], check=True, capture_output=True)
