"""What a finished policy should expect in service, at each of its values of λ."""

from typing import Any

import numpy as np

from cwcf_jax.data.dataset import Dataset
from cwcf_jax.runtime import expectations, rollout
from cwcf_jax.runtime.saved import SavedPolicy, over_stakes

MOST_ROWS, ROWS_ELSEWHERE = 5000, 1500  # at the chosen λ, and at each of the others


def of(saved: SavedPolicy, dataset: Dataset, points: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Returns a summary for each λ. Test rows come first, and only they give the errors."""
    if saved.problem.has_external:
        return None
    splits, found = dataset.as_drawn.splits, {}
    rows = splits["test"].joined(splits["validation"]) if "test" in splits else splits["validation"]
    fresh = len(splits.get("test", ()))
    for point in points:
        lambda_ = point["lambda"]
        most = MOST_ROWS if lambda_ == saved.chosen_lambda else ROWS_ELSEWHERE
        # Evenly spread, since a file's test rows may be sorted.
        chosen = np.linspace(0, fresh - 1, most).astype(int) if fresh > most else np.arange(min(len(rows), most))
        own = rows.take(chosen)
        each = lambda_ if own.stakes is None else over_stakes(lambda_, own.stakes)
        results = rollout.run(saved.serving(lambda_)[0], saved.rules, own.values, each)
        errors = results.record(own.labels).errors(saved.problem)[chosen < fresh]
        found[repr(lambda_)] = expectations.summarise(saved, own.values, results, errors).to_json()
    return found
