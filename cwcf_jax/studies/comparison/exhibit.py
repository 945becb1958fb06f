"""Figures and tables as files: one page that needs nothing else, and beside it PNG, PDF and CSV."""

import base64
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cwcf_jax import files
from cwcf_jax.errors import CwcfError
from cwcf_jax.report import templates

PAGE = "index.html"
_KINDS = ("pdf", "png")


class Picture(NamedTuple):
    name: str  # of its files
    caption: str
    figure: Any


class Table(NamedTuple):
    name: str
    caption: str | None  # without one it is a file only, and not on the page
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Exhibit(NamedTuple):
    title: str
    notes: Sequence[str]
    pictures: Sequence[Picture]
    tables: Sequence[Table]


def write(folder: Path, exhibit: Exhibit, flag: str = "output", inputs: Iterable[Path | str] = ()) -> Path:
    """Returns the page. It refuses to overwrite any of `inputs`, and then blames the `flag` that named the folder."""
    if folder.exists() and not folder.is_dir():
        raise CwcfError(f"{folder} is a file, not a folder")
    names = [PAGE, *(f"{table.name}.csv" for table in exhibit.tables)]
    names += [f"{picture.name}.{kind}" for picture in exhibit.pictures for kind in _KINDS]
    files.refuse_overwriting([(flag, folder / name) for name in names], inputs)
    folder.mkdir(parents=True, exist_ok=True)
    for table in exhibit.tables:
        files.write_csv(folder / f"{table.name}.csv", table.header, table.rows)
    addresses = {}
    for name, _, figure in exhibit.pictures:
        for kind in _KINDS:
            with files.replacing(folder / f"{name}.{kind}") as file, warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph")  # a file's name may be in any script
                figure.savefig(file, format=kind, dpi=120)
        addresses[name] = "data:image/png;base64," + base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
    page = templates.render("exhibit.html", {"cell": _cell}, exhibit=exhibit, addresses=addresses)
    files.write_text(folder / PAGE, page)
    return folder / PAGE


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)
