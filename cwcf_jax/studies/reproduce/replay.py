"""A finished run's policy at work on its test rows, for figures that show single cases."""

from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.data.dataset import Split
from cwcf_jax.errors import CwcfError
from cwcf_jax.runtime import rollout, storage
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.settings import from_json
from cwcf_jax.studies.comparison.runs import Run
from cwcf_jax.training import loading
from cwcf_jax.training.config import RunConfig


class Replay(NamedTuple):
    saved: SavedPolicy
    lambda_: float
    rows: Split
    results: rollout.Results

    @property
    def bought(self) -> np.ndarray:
        """[rows, tests], hand-overs aside."""
        problem, actions = self.saved.problem, self.results.actions
        taken = np.zeros((len(actions), problem.action_count + 1), bool)  # the last column takes the padding
        np.put_along_axis(taken, actions.astype(int), True, axis=1)
        return taken[:, problem.terminal_count : -1]


class Replayer(NamedTuple):
    source: dict[str, Any]  # the flags that say where the data is

    def __call__(self, run: Run, lambda_: float | None = None, budget: float | None = None) -> Replay:
        _, dataset = loading.load(RunConfig.from_flags(from_json(run.config) | self.source), lambda _: None)
        if dataset.digest != run.result["data"]["sha256"]:
            raise CwcfError(f"{run.folder.path} was trained on another copy of {run.result['dataset']}")
        saved = storage.read(run.folder.path).capped(budget)
        if saved.problem.has_external:
            dataset = dataset.with_external(np.load(run.folder.external))
        rows, (model, lambda_) = dataset.splits["test"], saved.serving(lambda_)
        external = rows.external if saved.problem.has_external else None
        return Replay(saved, lambda_, rows, rollout.run(model, saved.rules, rows.values, lambda_, external=external))
