"""Whole runs on made-up data whose best policy is known. `python -m benchmarks.quality` holds `frontier` to them."""

import pytest

from benchmarks import quality


@pytest.mark.parametrize("rounds", [None, 1, 2])
def test_protocol_plans_for_rounds_and_prerequisites(rounds):
    figures = list(quality.planning(rounds, method="protocol", yardstick=False))
    assert [figure.is_met for figure in figures] == [True, True], figures


def test_the_benchmark_fails_when_a_figure_misses(monkeypatch, capsys):
    figures = {"near": [quality.Figure("regret", 0.02, "<=", 0.02)], "far": [quality.Figure("regret", 0.02, "<", 0.02)]}
    monkeypatch.setattr(quality, "CHECKS", {name: found.__iter__ for name, found in figures.items()})
    quality.main(["near"])
    with pytest.raises(SystemExit, match="1 figure"):
        quality.main([])
    assert capsys.readouterr().out.splitlines()[-1] == "MISSED far: regret 0.02 < 0.02"
