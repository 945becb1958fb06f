"""What is wrong with a result, in the user's terms."""

import math
from typing import Any

UNMET_STATUS = 3  # of a command whose run did not meet its mean budget or its floor
LEAST_SUPPORT = 0.8  # the share of cases for which records of ordered tests must speak
LEAST_EFFECTIVE_ROWS = 100
BALANCED = (
    "one class holds over 85 % of the rows, so the classes were weighed equally, and balanced accuracy is the figure "
    "to go by; --nobalanced weighs every row equally"
)


def chosen_point(result: dict[str, Any]) -> dict[str, Any]:
    return next(point for point in result["points"] if point["lambda"] == result["chosen"]["lambda"])


def warnings(result: dict[str, Any]) -> list[str]:
    """Names classes weighed by default, a missed promise, scores on too few rows, and a policy that a guess beats."""
    choice, point = result["chosen"], chosen_point(result)
    found = [BALANCED] if result.get("balanced") else []
    if choice.get("met") is False:
        found.append(choice["reason"])
    elif point.get("test", point["validation"])["mean_cost"] > choice.get("mean_budget", math.inf):
        found.append("the mean budget held on the validation rows, but the test rows spent more")
    if "coverage" in choice and not choice["guarantee"]:
        found.append(
            f"a coverage of {choice['coverage']:g} takes at least {choice['calibration_rows_needed']:,} held-out rows, "
            f"and there are {choice['calibration_rows']:,}, so every interval is as wide as the label's bounds. "
            "Give more rows, or a lower --coverage"
        )
    if (support := point["validation"].get("support", 1)) < LEAST_SUPPORT:
        found.append(
            "the policy orders tests for kinds of case that never had them, so its scores speak for about "
            f"{support:.0%} of the cases and say little of the others. Order those tests for some such cases, and "
            "retrain"
        )
    if (count := point["validation"].get("effective_rows", math.inf)) < LEAST_EFFECTIVE_ROWS:
        found.append(
            f"few rows have the results that the policy orders, so its validation scores rest on {count:.0f} effective "
            "rows, and are rough"
        )
    guess, own = result.get("ends", {}).get("guess", {}).get("validation"), point["validation"]["objective"]
    advice = "Try a lower --lambda, more --steps or another --method"
    if point.get("guess"):
        found.append(
            f"at λ={point['lambda']:g} a guess that buys nothing beat what was learned, and takes its place. {advice}"
        )
    # A gap within a standard error of the guess's score may be chance.
    elif guess and "sensitivity" not in choice and own > guess["objective"] + guess["error_cost_se"]:
        found.append(
            f"at λ={point['lambda']:g} the validation objective is {own:.4f}, and a constant guess that buys "
            f"nothing has {guess['objective']:.4f}. {advice}"
        )
    return found
