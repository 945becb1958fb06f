"""Two-sample tests for the monitor. Counts may be fractions, as effective sample sizes are."""

from collections.abc import Sequence

import numpy as np
from scipy import special

LEAST_EXPECTED = 4  # cases in a bin, below which it joins its neighbour
Moments = Sequence[float]  # a count, a sum and a sum of squares


def of_share(count: float, among: float) -> Moments:
    """Returns the moments of a variable that is 1 in `count` cases and otherwise 0."""
    return among, count, count


def rise_p_value(old: Moments, new: Moments, top: float) -> float:
    """Returns the one-sided p-value of a rise in the mean of a variable that lies between 0 and `top`.

    Each sum is taken as a Poisson count with the pooled dispersion, and given their total the new one is binomial. That
    is the z-test on large samples, and unlike it stays honest on rare events. Those may lie at either end of the
    range, so the distance to `top` is tested too.
    """
    count = old[0] + new[0]
    mean = (old[1] + new[1]) / count
    variance = (old[2] + new[2]) / count - mean**2
    if variance <= 1e-12 * mean**2 or new[1] * old[0] <= old[1] * new[0]:
        return 1.0
    scale = mean / variance
    upwards = special.betainc(new[1] * scale, old[1] * scale + 1, new[0] / count)
    if top == np.inf:
        return float(upwards)
    scale = (top - mean) / variance
    old_rest, new_rest = (max(top * one[0] - one[1], 0) * scale for one in (old, new))
    downwards = special.betainc(old_rest, new_rest + 1, old[0] / count) if old_rest else 0.0
    return float(max(upwards, downwards))


def change_p_value(old: Moments, new: Moments) -> float:
    """Returns the two-sided p-value of a change in the mean of a variable of either sign.

    On a skewed variable, Student's test is too quick on one side and Welch's on the other, so both must agree.
    """
    counts, sums, squares = np.array([old, new]).T
    means = sums / counts
    variances = np.maximum(squares - sums * means, 1e-300) / (counts - 1)
    pooled = np.average(variances, weights=counts - 1)
    variance = max((variances / counts).sum(), (pooled / counts).sum())
    return float(2 * special.stdtr(counts.min() - 1, -abs(means[1] - means[0]) / np.sqrt(variance)))


def unevenness_p_value(counts: np.ndarray, sizes: np.ndarray) -> float:
    """Returns the p-value of Pearson's test that `counts` are the same share of each of the `sizes`."""
    counts, sizes = counts[sizes > 0], sizes[sizes > 0]
    share = counts.sum() / sizes.sum()
    if len(sizes) < 2 or share in (0, 1):
        return 1.0
    return float(special.chdtrc(len(sizes) - 1, ((counts - share * sizes) ** 2 / (share * (1 - share) * sizes)).sum()))


def excess_p_value(new: Moments, limit: float) -> float:
    """Returns the one-sided p-value of Student's test that a mean lies above a limit."""
    count, mean = new[0], new[1] / new[0]
    if count < 2 or mean <= limit:
        return 1.0
    variance = max(new[2] / count - mean**2, limit * (mean - limit), 1e-300)  # A few equal bills prove little.
    return float(special.stdtr(count - 1, (limit - mean) / np.sqrt(variance / (count - 1))))


def filled(old: np.ndarray, new: np.ndarray, unknown: float) -> np.ndarray:
    """Returns the counts `new` with `unknown` more cases, in the bins where they bring it closest to `old`.

    A difference that is left is there whatever the unknown values were.
    """
    if not unknown:
        return new
    shares = old / old.sum()
    # The sample sizes at which one more bin starts to fill, and one that takes every unknown case.
    sizes = np.unique([0, *(new[shares > 0] / shares[shares > 0]), new.sum() + unknown])
    needed = np.maximum(sizes[:, None] * shares - new, 0).sum(axis=1)
    return np.maximum(new, np.interp(unknown, needed, sizes) * shares)


def chi_square_p_value(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """Returns the p-value of Pearson's test that the two histograms of each pair are alike."""
    statistic, freedom = np.sum([_chi_square(old, new) for old, new in pairs], axis=0)
    return float(special.chdtrc(freedom, statistic)) if freedom else 1.0


def _chi_square(old: np.ndarray, new: np.ndarray) -> tuple[float, int]:
    """Returns the statistic and its degrees of freedom, with thin bins joined."""
    least = LEAST_EXPECTED * (old.sum() + new.sum()) / min(old.sum(), new.sum())
    joined = [np.zeros(2)]
    for counts in np.stack([old, new], axis=1):
        if joined[-1].sum() >= least:
            joined.append(np.zeros(2))
        joined[-1] += counts
    if len(joined) > 1 and joined[-1].sum() < least:
        joined[-2:] = [joined[-2] + joined[-1]]
    table = np.array(joined)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(((table - expected) ** 2 / expected).sum()), len(joined) - 1
