"""Writing a run's metrics, policy, result and report to its folder."""

import json
from collections.abc import Sequence

from cwcf_jax import files
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.training.callbacks import curves
from cwcf_jax.training.callbacks.base import Callback
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.run import Run
from cwcf_jax.training.run_folder import RunFolder
from cwcf_jax.training.schedule import Record
from cwcf_jax.training.time_limit import TimeLimit


class FolderWriter(Callback):
    def __init__(self, folder: RunFolder, config: RunConfig, limit: TimeLimit) -> None:
        self._folder, self._config, self._limit = folder, config, limit

    def on_start(self, history: Sequence[Record]) -> None:
        """Starts from the checkpoint's history, so that a resumed run neither repeats nor skips a line."""
        files.write_text(self._folder.metrics, _lines(history))

    def on_evaluation(self, records: Sequence[Record]) -> None:
        with files.naming(self._folder.metrics), self._folder.metrics.open("a") as file:
            file.write(_lines(records))

    def on_policy(self, policy: Policy) -> None:
        """Also removes the scores of an earlier policy, which a start with a time limit may have left."""
        for path in (self._folder.result, self._folder.report, self._folder.test_rows):
            path.unlink(missing_ok=True)
        policy.save(self._folder.policy, with_rows=True)

    def on_finish(self, run: Run) -> None:
        folder, result, rows = self._folder, run.result, run.test_predictions
        run.policy.save(folder.policy, with_rows=True)
        files.write_csv(folder.test_rows, list(rows), zip(*rows.values(), strict=True))
        curves.draw(folder.curve, f"{result['method']} on {result['dataset']}", run.history, result["points"])
        files.write_json(folder.result, result)
        if self._config.report:
            run.report(folder.report, rows=self._config.report_rows, rivals=self._limit.has_time_to_spare())


def _lines(records: Sequence[Record]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)
