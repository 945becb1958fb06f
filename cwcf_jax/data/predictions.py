"""Reading a user's own external classifier from a file of its predictions."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.data.tables import delimited, labels
from cwcf_jax.data.tables.cells import Cells
from cwcf_jax.data.tables.sheet import HEADER_ROWS
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.problem import Label
from cwcf_jax.problem.vocabulary import Vocabulary

HEADER = "prediction"


def read(path: Path, dataset: Dataset) -> np.ndarray:
    """Returns the predicted class of each row of the source, from one class a line or a column `prediction`."""
    content, classes = delimited.as_utf8(str(path), path.read_bytes())[0], dataset.problem.classes
    lines = [(number, line) for number, line in enumerate(content.decode().splitlines(), 1) if _cell(line)]
    is_table = any(re.search(rf"\b{HEADER}\b", line, re.IGNORECASE) for _, line in lines[:HEADER_ROWS])
    if is_table and text.key(_cell(lines[0][1])) != HEADER and Vocabulary(classes).find(_cell(lines[0][1])) is None:
        sheet = delimited.read(str(path), content, [HEADER])
        predictions = labels.positions(Cells(sheet), sheet.find(HEADER, "--hpc"), classes)
    else:
        predictions = _from_lines(path, lines, classes)
    if len(predictions) != dataset.source_size:
        raise CwcfError(f"{path} has {len(predictions)} predictions for the data set's {dataset.source_size} rows")
    return predictions


def _from_lines(path: Path, lines: list[tuple[int, str]], classes: Sequence[Label]) -> np.ndarray:
    known = Vocabulary(classes)
    if lines and text.key(_cell(lines[0][1])) == HEADER:
        del lines[0]
    position = {line: _position(known, _cell(line)) for line in {line for _, line in lines}}
    for number, line in lines:
        if position[line] is None:
            raise CwcfError(
                f"{path}, line {number}: {line[:40]!r} is not one of the classes {', '.join(map(str, classes))}; "
                f"the file must hold one class a line, or a column {HEADER!r}"
            )
    return np.array([position[line] for _, line in lines], np.int32)


def _cell(line: str) -> str:
    """Makes `"3"` and ` 3,` alike."""
    return text.tidy(line).rstrip(",; ").strip("\"'").strip().replace('""', '"')


def _position(known: Vocabulary, cell: str) -> int | None:
    """Also finds a number that was printed with more digits, as `5.000e-01` is for the class 0.5."""
    try:
        return known.find(float(cell)) if (found := known.find(cell)) is None else found
    except ValueError:
        return None
