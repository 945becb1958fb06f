"""What the papers report, for the named data sets as they come."""

import csv
import functools
import importlib.resources
from typing import NamedTuple

CREDITS = {
    "janisch2019": "Janisch, Pevný and Lisý, AAAI 2019, read from the plots of Figures 4 and 5",
    "shim2018": "Shim, Hwang and Yang, NeurIPS 2018, Table 4 of the appendix",
    "covert2023": "Covert et al., ICML 2023, from the outputs stored with their code, on other splits",
}


class Point(NamedTuple):
    source: str  # a key of CREDITS
    figure: str
    dataset: str
    method: str
    mean_cost: float | None  # None for a classifier that sees everything
    measure: str  # accuracy or auroc, on test rows
    value: float


class TableRow(NamedTuple):
    method: str
    measure: str
    value: float
    features: float


def points(dataset: str, figure: str | None = None) -> list[Point]:
    return [point for point in _all() if point.dataset == dataset and figure in (None, point.figure)]


def shim_table(dataset: str) -> list[TableRow]:
    return [TableRow(p.method, p.measure, p.value, p.mean_cost or 0) for p in points(dataset, "table4")]


@functools.cache
def _all() -> list[Point]:
    """A line of the file is a curve, as pairs of cost and value."""
    lines = importlib.resources.files(__package__).joinpath("published.csv").read_text("utf-8").splitlines()
    return [
        Point(source, figure, dataset, method, None if cost == "all" else float(cost), measure, float(value))
        for source, figure, dataset, method, measure, pairs in csv.reader(lines[1:])
        for cost, value in (pair.split(":") for pair in pairs.split())
    ]
