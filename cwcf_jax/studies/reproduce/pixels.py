"""Which pixels a policy buys."""

import math

import numpy as np

from cwcf_jax.studies.comparison.exhibit import Picture
from cwcf_jax.studies.reproduce.replay import Replay

EXAMPLES = 2


def picture(name: str, label: str, replay: Replay) -> Picture:
    from matplotlib.figure import Figure  # slow to import

    classes, rows, bought = replay.saved.problem.classes, replay.rows, replay.bought
    side = math.isqrt(rows.values.shape[1])
    figure = Figure(figsize=(max(1.25 * len(classes), 5), 1.4 * (1 + EXAMPLES) + 0.5), layout="constrained")
    grid = figure.subplots(1 + EXAMPLES, len(classes), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for number, (top, *below) in enumerate(grid.T):
        cases = np.flatnonzero(rows.labels == number)
        shares = bought[cases].sum(axis=0) / max(len(cases), 1)
        image = top.imshow(shares.reshape(side, side), cmap="magma", vmin=0, vmax=1)
        top.set_title(str(classes[number]))
        for axes, case in zip(below, cases, strict=False):
            axes.imshow(rows.values[case].reshape(side, side), cmap="gray_r" if name == "mnist" else "gray", alpha=0.55)
            y, x = np.divmod(np.flatnonzero(bought[case]), side)
            axes.scatter(x, y, s=9, marker="s", color="#d9340d", linewidths=0)
            axes.set_xlabel(f"{len(x)} px, says {classes[replay.results.prediction[case]]}", fontsize=9)
    figure.colorbar(image, ax=grid[0], label="share", aspect=8, pad=0.01, panchor=False)
    figure.suptitle(f"{label} on {name} at λ = {replay.lambda_:g}")
    caption = (
        "Top: the share of each class's test images in which a pixel is bought. Below: the first test images of the "
        "class, with the pixels bought, their number and the answer."
    )
    return Picture(f"pixels-{name}-{label}", caption, figure)
