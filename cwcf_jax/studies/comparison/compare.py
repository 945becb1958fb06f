"""The whole of a comparison, for `cwcf report` and for the recipes that draw curves."""

from collections.abc import Sequence

from cwcf_jax.studies.comparison import curves, published, tables
from cwcf_jax.studies.comparison.exhibit import Exhibit, Picture
from cwcf_jax.studies.comparison.protocol import Comparison

MOST_WARNINGS = 10  # for one panel
_PROTOCOL = (
    "A curve follows the protocol of Janisch et al.: of all runs over λ and seeds, those on the convex hull of the "
    "validation scores are kept, and are shown with their test scores. That is a best case, so the spread over seeds "
    "stands beside it. Seconds are those of training, with compilation and evaluation, summed over λ."
)


def exhibit(title: str, comparisons: Sequence[Comparison]) -> Exhibit:
    notes = [_PROTOCOL]
    for one in comparisons:
        rows = one.panel.runs[0].result["data"].get("rows", {})
        notes.append(f"{one.panel.title}: {', '.join(f'{count:,} {split}' for split, count in rows.items())} rows.")
        if one.panel.runs[0].config.get("missing") == "not_ordered":
            notes[-1] += (
                " Its scores are estimates, which are biased if orders depended on something outside the table."
            )
        warnings = dict.fromkeys(warning for run in one.panel.runs for warning in run.result.get("warnings", ()))
        notes += [f"Warning on {one.panel.title}: {warning}." for warning in list(warnings)[:MOST_WARNINGS]]
        if len(warnings) > MOST_WARNINGS:
            notes.append(f"The runs' result.json files have {len(warnings) - MOST_WARNINGS} more warnings.")
    sources = dict.fromkeys(curve.source for one in comparisons for curve in one.published_curves)
    notes += [f"{source}: {published.CREDITS[source]}." for source in sources]
    picture = Picture("curves", "Cost against quality on test rows.", curves.draw(comparisons))
    return Exhibit(title, notes, [picture], tables.of(comparisons))
