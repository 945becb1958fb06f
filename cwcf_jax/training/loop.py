"""The one host loop: compiled chunks, with evaluations and checkpoints between them."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cwcf_jax.core.sharding import Tree, own_copy
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.interface import MethodConfig, Registration
from cwcf_jax.runtime import storage
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.training import chunks, schedule, signals
from cwcf_jax.training.cache import Programs
from cwcf_jax.training.callbacks.metrics import MetricsLog
from cwcf_jax.training.callbacks.progress import Display
from cwcf_jax.training.checkpoints import Checkpoints
from cwcf_jax.training.conclusion import Job, Trained
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.driving import Work
from cwcf_jax.training.evaluation import Outcomes
from cwcf_jax.training.run_folder import RunFolder

CHECKPOINT_SECONDS = 60
DIVERGED = 1e4  # an error this many times the worst possible return


@dataclasses.dataclass
class Progress:
    """All that the host must know to go on. It is stored in every checkpoint."""

    points: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # one for each finished λ
    history: list[schedule.Record] = dataclasses.field(default_factory=list)
    stage: int = 0
    step: int = 0
    loss_sum: float = 0.0  # since the last evaluation, or the start of the stage
    seconds: float = 0.0


class Trainer:
    """Works through a run's jobs, from the folder's last checkpoint if it has one.

    A job trains one model, for one λ or, if the method can, for all of them together.
    """

    def __init__(
        self,
        run: RunConfig,
        registration: Registration,
        config: MethodConfig,
        dataset: Dataset,
        programs: Programs,
        folder: RunFolder,
        display: Display,
    ) -> None:
        self._run, self._config, self._dataset = run, config, dataset
        self._folder, self._display = folder, display
        self._stop_if_asked: Callable[[], None] = lambda: None
        self._began = self._saved_at = time.monotonic()
        self._method, self._chunks, self._evaluator, self._pick_weights = programs
        self._jobs: list[Job] = [run.lambda_] if registration.spans_lambdas else [(value,) for value in run.lambda_]
        self._checkpoints = Checkpoints(folder.checkpoints)

        self._progress = Progress()
        self._state = self._chunks.first_state()
        self._best: list[Tree] = []  # the best weights for each job that has been evaluated
        if checkpoint := self._checkpoints.latest(display.say):
            self._progress = Progress(**checkpoint.progress)
            logged = {record["lambda"] for record in self._progress.history}
            evaluated = sum(job[0] in logged for job in self._jobs)
            restored = checkpoint.fill({"state": self._state, "best": [self._weights()] * evaluated})
            self._state, self._best = self._chunks.place(restored["state"]), restored["best"]
            self._began -= self._progress.seconds
            display.say("resuming from the last checkpoint" if self._job else "this run is already complete")

    def train(self) -> Work[Trained]:
        events = self._folder.tensorboard if self._run.tensorboard else None
        with (
            signals.deferred() as self._stop_if_asked,
            contextlib.closing(MetricsLog(self._folder.metrics, events, self._progress.history)) as self._metrics,
        ):
            try:
                while self._job:
                    yield from self._warm_up()
                    yield from self._learn()
                    self._finish()
            except signals.Interrupted:
                self._save()
                raise
            finally:
                self._display.end()
        progress, weights = self._progress, dict(zip(self._jobs, self._best, strict=True))
        updates = sum(point["updates"] for point in progress.points for job in weights if point["lambda"] == job[0])
        return Trained(
            self._policy(), self._evaluator, weights, progress.points, progress.history, updates, progress.seconds
        )

    @property
    def _job(self) -> Job:
        """The one in training, or () when all are finished."""
        finished = {point["lambda"] for point in self._progress.points}
        return next((job for job in self._jobs if job[0] not in finished), ())

    @property
    def _history(self) -> list[schedule.Record]:
        job = self._job
        return schedule.pooled([record for record in self._progress.history if record["lambda"] in job])

    def _title(self) -> str:
        low, high = min(self._job), max(self._job)
        span = f"{low:g}" if low == high else f"{low:g} to {high:g}"
        return f"λ={span} {self._method.stages[self._progress.stage].name}"

    def _warm_up(self) -> Work[None]:
        progress = self._progress
        while progress.stage < len(self._method.stages) - 1:
            self._display.begin(self._title(), progress.step, None)
            length = 1
            while length := (yield from self._chunk(progress.step + length)):
                self._save_if_due()
            progress.stage, progress.step, progress.loss_sum = progress.stage + 1, 0, 0.0

    def _learn(self) -> Work[None]:
        progress, config, every = self._progress, self._config, self._run.checkpoint_every
        self._display.begin(self._title(), progress.step, config.steps)
        length = 1
        while not schedule.is_over(config, self._history):
            evaluation = schedule.next_evaluation(config, self._history)
            if progress.step < evaluation:
                checkpoint = schedule.next_multiple(progress.step, every) if every else evaluation
                length = yield from self._chunk(min(progress.step + length, evaluation, checkpoint))
            if progress.step == evaluation:
                self._evaluate()
            self._save_if_due()

    def _chunk(self, until: int) -> Work[int]:
        """Runs one chunk. Returns a good length for the next, or 0 if the stage has ended."""
        self._stop_if_asked()
        progress, began = self._progress, time.monotonic()
        tally, rate_scale = (
            chunks.Tally(progress.step, progress.loss_sum),
            schedule.rate_scale(self._config, self._history),
        )
        self._state, tally, seconds, runs = yield chunks.Request(
            self._chunks, self._state, progress.stage, tally, until, self._job[0], rate_scale
        )
        self._began += time.monotonic() - began - seconds / runs  # the rest of the time was other runs'
        steps = tally.step - progress.step
        length = chunks.next_length(steps, seconds)
        loss = (tally.loss_sum - progress.loss_sum) / steps
        progress.step, progress.loss_sum = tally.step, tally.loss_sum
        self._refuse_divergence(loss)
        self._display.advance(progress.step)
        return 0 if tally.finished else length

    def _refuse_divergence(self, loss: float) -> None:
        problem = self._dataset.problem
        limit = DIVERGED * max(problem.error_matrix.max() + max(self._job) * problem.total_price, 1)
        weights = jax.tree.leaves(self._pick_weights(own_copy(self._state.shared)))
        if abs(loss) ** 0.5 < limit and all(np.isfinite(leaf).all() for leaf in weights):
            return
        raise CwcfError(
            f"training diverged by step {self._progress.step} of {self._method.stages[self._progress.stage].name} "
            f"(loss {loss:.3g}); what was saved in {self._folder.path} is untouched; try a lower learning rate"
        )

    def _evaluate(self) -> None:
        progress, weights, earlier = self._progress, self._weights(), self._history
        outcomes = {lambda_: self._outcomes(weights, "validation", lambda_) for lambda_ in self._job}
        records = [
            {
                "lambda": lambda_,
                "update": progress.step,
                "seconds": round(time.monotonic() - self._began, 2),
                "loss": progress.loss_sum / (progress.step - (earlier[-1]["update"] if earlier else 0)),
                "rate_scale": schedule.rate_scale(self._config, earlier),
                "train": self._evaluator.score(self._outcomes(weights, "train", lambda_), "train", lambda_),
                "validation": self._evaluator.score(outcomes[lambda_], "validation", lambda_),
            }
            for lambda_ in self._job
        ]
        progress.history += records
        progress.loss_sum = 0.0
        if schedule.best(self._history)["update"] == progress.step:
            class_scores = np.stack([outcome.class_scores for outcome in outcomes.values()])
            weights = self._method.calibrate(weights, class_scores, self._dataset.splits["validation"].labels)
            self._best[self._jobs.index(self._job) :] = [weights]
            storage.write(self._folder.policy, self._policy())
        for record in records:
            self._metrics.add(record)
        self._display.evaluated(records)

    def _finish(self) -> None:
        progress, update = self._progress, schedule.best(self._history)["update"]
        points = [{"lambda": lambda_, "updates": progress.step, "best_update": update} for lambda_ in self._job]
        if progress.step < self._config.steps:
            self._display.say(f"stopped early: no validation gain in {self._config.patience} epochs")
        progress.points += points
        if self._job:
            self._state = self._chunks.first_state()
            progress.stage = progress.step = 0
        self._save()

    def _outcomes(self, weights: Tree, split: str, lambda_: float) -> Outcomes:
        return self._evaluator.outcomes(weights, split, lambda_, self._stop_if_asked)

    def _weights(self) -> Tree:
        # A copy, since the next chunk reuses the state's buffers.
        return jax.tree.map(np.array, self._pick_weights(own_copy(self._state.shared)))

    def _policy(self) -> SavedPolicy:
        dataset, models = self._dataset, tuple(map(self._method.export, self._best, self._jobs))
        return SavedPolicy(dataset.problem, dataset.scaling, models, dataset.encoding)

    def _save_if_due(self) -> None:
        every, learning = self._run.checkpoint_every, self._progress.stage == len(self._method.stages) - 1
        if every and learning:
            due = self._progress.step % every == 0
        else:
            due = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        if due:
            self._save()

    def _save(self) -> None:
        self._progress.seconds = time.monotonic() - self._began
        state = self._chunks.fetch(self._state)
        self._checkpoints.save(dataclasses.asdict(self._progress), {"state": state, "best": self._best})
        self._saved_at = time.monotonic()
