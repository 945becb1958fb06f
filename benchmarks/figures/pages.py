"""Markdown for figures, and its place in the pages: between `<!-- figure: NAME -->` and `<!-- end -->`."""

import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

BLOCK = re.compile(r"<!-- figure: (\S+) -->\n.*?<!-- end -->", re.DOTALL)


def fill(root: Path, blocks: Mapping[str, str]) -> None:
    def replaced(found: re.Match[str]) -> str:
        return f"<!-- figure: {found[1]} -->\n\n{blocks[found[1]]}\n\n<!-- end -->" if found[1] in blocks else found[0]

    pages = {path: path.read_text("utf-8") for path in (root / "README.md", *root.glob("docs/*.md"))}
    if homeless := blocks.keys() - {name for text in pages.values() for name in BLOCK.findall(text)}:
        raise ValueError(f"no page has a place for the figure {min(homeless)}")
    for path, text in pages.items():
        path.write_text(BLOCK.sub(replaced, text), "utf-8")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    first, *others = (f"| {' | '.join(map(str, row))} |" for row in (header, *rows))
    return "\n".join([first, "|" + "---|" * len(header), *others])


def mean(values: Iterable[float], digits: int = 3) -> str:
    return f"{statistics.fmean(values):.{digits}f}"


def spread(values: Iterable[float], digits: int = 3) -> str:
    """Returns the mean, and if there are several values their range in brackets."""
    own = list(values)
    return mean(own, digits) + f" ({min(own):.{digits}f} to {max(own):.{digits}f})" * (len(own) > 1)


def duration(seconds: Iterable[float]) -> str:
    typical = statistics.fmean(seconds)
    return f"{typical:.0f} s" if typical < 180 else f"{typical / 60:.0f} min"
