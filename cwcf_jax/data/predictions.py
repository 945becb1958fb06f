"""Reading a user's own external classifier from a file of its predictions."""

from pathlib import Path

import numpy as np

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.data.tables import delimited
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.vocabulary import Vocabulary

HEADER = "prediction"


def read(path: Path, dataset: Dataset) -> np.ndarray:
    """One class name a line, for each row of the source in its order, under an optional header."""
    content = delimited.as_utf8(str(path), path.read_bytes())[0].decode()
    lines = [(number, line) for number, line in enumerate(content.splitlines(), 1) if _cell(line)]
    classes = dataset.problem.classes
    known = Vocabulary(classes)
    if lines and text.key(_cell(lines[0][1])) == HEADER:
        del lines[0]
    position = {line: _position(known, _cell(line)) for line in {line for _, line in lines}}
    predictions = []
    for number, line in lines:
        if position[line] is None:
            raise CwcfError(
                f"{path}, line {number}: {line[:40]!r} is not one of the classes {', '.join(map(str, classes))}; "
                f"the file must hold one class a line, with no header but {HEADER!r}"
            )
        predictions.append(position[line])
    if len(predictions) != dataset.source_size:
        raise CwcfError(f"{path} has {len(predictions)} predictions for the data set's {dataset.source_size} rows")
    return np.array(predictions, np.int32)


def _cell(line: str) -> str:
    """Makes `"3"` and ` 3,` alike."""
    return text.tidy(line).rstrip(",; ").strip("\"'").strip().replace('""', '"')


def _position(known: Vocabulary, cell: str) -> int | None:
    """Also finds a number that was printed with more digits, as `5.000e-01` is for the class 0.5."""
    try:
        return known.find(float(cell)) if (found := known.find(cell)) is None else found
    except ValueError:
        return None
