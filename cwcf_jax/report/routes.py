"""A policy's commonest orders of purchase, as a tree."""

import collections
import dataclasses
import heapq
import itertools
from typing import NamedTuple

import numpy as np

from cwcf_jax.problem import scores
from cwcf_jax.report import flowchart, groups, measures
from cwcf_jax.report.paths import Order, Paths

MOST_BOXES = 20
MOST_DEPTH = 6
MOST_BRANCHES = 3  # of tests, after one box
MOST_NAMES = 8  # of the tests in one order, and of the orders in one box
LEAST_SHARE = 0.02  # of the cases, for a box that names a test
_NOTE = "Each share is of all cases. Which way a case goes depends on its results so far."


@dataclasses.dataclass
class Route:
    """Cases that began alike.

    Attributes:
      orders: what all of them ordered next, in turn. It is empty where they stopped, and None for a mixed rest.
      done: how many orders they have made after those.
    """

    rows: np.ndarray
    share: float
    orders: list[Order] | None
    done: int
    branches: list["Route"] = dataclasses.field(default_factory=list)


class Follower(NamedTuple):
    order: Order  # empty for the answer
    share: float  # of the cases that made the order before it


def tree(orders: list[list[Order]], weights: np.ndarray) -> Route:
    """Splits the largest group of cases by their next order, until the page is full."""
    total = weights.sum() or 1.0

    def by_next(route: Route) -> dict[Order, np.ndarray]:
        found = collections.defaultdict(list)
        for row in route.rows.tolist():
            found[orders[row][route.done] if route.done < len(orders[row]) else ()].append(row)
        return {order: np.array(rows) for order, rows in sorted(found.items(), key=lambda one: -weights[one[1]].sum())}

    def begun(rows: np.ndarray, own: list[Order], done: int) -> Route:
        route = Route(rows, weights[rows].sum() / total, own, done)
        while len(following := by_next(route)) == 1 and () not in following:
            own.extend(following)
            route.done += 1
        return route

    def branches(route: Route) -> list[Route]:
        following = by_next(route)
        stopped = following.pop((), None)
        common = [order for order, rows in following.items() if weights[rows].sum() >= LEAST_SHARE * total]
        found = [begun(following.pop(order), [order], route.done + 1) for order in common[:MOST_BRANCHES]]
        if stopped is not None:
            found.insert(0, Route(stopped, weights[stopped].sum() / total, [], route.done))
        if following:
            rest = np.concatenate(list(following.values()))
            found.append(Route(rest, weights[rest].sum() / total, None, route.done))
        return found

    root = begun(np.flatnonzero(weights), [], 0)
    boxes, tickets = 1, itertools.count()
    waiting = [(-root.share, next(tickets), 0, root)]
    while waiting:
        *_, depth, route = heapq.heappop(waiting)
        if depth < MOST_DEPTH and len(found := branches(route)) > 1 and boxes + len(found) <= MOST_BOXES:
            route.branches = found
            boxes += len(found)
            for branch in (branch for branch in found if branch.orders):
                heapq.heappush(waiting, (-branch.share, next(tickets), depth + 1, branch))
    return root


def followers(orders: list[list[Order]], weights: np.ndarray) -> dict[Order, tuple[float, list[Follower]]]:
    """Returns each order's share of the cases and what comes next, commonest first. The empty order is the start."""
    pairs: dict[Order, collections.Counter[Order]] = collections.defaultdict(collections.Counter)
    for row in np.flatnonzero(weights).tolist():
        for before, after in itertools.pairwise([(), *orders[row], ()]):
            pairs[before][after] += weights[row]
    return {
        before: (
            own.total() / weights.sum(),
            [Follower(after, part / own.total()) for after, part in own.most_common()],
        )
        for before, own in sorted(pairs.items(), key=lambda pair: -pair[1].total())
    }


def names(paths: Paths, order: Order) -> str:
    shown = [paths.saved.problem.tests[number].name for number in order[:MOST_NAMES]]
    return " + ".join(shown) + f" + {len(order) - MOST_NAMES} more" * (len(order) > MOST_NAMES)


def svg(paths: Paths, orders: list[list[Order]]) -> str:
    problem = paths.saved.problem

    def node(route: Route) -> flowchart.Node:
        goes_on = any(len(orders[row]) > route.done for row in route.rows.tolist())
        if route.orders is None:
            title = "Order something else"
        elif route.orders:
            title = "Order " + ", then ".join(names(paths, order) for order in route.orders[:MOST_NAMES])
            title += f", then {len(route.orders) - MOST_NAMES} more" * (len(route.orders) > MOST_NAMES)
            title += "" if route.branches else ", and perhaps more" if goes_on else ", and answer"
        else:
            title = "Start" if goes_on else "Answer, or hand over" if problem.has_external else "Answer"
        lines = [(title, True)]
        if not route.branches and groups.is_enough(paths.weights[route.rows]):
            score = scores.full_score(problem, groups.take(paths.record, route.rows), paths.lambda_)
            key = measures.own(score, problem.target.loss)[0]
            quality = f"{measures.TITLES[key]} {measures.shown(score, key)}"
            lines.append((f"Mean spend {scores.amount(score['mean_cost'])}, {quality}", False))
        shares = ["<1\xa0%" if one.share < 0.005 else f"{100 * one.share:.0f}\xa0%" for one in route.branches]
        return flowchart.Node(lines, not goes_on, list(zip(shares, map(node, route.branches), strict=True)))

    return flowchart.drawing(node(tree(orders, paths.weights)), "The commonest orders of purchase", _NOTE)
