import pytest

from cwcf_jax.methods.frontier.method import Frontier
from cwcf_jax.training import schedule
from tests.helpers import configure

CONFIG = configure(preset="paper", epoch_length=10, evaluate_every=5, steps=1000)


def history(objectives):
    return [
        {"update": 5 * number, "train": {"objective": value}, "validation": {"objective": value}}
        for number, value in enumerate(objectives, 1)
    ]


def test_the_rate_falls_after_each_whole_epoch_that_is_no_better_than_the_one_before():
    objectives = [9, 7, 6, 6, 8, 6, 6, 6, 6, 6, 99]  # epoch means 8, 6, 7, 6, 6, and half an epoch
    scales = [schedule.rate_scale(CONFIG, history(objectives[:count])) for count in (0, 4, 5, 6, 8, 10, 11)]
    assert scales == pytest.approx([1, 1, 1, 0.3, 0.3, 0.09, 0.09])


def test_stops_after_three_epochs_without_a_gain():
    objectives = [5, 5, 6, 6, 4, 4, 6, 6, 4, 4, 5, 5]
    assert [count for count in range(13) if schedule.is_over(CONFIG, history(objectives[:count]))] == [12]
    assert not schedule.is_over(configure(epoch_length=10, patience=0), history(objectives))


def test_the_default_method_cools_down_for_a_quarter_longer_whatever_that_brings():
    config = Frontier(steps=100, epoch_length=5, evaluate_every=5, patience=2)  # It explores for eight epochs.
    objectives = [5] * 10 + [4, 3, 2]
    assert [schedule.last_step(config, history(objectives[:count])) for count in (9, 10, 12)] == [100, 65, 65]
    assert [count for count in range(14) if schedule.is_over(config, history(objectives[:count]))] == [13]
    assert schedule.last_step(config, history([*range(20, 3, -1), 5, 5])) == 100


def test_keeps_the_lowest_objective():
    assert schedule.best(history([3, 1, 9, 1]))["update"] == 10


def test_lambdas_trained_together_are_judged_by_their_mean():
    low, high = history([1, 2, 9]), history([9, 4, 1])
    pooled = schedule.pooled([record for pair in zip(low, high, strict=True) for record in pair])
    assert pooled == history([5, 3, 5])


def test_evaluates_at_the_end_of_each_epoch_and_of_the_run():
    config, records = configure(steps=23, evaluate_every=7, epoch_length=10, patience=0), []
    while not schedule.is_over(config, records):
        records.append({"update": schedule.next_evaluation(config, records), "validation": {"objective": 0}})
    assert [record["update"] for record in records] == [7, 10, 14, 20, 21, 23]
