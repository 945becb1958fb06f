import csv

import numpy as np
import pytest

from cwcf_jax.cli import main


def test_a_report_says_which_of_two_methods_is_better_on_the_same_rows(tmp_path):
    values = np.random.RandomState(0).normal(size=(1000, 2)).round(2)
    np.savez(tmp_path / "a.npz", a=values[:, 0], b=values[:, 1], y=np.abs(values[:, 0]) > 0.7)
    for method in (["--method=lasso"], ["--method=protocol", "--noyardstick"]):
        flags = [f"--data={tmp_path / 'a.npz'}", "--label=y", "--lambda=0.01", "--noreport"]
        main(["train", *flags, *method, f"--workdir={tmp_path / 'runs' / method[0][9:]}"])
    main(["report", str(tmp_path / "runs"), f"--output={tmp_path / 'out'}"])
    (line,) = csv.DictReader((tmp_path / "out/paired.csv").read_text().splitlines())
    assert (line["first"], line["better"]) == ("lasso", "protocol")
    assert 0 < float(line["low"]) < float(line["difference"]) == pytest.approx(0.45, abs=0.1)
