"""`joint`, and what it shares with `expected_utility`: sharding, resumption and a saved policy that agrees."""

import json
import shutil

import jax
import numpy as np
import pytest

from cwcf_jax import Policy
from cwcf_jax.cli import main
from cwcf_jax.core.sharding import Devices
from cwcf_jax.methods import Inputs
from cwcf_jax.methods.joint import agent
from cwcf_jax.methods.neural import returns
from cwcf_jax.models import joint as joint_model
from tests.clinic import PRICES, patients, write
from tests.helpers import assert_same_run, configure, make_task, random_problem, rows_of

pytestmark = pytest.mark.slow


def build(method="joint", **given):
    task = make_task(random_problem(5), 100)
    return configure(method, task=task, width=8, **given).learner(task), task


def test_the_encoder_ignores_the_order_of_purchase_and_the_empty_slots():
    method, _ = build()
    encoder = method.model(jax.device_get(jax.jit(method.init)(jax.random.key(0)).shared.online)).network.encoder
    random = np.random.RandomState(0)
    bought = joint_model.Elements(
        np.array([[7, 2, 5, 0, 3]]), np.array([[0.3, -1, np.nan, 2, 9]]), np.arange(5)[None] < 4
    )
    code, attention = joint_model.encode(encoder, bought)
    assert attention.sum(axis=2) == pytest.approx(1) and not attention[..., 4].any() and attention.std(axis=1).any()
    for order in [*(random.permutation(5) for _ in range(5)), np.arange(4)]:
        other, moved = joint_model.encode(encoder, joint_model.Elements(*(field[:, order] for field in bought)))
        np.testing.assert_allclose(other, code, atol=1e-6)
        np.testing.assert_allclose(moved, attention[..., order], atol=1e-6)
    assert not np.allclose(joint_model.encode(encoder, bought._replace(columns=bought.columns[:, ::-1]))[0], code)
    assert not joint_model.encode(encoder, bought._replace(present=np.zeros((1, 5), bool)))[0].any()


def test_n_step_returns_end_at_a_stop():
    reward, goes_on = np.array([[-1.0], [-2], [-4], [-8]]), np.array([[1.0], [0], [1], [1]])
    assert returns.discounted(reward, goes_on, np.array([-16.0])).ravel().tolist() == [-3, -2, -28, -24]


def test_the_papers_preset():
    config = configure("joint", "paper")
    assert config.steps * config.environments * agent.RETURN_STEPS == pytest.approx(5e6, rel=1e-3)
    assert (config.width, config.learning_rate, config.pretrain_steps, config.price_weight) == (32, 7e-4, 10_000, 5)


@pytest.mark.parametrize("name", ["joint", "expected_utility"])
def test_raw_gradients_do_not_depend_on_the_devices(name):
    (method, task), found = build(name), []
    inputs = Inputs(rows_of(task.train), np.float32(0.05), np.float32(1), jax.random.key(1), np.int32(900))
    first = jax.device_get(jax.jit(method.init)(jax.random.key(0)))
    for devices in (Devices(jax.devices()[:1]), Devices(jax.devices(), "pmap")):
        step = devices.compile(lambda state, inputs: (state, method.gradients(state, inputs)[1]))
        found.append(jax.tree.leaves(step(devices.place(first), devices.replicate(inputs))[1]))
    for one, four in zip(*found, strict=True):
        np.testing.assert_allclose(four, one, rtol=1e-3, atol=1e-5)
    assert sum(np.abs(leaf).sum() for leaf in found[0]) > 0.1


@pytest.mark.parametrize("flags", [["--method=joint", "--environments=32"], ["--method=expected_utility"]])
def test_a_run_on_a_table_learns_resumes_and_leaves_a_policy_that_agrees(flags, tmp_path, optimised):
    header, *rows = patients(1500)
    data, costs = write(tmp_path / "t.csv", [header, *rows]), write(tmp_path / "p.csv", PRICES)
    command = ["train", f"--data={data}", f"--costs={costs}", "--label=diagnosis", "--lambda=0.003", "--budget=40"]
    command += [*flags, "--steps=600", "--evaluate_every=300", "--checkpoint_every=550", "--devices=1"]
    is_joint = "joint" in flags[0]
    main([*command, f"--workdir={tmp_path}/run", f"--report={is_joint}"])
    (point,) = json.loads((tmp_path / "run/result.json").read_text())["points"]
    assert point["test"]["accuracy"] > 0.8 and point["test"]["mean_cost"] < 33

    policy = Policy.load(tmp_path / "run")
    for line in (tmp_path / "run/test_predictions.csv").read_text().splitlines()[1:]:
        number, _, prediction, cost = line.split(",")
        decision = policy.classify(dict(zip(header, rows[int(number) - 2], strict=True)).get)
        assert (decision.label, decision.cost) == (prediction, float(cost))
    attention = policy.start(known={"age": 50, "marker": 3000}).attention
    if is_joint:
        assert list(attention) == ["age", "marker"] and np.sum(list(attention.values()), axis=0) == pytest.approx(
            [1] * 5
        )
        assert "attention at the end" in (tmp_path / "run/report.html").read_text()
    else:
        assert attention is None

    again = shutil.copytree(tmp_path / "run", tmp_path / "again")
    shutil.rmtree(max(again.glob("checkpoints/*")))
    main([*command, f"--workdir={again}", "--noreport"])
    assert_same_run(again, tmp_path / "run")
