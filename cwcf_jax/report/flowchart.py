"""Flowcharts on one page, and a protocol as one. They read from top to bottom, with each branch set in."""

import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cwcf_jax import files
from cwcf_jax.errors import CwcfError
from cwcf_jax.models.promised import safe_answer
from cwcf_jax.models.protocol import ProtocolModel
from cwcf_jax.problem import text
from cwcf_jax.problem.scores import amount
from cwcf_jax.report import templates
from cwcf_jax.runtime.saved import SavedPolicy

PAGE_WIDTH = 760  # in the drawing's units, of which a letter takes about `LETTER`
LETTER, LINE, PADDING, GAP, INDENT = 7.4, 18, 7, 9, 62
BOLD_LETTER = 8.6
_NOTE = (
    "Prices are in brackets, before any discount. "
    "Counts and error rates are of the training rows, so new cases may fare worse."
)


class Node(NamedTuple):
    lines: list[tuple[str, bool]]  # each with whether it is bold
    is_answer: bool
    branches: list[tuple[str, "Node"]]


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    lines: list[tuple[str, bool]]
    is_answer: bool
    branch: str  # the words on the arrow from `parent`
    parent: int | None


def write(path: Path, saved: SavedPolicy) -> None:
    model = (saved.as_trained if saved.promise and saved.promise.kept else saved).serving(None)[0]
    if not isinstance(model, ProtocolModel):
        raise CwcfError("only a policy of --method=protocol is a flowchart; train one with the same data and flags")
    if path.suffix.lower() not in (".svg", ".html"):
        raise CwcfError(f"--protocol must end in .svg or .html, not {path.name!r}")
    chart = svg(saved, model)
    is_page = path.suffix.lower() == ".html"
    files.write_text(path, templates.render("protocol.html", {}, drawing=chart, saved=saved) if is_page else chart)


def svg(saved: SavedPolicy, model: ProtocolModel) -> str:
    def node(number: int) -> Node:
        if model.column[number] < 0:
            return Node(_answer(saved, model, number), True, [])
        low, high = model.children[number].tolist()
        return Node(_question(saved, model, number), False, [("yes", node(high)), ("no", node(low))])

    return drawing(node(0), "The protocol", _NOTE)


def drawing(root: Node, title: str, note: str) -> str:
    """Returns the SVG, in which every name is escaped."""
    boxes: list[Box] = []

    def add(node: Node, depth: int, branch: str, parent: int | None) -> None:
        x = 4 + INDENT * depth
        room = [max(int((PAGE_WIDTH - x - 2 * PADDING) / letter), 20) for letter in (LETTER, BOLD_LETTER)]
        lines = [
            (part, is_bold) for line, is_bold in node.lines for part in textwrap.wrap(text.tidy(line), room[is_bold])
        ]
        width = 2 * PADDING + max(len(line) * (BOLD_LETTER if is_bold else LETTER) for line, is_bold in lines)
        y = boxes[-1].y + boxes[-1].height + GAP if boxes else 4
        boxes.append(Box(x, y, width, LINE * len(lines) + 2 * PADDING - 4, lines, node.is_answer, branch, parent))
        place = len(boxes) - 1
        for words, child in node.branches:
            add(child, depth + 1, words, place)

    add(root, 0, "", None)
    size = max(PAGE_WIDTH, *(box.x + box.width + 4 for box in boxes)), boxes[-1].y + boxes[-1].height + 36
    layout = {"boxes": boxes, "size": size, "line": LINE, "padding": PADDING}
    return templates.render("flowchart.svg", {}, title=title, note=note, **layout)


def _question(saved: SavedPolicy, model: ProtocolModel, node: int) -> list[tuple[str, bool]]:
    problem, threshold, lines = saved.problem, float(model.raw_threshold[node]), list[tuple[str, bool]]()
    wanted, seen = model.orders[node].copy(), ~model.orders[node]
    while wanted.any():  # Prerequisites come first.
        ready = wanted & saved.rules.prerequisites.unlocked(seen)
        tests = [problem.tests[number] for number in np.flatnonzero(ready)]
        names = ", ".join(f"{test.name} ({amount(test.price)})" for test in tests)
        lines.append((f"{'Then order' if lines else 'Order'} {names}.", False))
        wanted, seen = wanted & ~ready, seen | ready
    column = problem.columns[model.column[node]]
    if (reading := saved.schema.columns[column]).levels is not None:
        names = ", ".join(name for name, code in reading.levels.items() if code > threshold)
        question = f"Is {column} {'one of ' * (', ' in names)}{names}?"
    else:
        question = f"Is {column} above {reading.shown(threshold) or f'{threshold:.12g}'}?"
    return [*lines, (question, True), *((line, False) for line in _without_a_result(saved, model, node))]


def _without_a_result(saved: SavedPolicy, model: ProtocolModel, node: int) -> list[str]:
    """Under a floor only a gap such as training had goes on, and any other case gets the safe answer."""
    problem, branch = saved.problem, "no" if model.gap_goes_left[node] else "yes"
    is_deployed = model is saved.as_trained.serving(None)[0]
    if not (is_deployed and saved.promise and saved.promise.sensitivity):
        return [f"Without a result: {branch}."]
    safe = "refer to a person" if problem.has_referral else f"answer {problem.classes[safe_answer(problem)]}"
    if saved.gapless[model.column[node]]:
        return [f"Without a result: stop, and {safe}."]
    gap = "If the case has no such value" if problem.missing == "unavailable" else "If it comes back blank"
    return [f"{gap}: {branch}.", f"If it cannot be had: stop, and {safe}."]


def _answer(saved: SavedPolicy, model: ProtocolModel, node: int) -> list[tuple[str, bool]]:
    counts, answer, classes = model.counts[node], int(model.answer[node]), saved.problem.classes
    if answer == len(classes):
        return [("Refer to a person", True), (f"{counts.sum():,.0f} cases", False)]
    wrong = 1 - counts[answer] / max(counts.sum(), 1e-30)
    return [(f"Answer {classes[answer]}", True), (f"{counts.sum():,.0f} cases, {wrong:.1%} wrong", False)]
