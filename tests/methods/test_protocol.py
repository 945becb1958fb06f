import re
import xml.dom.minidom

import numpy as np
import pytest

import cwcf_jax as cwcf
from cwcf_jax.cli import main
from cwcf_jax.methods.protocol.thresholds import roundest

NAME = "TSH <b>&"


@pytest.fixture(scope="module")
def table():
    random = np.random.RandomState(0)
    level, kind = random.randint(1, 25, 2000) / 2, random.choice(["a", "b", "<c>"], 2000)
    labels = np.where((level > 6) & (kind != "a"), "ill", "well")
    return {NAME: level, "kind": kind, "noise": random.rand(2000), "y": labels}


@pytest.fixture(scope="module")
def run(table):
    costs = {NAME: 10, "kind": 1, "noise": 1}
    return cwcf.train(table, "y", costs=costs, lambda_=0.005, method="protocol", yardstick=False, verbose=False)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(6.04, 6.2, 6.1), (0.0059999, 0.0061, 0.006), (-0.3, 5, 0), (1280, 1720, 1300), (3, 4, 3)],
)
def test_the_roundest_number_in_a_gap(low, high, expected):
    assert roundest(low, high) == expected


def test_it_finds_the_rule_and_asks_the_cheap_question_first(run):
    assert run.chosen["test"]["accuracy"] == 1 and run.chosen["candidate"]["nodes"] == 5
    assert run.policy.classify({"kind": "a"}.get).bill == {"kind": 1}
    assert [run.policy.classify({"kind": "b", NAME: level}.get).label for level in (6, 6.001)] == ["well", "ill"]


def test_the_flowchart_is_the_policy_and_its_text_stays_text(run, tmp_path, refusal):
    run.policy.save(tmp_path / "policy.npz")
    for name in ("chart.svg", "chart.html"):
        main(["export", f"--model={tmp_path}", f"--protocol={tmp_path / name}"])
    drawing = xml.dom.minidom.parse(str(tmp_path / "chart.svg"))
    lines = [node.firstChild.data for node in drawing.getElementsByTagName("text")]
    assert f"Is {NAME} above 6?" in lines and f"Order {NAME} (10.00)." in lines and "Answer ill" in lines
    counts = [int(match[1]) for line in lines if (match := re.fullmatch(r"(\d+) cases, 0.0% wrong", line))]
    assert len(counts) == 3 and sum(counts) == run.result["data"]["rows"]["train"]
    assert "<b>" not in (tmp_path / "chart.html").read_text()
    assert "must end in .svg or .html" in refusal("export", f"--model={tmp_path}", f"--protocol={tmp_path}/a.png")


def test_its_size_and_referral(table):
    run = cwcf.train(
        table, "y", lambda_=0.01, method="protocol", max_nodes=3, refer_cost=0.1, yardstick=False, verbose=False
    )
    found = run.chosen["test"]
    assert run.chosen["candidate"]["nodes"] == 3 and found["error_rate_unreferred"] == 0
    assert found["referred"] == pytest.approx(0.5, abs=0.05) and found["error_cost"] == pytest.approx(
        0.1 * found["referred"]
    )
