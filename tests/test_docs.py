"""The manual's links, its generated figures and its callback."""

import functools
import os
import re
import sys
from unittest import mock

import pytest

import cwcf_jax as cwcf
from benchmarks.figures import jobs, pages
from tests.helpers import ROOT, SMALL_FRONTIER

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere_and_figures_are_filled_in(page):
    text = page.read_text("utf-8")
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"
    assert all("|---|" in block[0] for block in pages.BLOCK.finditer(text))


def test_a_figure_replaces_only_its_own_place(tmp_path):
    page, other = tmp_path / "README.md", "<!-- figure: b -->\nkept\n<!-- end -->\n"
    page.write_text(f"Title\n<!-- figure: a -->\nold\n<!-- end -->\n{other}")
    pages.fill(tmp_path, {"a": pages.table(["x"], [[pages.spread([1, 2, 6], 1)]])})
    own = "<!-- figure: a -->\n\n| x |\n|---|\n| 3.0 (1.0 to 6.0) |\n\n<!-- end -->"
    assert page.read_text() == f"Title\n{own}\n{other}"
    with pytest.raises(ValueError, match="no page has a place for the figure c"):
        pages.fill(tmp_path, {"c": ""})


@pytest.mark.skipif(sys.platform != "linux", reason="needs taskset")
def test_only_a_command_that_succeeds_leaves_an_outcome(tmp_path):
    (tmp_path / "good").write_text('{"a": 1}')
    good, bad = (jobs.Job(name, ("json.tool", "--compact", "{}")) for name in ("good", "bad"))
    for job in good, bad:
        jobs.run(job, tmp_path, min(os.sched_getaffinity(0)))
    assert jobs.outcome(good, tmp_path).lines == [{"a": 1}]
    assert jobs.outcome(bad, tmp_path) is None and (tmp_path / "bad.log").read_text()


@pytest.mark.slow
def test_the_callback_for_mlflow(monkeypatch):
    page = (ROOT / "docs/reference.md").read_text("utf-8")
    (code,) = re.findall(r"```python\n(import mlflow.*?)```", page, re.DOTALL)
    monkeypatch.setitem(sys.modules, "mlflow", mlflow := mock.MagicMock())
    short = {"steps": 4, "evaluate_every": 2, "epoch_length": 2, "boosting": False, "devices": 1, **SMALL_FRONTIER}
    monkeypatch.setattr(cwcf, "train", functools.partial(cwcf.train, **short))
    exec(code, {"cwcf": cwcf})
    calls = mlflow.log_metrics.call_args_list
    assert [call.kwargs["step"] for call in calls] == [2, 2, 4, 4]
    assert 0 < calls[-1].args[0]["objective/lambda_0.03"] < 1
