"""From a run's data to what its method is given."""

import numpy as np

from cwcf_jax.core.environment import Environment
from cwcf_jax.data import folds
from cwcf_jax.data.dataset import Dataset
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.method import Method, Task
from cwcf_jax.training import floor, intervals
from cwcf_jax.training.config import RunConfig

STAKES_REACH = 10.0  # the factor around 1 that a run in real money covers, unless a column gives the stakes
WIDEST_STAKES = 1e4  # the greatest over the least


def arranged(run: RunConfig, method: Method, dataset: Dataset) -> Dataset:
    """Returns the data with the rows that certify a promise set aside, and the folds that a resolved method wants."""
    if run.sensitivity:
        dataset = floor.with_certifying_rows(run, dataset)
    dataset = intervals.with_calibration_rows(dataset)
    if not (wanted := method.cross_validation):
        return dataset
    if wanted[0] > (most := folds.most_folds(dataset.splits["train"])):
        raise CwcfError(f"--folds={wanted[0]} is more than the training rows allow, which is {most}")
    return folds.cross_validated(dataset, *wanted)


def of(run: RunConfig, method: Method, dataset: Dataset) -> Task:
    train = dataset.splits["train"]
    return Task(
        Environment(dataset.problem),
        train if method.weighs_rows else folds.resampled(train),
        run.lambda_,
        dataset.category_counts,
        _stakes(run, train.stakes),
        floor.TILTS if run.sensitivity else (),
        None if dataset.problem.missing == "unavailable" else dataset.prefixes,  # Logs do not show the other gaps.
        dataset.may_pool,
        dataset.scaling,
        dataset.schema,
    )


def _stakes(run: RunConfig, stakes: np.ndarray | None) -> tuple[float, float]:
    if stakes is None:
        return (1 / STAKES_REACH, STAKES_REACH) if run.error_costs else (1.0, 1.0)
    high = float(stakes.max()) or 1.0
    return max(float(stakes.min()), high / WIDEST_STAKES), high
