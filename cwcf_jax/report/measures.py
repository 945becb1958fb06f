"""Which of a score's figures speak for a run under each loss, and how they are written."""

from cwcf_jax.problem.scores import Score, amount

OWN = {
    "log": ("log_loss", "auroc"),
    "brier": ("brier", "auroc"),
    "squared": ("rmse", "r2"),
    "absolute": ("mae", "r2"),
    "error": ("accuracy",),
}
TITLES = {
    "accuracy": "accuracy",
    "error_cost": "mean error cost",
    "loss": "loss",
    "log_loss": "log loss",
    "brier": "Brier score",
    "auroc": "AUROC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "balanced_accuracy": "balanced accuracy",
    "calibration_error": "calibration error",
    "coverage": "coverage",
}
IN_OWN_UNIT = ("rmse", "mae", "bias")
SHARES = ("accuracy", "balanced_accuracy", "calibration_error", "coverage")


def own(score: Score, loss: str | None = None) -> list[str]:
    """Returns the keys of the run's own loss and of the figure that goes with it.

    The `loss` may be left out for the score of an evaluation, which has the keys of no other.
    """
    loss = loss or next((name for name, keys in OWN.items() if keys[0] in score), "squared")
    first, *rest = OWN.get(loss, ("loss",))
    return [key for key in (first if first in score else "loss", *rest) if key in score]


def columns(score: Score, loss: str) -> list[str]:
    """Returns the keys for a table of a run's points, with those of its own loss first."""
    others = ["balanced_accuracy"] if loss == "error" else ["log_loss", "brier", "calibration_error", "accuracy"]
    keys = dict.fromkeys([*own(score, loss), *others, "rmse", "mae", "coverage"])
    return [key for key in keys if key in score and key != "loss"]


def title(key: str, loss: str) -> str:
    return "mean loss" if key == "error_cost" and loss != "error" else TITLES[key]


def standard_error(score: Score, key: str) -> float:
    """Returns that of a figure with one of its own, or else of one that follows from the mean loss."""
    if f"{key}_se" in score:
        return score[f"{key}_se"]
    return score[key] * score["error_cost_se"] / (score["error_cost"] or 1) / (2 if key == "rmse" else 1)


def percent(share: float) -> str:
    return f"{100 * share:.1f}\xa0%"


def shown(score: Score, key: str) -> str:
    """Returns a figure as a page shows it, or nothing if the score lacks it."""
    if key not in score:
        return ""
    kind = key.partition(":")[0]
    return (percent if kind in SHARES else quantity if kind in IN_OWN_UNIT else "{:z.3f}".format)(score[key])


def quantity(value: float) -> str:
    """Four significant digits of a figure in the label's own unit, or all that stand before the point."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


def figures(score: Score, keys: list[str], suffix: str = "") -> str:
    """Returns the `keys` with their values. Those of one among several numbers have the `suffix` `:name`."""
    written = {key: (quantity if key in IN_OWN_UNIT else "{:.4f}".format)(score[key + suffix]) for key in keys}
    return ", ".join(f"{TITLES[key]} {value}" for key, value in written.items())


def describe(score: Score, loss: str | None = None) -> str:
    parts = figures(score, own(score, loss)), f"cost {amount(score['mean_cost'])}, objective {score['objective']:.4f}"
    return ", ".join(filter(None, parts))
