"""One training of a compiled learner: its stages, evaluations and checkpoints between chunks of steps."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from cwcf_jax.core.sharding import Sharded, Tree, own_copy
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.compiled import CompiledMethod
from cwcf_jax.methods.method import Candidate
from cwcf_jax.problem import scores
from cwcf_jax.runtime.policy import Policy
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.training import chunks, hardware, pacing, schedule, signals
from cwcf_jax.training.cache import Programs
from cwcf_jax.training.callbacks.base import Callbacks
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.evaluation import Play
from cwcf_jax.training.time_limit import OutOfTime, TimeLimit

CHECKPOINT_SECONDS = 60
DIVERGED = 1e4  # an error this many times the worst possible return
Job = tuple[float, ...]  # the values of λ that one model is trained for


class Outcome(NamedTuple):
    """What came of a chunk."""

    state: Sharded
    tally: chunks.Tally
    seconds: float
    sharers: int  # how many trainings ran side by side in those seconds


class Learned(NamedTuple):
    candidates: list[tuple[Candidate, Play]]  # each job's best model, with the quickest way to play it
    progress: schedule.Progress
    updates: int  # of all jobs
    is_cut_short: bool  # by a time limit


Training = Generator[chunks.Request, Outcome, Learned]


class Jobs:
    """A run's jobs, from the last checkpoint if there is one. `loop.train` runs the chunks that `work` yields.

    A job trains one model, for one λ or, if the method can, for all of them together.
    """

    def __init__(
        self,
        run: RunConfig,
        method: CompiledMethod,
        dataset: Dataset,
        programs: Programs,
        checkpoints: Path | None,
        callbacks: Callbacks,
        stop_if_asked: Callable[[], None],
        limit: TimeLimit,
        former: dict[str, Any],
    ) -> None:
        self._run, self._method, self._dataset, self._callbacks = run, method, dataset, callbacks
        self._learner, self._chunks, self._evaluator, self._pick_weights = programs
        self._jobs: list[Job] = [run.lambda_] if method.spans_lambdas else [(value,) for value in run.lambda_]
        self._began = self._saved_at = time.monotonic()
        self._stop_if_asked = stop_if_asked
        self._limit, self._pacer = limit, pacing.Pacer(limit, self._measure_ending)
        self._length = 0  # of the next chunk; 0 at the start of a stage
        self._is_compiled = False  # whether the stage has run a chunk
        self._best: list[Tree] = []  # the best weights for each job that has been evaluated
        self._state = self._chunks.first_state()
        self.progress = schedule.Progress()
        self._checkpoints = None
        if checkpoints:
            from cwcf_jax.training.checkpoints import Checkpoints  # Orbax takes seconds to import.

            self._checkpoints = Checkpoints(checkpoints)
        if self._checkpoints and (checkpoint := self._checkpoints.latest(callbacks.on_message)):
            self.progress = schedule.Progress(**checkpoint.progress)
            logged = {record["lambda"] for record in self.progress.history}
            evaluated = sum(job[0] in logged for job in self._jobs)
            if not (restored := self._learner.migrate(checkpoint.arrays, former)):
                filled = checkpoint.fill({"state": self._state, "best": [self._weights()] * evaluated})
                restored = filled["state"], filled["best"]
            self._state, self._best = self._chunks.place(restored[0]), restored[1]
            self._began -= self.progress.seconds
            callbacks.on_message("resuming from the last checkpoint" if self._job else "this run is already complete")

    def work(self) -> Training:
        progress, learner = self.progress, self._learner
        try:
            self._callbacks.on_start(progress.history)
            while request := self._next_request():
                paused_at, used = time.monotonic(), self._limit.used()
                with contextlib.nullcontext() if self._is_compiled else self._callbacks.phase("compiling"):
                    outcome = yield request
                if self._is_compiled and self._is_learning:
                    self._pacer.record(outcome.tally.step - progress.step, self._limit.used() - used)
                # The clock stands still while other trainings work.
                self._began += time.monotonic() - paused_at - outcome.seconds / outcome.sharers
                self._advance(outcome)
        except (signals.Interrupted, OutOfTime):
            self._save()
            raise
        candidates: list[tuple[Candidate, Play]] = [
            (
                Candidate(learner.model(weights), {}, job, learner.held_out(weights)),
                functools.partial(self._evaluator, weights),
            )
            for weights, job in zip(self._best, self._jobs, strict=True)
        ]
        if self._job:  # The checkpoint leaves it open, so that it can go on.
            progress = dataclasses.replace(progress, points=progress.points + self._points())
        updates = {point["lambda"]: point["updates"] for point in progress.points}
        return Learned(candidates, progress, sum(updates[job[0]] for job in self._jobs), bool(self._job))

    def _advance(self, outcome: Outcome) -> None:
        progress, tally = self.progress, outcome.tally
        steps = tally.step - progress.step
        loss = (tally.loss_sum - progress.loss_sum) / steps
        if not self._is_compiled:
            hardware.release_free_memory()
        self._state, self._is_compiled = outcome.state, True
        progress.step, progress.loss_sum = tally.step, tally.loss_sum
        self._length = chunks.next_length(steps, outcome.seconds)
        self._refuse_divergence(loss)
        self._callbacks.on_step(progress.step)
        if not self._is_learning and tally.finished:
            progress.stage, progress.step, progress.loss_sum, self._length = progress.stage + 1, 0, 0.0, 0
        elif not self._is_learning or progress.step < schedule.next_evaluation(self._method, self._history):
            self._save_if_due()

    @property
    def _job(self) -> Job:
        """The one in training, or () when all are finished."""
        finished = {point["lambda"] for point in self.progress.points}
        return next((job for job in self._jobs if job[0] not in finished), ())

    @property
    def _history(self) -> list[schedule.Record]:
        job = self._job
        return schedule.pooled([record for record in self.progress.history if record["lambda"] in job])

    @property
    def _is_learning(self) -> bool:
        return self.progress.stage == len(self._learner.warm_up)

    @property
    def _stage_name(self) -> str:
        return self._learner.stages[self.progress.stage].name

    def _next_request(self) -> chunks.Request | None:
        progress, method, every = self.progress, self._method, self._run.checkpoint_every
        while job := self._job:
            if not self._length:
                span = f"{min(job):g}" + f" to {max(job):g}" * (len(job) > 1)
                total, self._length = method.steps if self._is_learning else None, 1
                self._is_compiled = False
                self._callbacks.on_stage(f"λ={span} {self._stage_name}", progress.step, total)
            until, history = progress.step + self._length, self._history
            last = method.steps
            if self._is_learning:
                if schedule.is_over(method, history):
                    self._finish_job()
                    continue
                evaluation, planned = schedule.next_evaluation(method, history), schedule.last_step(method, history)
                last = self._pacer.last_step(progress.step, planned, progress.step == evaluation)
                is_evaluated = history and history[-1]["update"] == progress.step
                if progress.step == last < planned:
                    self._cut_short(evaluate=not is_evaluated)
                    return None
                if progress.step == evaluation:
                    self._evaluate()
                    self._save_if_due()
                    continue
                until = min(until, evaluation, last, schedule.next_multiple(progress.step, every) if every else until)
            else:
                self._limit.require(pacing.WRITING_SECONDS, f"step {progress.step} of {self._stage_name}")
            self._stop_if_asked()
            tally, rate_scale = chunks.Tally(progress.step, progress.loss_sum), schedule.rate_scale(method, history)
            pace = method.steps / last
            return chunks.Request(self._chunks, self._state, progress.stage, tally, until, job[0], rate_scale, pace)
        return None

    def _measure_ending(self) -> float:
        """Returns the seconds that the run would need after this update, by timing its policy at some values of λ."""
        weights, lambdas = self._weights(), sorted(self._job)[::3]
        with self._callbacks.phase("timing the policy"):
            rates = [self._evaluator.seconds_per_row(weights, value, self._limit.used) for value in lambdas]
        mean = pacing.Rates(*np.mean(rates, axis=0).tolist())
        return pacing.ending_seconds(self._run, self._method, self._dataset, mean)

    def _cut_short(self, evaluate: bool) -> None:
        if evaluate:
            self._evaluate()
        self._save()
        resumption = "; the same --workdir resumes" * bool(self._checkpoints)
        self._callbacks.on_message(
            f"stopped for the time limit after {self.progress.step:,} of {self._method.steps:,} updates{resumption}"
        )

    def _refuse_divergence(self, loss: float) -> None:
        problem = self._dataset.problem
        if not abs(loss) ** 0.5 < DIVERGED * max(
            problem.target.largest_error + max(self._job) * problem.total_price, 1
        ):
            raise self._divergence(f"loss {loss:.3g}")

    def _divergence(self, sign: str) -> CwcfError:
        saved = "; what the run's folder holds is untouched" if self._checkpoints else ""
        return CwcfError(
            f"training diverged by step {self.progress.step} of {self._stage_name} ({sign}){saved}; "
            "try a lower learning rate"
        )

    def _evaluate(self) -> None:
        progress, weights, earlier, dataset = self.progress, self._weights(), self._history, self._dataset
        with self._callbacks.phase(f"evaluating update {progress.step}"):
            validation, train = (
                self._evaluator.at_each(weights, split, self._job, self._stop_if_asked)
                for split in ("validation", "train")
            )
        records: list[schedule.Record] = [
            {
                "lambda": lambda_,
                "update": progress.step,
                "seconds": round(time.monotonic() - self._began, 2),
                "loss": progress.loss_sum / (progress.step - (earlier[-1]["update"] if earlier else 0)),
                "rate_scale": schedule.rate_scale(self._method, earlier),
                "train": scores.score(dataset.problem, train[lambda_], lambda_),
                "validation": scores.score(dataset.problem, validation[lambda_], lambda_),
            }
            for lambda_ in self._job
        ]
        for record in records if self._method.cross_validation and not dataset.problem.has_external else ():
            record["softened"] = scores.softened_objective(
                dataset.problem, validation[record["lambda"]], record["lambda"]
            )
        progress.history += records
        progress.loss_sum = 0.0
        if schedule.best(self._history)["update"] == progress.step:
            logits = np.array([record.logits for record in validation.values()])
            weights = self._learner.calibrate(weights, logits, dataset.splits["validation"].labels)
            self._best[self._jobs.index(self._job) :] = [weights]
            models = dict(zip(self._jobs, map(self._learner.model, self._best), strict=False))
            saved = SavedPolicy(dataset.problem, dataset.scaling, models, dataset.schema, finished=False)
            self._callbacks.on_policy(Policy(saved))
        self._callbacks.on_evaluation(records)
        hardware.release_free_memory()

    def _points(self) -> list[schedule.Record]:
        """Returns the job's entries of `Progress.points`."""
        update = schedule.best(self._history)["update"]
        return [{"lambda": value, "updates": self.progress.step, "best_update": update} for value in self._job]

    def _finish_job(self) -> None:
        progress = self.progress
        if progress.step < self._method.steps:
            self._callbacks.on_message(f"stopped early: {self._method.patience} epochs brought no validation gain")
        progress.points += self._points()
        if self._job:
            self._state = self._chunks.first_state()
            progress.stage = progress.step = self._length = 0
        self._save()

    def _weights(self) -> Tree:
        """Returns a copy on the host, since the next chunk reuses the state's buffers."""
        weights = jax.tree.map(np.array, self._pick_weights(own_copy(self._state.shared)))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(weights)):
            raise self._divergence("its weights are not finite")
        return weights

    def _save_if_due(self) -> None:
        if (every := self._run.checkpoint_every) and self._is_learning:
            due = self.progress.step % every == 0
        else:
            due = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
        if due:
            self._save()

    def _save(self) -> None:
        self.progress.seconds = time.monotonic() - self._began
        if self._checkpoints:
            self._weights()  # A diverged state must not replace a sound checkpoint.
            with self._callbacks.phase("saving a checkpoint"):
                state = self._chunks.fetch(self._state)
                self._checkpoints.save(dataclasses.asdict(self.progress), {"state": state, "best": self._best})
        self._saved_at = time.monotonic()
