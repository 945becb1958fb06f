"""Running a baseline's search: every candidate meets the validation rows, and each λ keeps its best."""

import contextlib
import dataclasses
import time

from cwcf_jax.core.environment import Environment
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.methods.interface import Task
from cwcf_jax.methods.search import Candidate, Search, SearchConfig
from cwcf_jax.problem import scores
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.training.callbacks.metrics import MetricsLog
from cwcf_jax.training.callbacks.progress import Display
from cwcf_jax.training.conclusion import Trained
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.evaluation import ModelEvaluator
from cwcf_jax.training.run_folder import RunFolder
from cwcf_jax.training.schedule import Record


def search(
    run: RunConfig, method: Search, config: SearchConfig, dataset: Dataset, folder: RunFolder, display: Display
) -> Trained:
    """There are no checkpoints: a search that was stopped begins again."""
    env, began = Environment(dataset.problem), time.monotonic()
    evaluator, history = ModelEvaluator(env, dataset.splits), []
    best: dict[float, tuple[Record, Candidate]] = {}
    candidates = method.candidates(config, Task(env, dataset.splits["train"], run.lambda_), run.seed)
    with contextlib.closing(MetricsLog(folder.metrics, folder.tensorboard if run.tensorboard else None, [])) as log:
        for number, candidate in enumerate(candidates, 1):
            outcomes = evaluator.outcomes(candidate.model, "validation", run.lambda_[0])
            for lambda_ in run.lambda_:
                score = evaluator.score(outcomes, "validation", lambda_)
                record: Record = {"lambda": lambda_, "update": number, "seconds": round(time.monotonic() - began, 2)}
                record |= {"candidate": candidate.settings, "validation": score}
                history.append(record)
                log.add(record)
                if lambda_ not in best or score["objective"] < best[lambda_][0]["validation"]["objective"]:
                    best[lambda_] = record, candidate
            settings = ", ".join(f"{name} {value}" for name, value in candidate.settings.items())
            figures = f"accuracy {score['accuracy']:.4f}, cost {scores.amount(score['mean_cost'])}"
            display.say(f"candidate {number} ({settings}): validation {figures}")

    points = [
        {"lambda": lambda_, "updates": number, "best_update": record["update"], "candidate": candidate.settings}
        for lambda_, (record, candidate) in best.items()
    ]
    # A candidate that is best at two values of λ is also best between them.
    jobs = {tuple(value for value in best if best[value][1] is kept): kept for _, kept in best.values()}
    models = {job: dataclasses.replace(candidate.model, lambdas=job) for job, candidate in jobs.items()}
    policy = SavedPolicy(dataset.problem, dataset.scaling, tuple(models.values()), dataset.encoding)
    return Trained(policy, evaluator, models, points, history, number, time.monotonic() - began)
