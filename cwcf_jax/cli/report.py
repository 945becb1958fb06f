"""`cwcf report`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from cwcf_jax.cli import flags
from cwcf_jax.cli.common import say
from cwcf_jax.errors import CwcfError
from cwcf_jax.settings import Settings, setting
from cwcf_jax.studies.comparison import compare, exhibit, runs
from cwcf_jax.studies.comparison.protocol import Comparison

_USAGE = "cwcf report FOLDER... [--output=FOLDER]"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportConfig(Settings):
    """Compares the finished runs in the folders, at any depth: their curves, spread over seeds, areas and times."""

    output: str | None = setting("Where to write. Default: comparison/, inside FOLDER if there is only one.", None)
    max_cost: float | None = setting(
        "The end of the cost axis and of the areas. Default: the dearest point, for areas on a hull.", None, above=0
    )
    published: bool = setting("Show the papers' results on the named data sets.", True)


def main(arguments: Sequence[str]) -> None:
    if flags.wants_help(arguments):
        print(f"usage: {_USAGE}\n\n{ReportConfig.__doc__}\n\n{flags.describe(ReportConfig)}")
        return
    given, names = flags.parse_with_rest(arguments, [ReportConfig])
    config, folders = ReportConfig(**given), [Path(name).expanduser() for name in names]
    if not folders:
        raise CwcfError(f"name at least one folder: {_USAGE}")
    found, left_out = runs.find(folders)
    notes = [f"Left out: {note}." for note in left_out]
    notes += [
        f"{run.folder.path} misses its promise: {run.result['chosen'].get('reason')}."
        for run in found
        if run.result.get("chosen", {}).get("met") is False
    ]
    for note in notes:
        say(note)
    comparisons = [Comparison(panel, config.max_cost, with_published=config.published) for panel in runs.sort(found)]
    made = compare.exhibit(f"{len(found)} runs compared" if len(found) > 1 else "One run", comparisons)
    output = (
        Path(config.output).expanduser() if config.output else Path(*folders if len(folders) == 1 else (), "comparison")
    )
    inputs = [path for run in found for path in (str(run.folder.path), *run.data_files)] + flags.flagfiles(arguments)
    page = exhibit.write(output, made._replace(notes=[*notes, *made.notes]), "output", inputs)
    print(f"{page} compares {len(found)} run(s); the figure and the tables lie beside it as PNG, PDF and CSV")
