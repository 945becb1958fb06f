"""What a report says of a cascade: who is asked after whom, and what is saved beside the best single service."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.data.dataset import Dataset, Split
from cwcf_jax.methods.baselines import plans
from cwcf_jax.problem import scores
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.rules import Rules
from cwcf_jax.problem.votes import Votes
from cwcf_jax.report import routes
from cwcf_jax.report.paths import Order, Paths

MOST_SERVICES = 12


class Service(NamedTuple):
    """One column's answer, taken in every case."""

    name: str
    validation: scores.Score
    test: scores.Score


def voters(dataset: Dataset) -> list[str]:
    """Returns the columns whose answer could stand for the policy's."""
    if isinstance(target := dataset.problem.target, OpenAnswers):
        return list(target.voters)
    return [name for name, column in dataset.schema.columns.items() if isinstance(column, Votes)]


def sections(result: dict[str, Any], dataset: Dataset, paths: Paths, orders: list[list[Order]]) -> dict[str, Any]:
    """Returns the values of services.html."""
    services = alone(dataset)
    followers = list(routes.followers(orders, paths.weights).items())
    return {
        "services": services[:MOST_SERVICES],
        "service_count": len(services),
        "match": matching(result["points"], services[0]) if services else None,
        "followers": [
            (routes.names(paths, before), share, [(routes.names(paths, order), part) for order, part in after])
            for before, (share, after) in followers[: MOST_SERVICES + 1]
        ],
    }


def alone(dataset: Dataset) -> list[Service]:
    """Returns the services, from the most accurate on the validation rows down. Of two equals, the cheaper leads."""
    return sorted(_services(dataset), key=lambda one: (-one.validation["accuracy"], one.validation["mean_cost"]))


def matching(points: list[dict[str, Any]], service: Service) -> dict[str, Any] | None:
    """Returns the point that spends least of those that are as accurate as the service, all on validation rows."""
    enough = [point for point in points if point["validation"]["accuracy"] >= service.validation["accuracy"] - 1e-9]
    return min(enough, key=lambda point: point["validation"]["mean_cost"], default=None)


def _services(dataset: Dataset) -> Iterator[Service]:
    problem, rules = dataset.problem, Rules(dataset.problem)
    names = voters(dataset)
    for name in names:
        test = int(rules.test_of_column[problem.columns.index(name)])
        tests = plans.mask(rules, plans.with_prerequisites(rules, test, ()))
        splits = [dataset.splits[split] for split in ("validation", "test")]
        weights = [rows.weights_of(tests) for rows in splits]
        if any(one is not None and not one.any() for one in weights):
            continue
        found = []
        for rows, own in zip(splits, weights, strict=True):
            right = _are_right(dataset, rows, name).astype(np.float64)
            case = rules.case(rows.values)
            cost = case.listed_bill(tests & ~case.closed)
            found.append(
                {
                    "accuracy": float(np.average(right, weights=own)),
                    "accuracy_se": scores.standard_error(right, own),
                    "mean_cost": float(np.average(cost, weights=own)),
                }
            )
        has_twins = sum(column in names for column in problem.tests[test].columns) > 1
        yield Service(name if has_twins else problem.tests[test].name, *found)


def _are_right(dataset: Dataset, rows: Split, name: str) -> np.ndarray:
    """Where a voter names no class, the commonest class of the training rows stands in for it."""
    target, column = dataset.problem.target, dataset.problem.columns.index(name)
    codes = dataset.scaling.invert(rows.values[:, [column]], [column])[:, 0]
    if isinstance(target, OpenAnswers):
        return np.asarray((rows.labels[:, target.voters.index(name)] > 0) & ~np.isnan(codes))
    train = dataset.splits["train"]
    return np.asarray(np.where(codes >= 0, codes, target.prior(train.labels, train.weights).argmax()) == rows.labels)
