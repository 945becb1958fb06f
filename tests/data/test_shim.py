import io
import tarfile

import numpy as np
import pytest

from cwcf_jax import CwcfError
from cwcf_jax.data.builtin import physionet
from cwcf_jax.data.builtin.cube import cube
from cwcf_jax.data.builtin.store import Store


def test_cube_with_another_width_noise_and_twins():
    table = cube(cube_columns=30, cube_sigma=0.1, cube_twins=True)
    rows = table.values[table.labels == 5]
    for first in (5, 15):
        assert rows[:, first : first + 3].mean(axis=0) == pytest.approx([1, 0, 1], abs=0.01)
        assert rows[:, first].std() == pytest.approx(0.1, abs=0.01)
    assert abs(np.corrcoef(rows[:, 5], rows[:, 15])[0, 1]) < 0.1 and rows[:, 20:].min() >= 0 and rows.shape[1] == 30
    assert all(0.05 <= test.price <= 0.1 for test in table.problem.tests)
    with pytest.raises(CwcfError, match="at least 20 columns"):
        cube(cube_columns=15, cube_twins=True)


@pytest.fixture
def store(tmp_path):
    (tmp_path / "physionet").mkdir()
    for name in "abc":
        with tarfile.open(tmp_path / f"physionet/set-{name}.tar.gz", "w:gz") as archive:
            for stay in (4, 2, 1, 3):
                lines = [
                    f"RecordID,{stay}",
                    f"ICUType,{stay}",
                    "Height,-1",
                    "HR,80",
                    ",0.5",
                    f"HR,{90 + stay}",
                    "HR,-1",
                ]
                content = ("Time,Parameter,Value\r\n" + "".join(f"00:00,{line}\r\n" for line in lines)).encode()
                member = tarfile.TarInfo(f"set-{name}/{stay}.txt")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        outcomes = "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n1,0,0,2,5,1\n2,0,0,3,-1,0\n"
        (tmp_path / f"physionet/Outcomes-{name}.txt").write_text(outcomes + "3,0,0,-1,-1,0\n4,0,0,9,-1,0\n")
    return Store(tmp_path, download=False)


@pytest.mark.parametrize(
    ("task", "labels", "width"),
    [
        ("mortality", [1, 0, 0, 0], 41),
        ("stay", [1, 0, 0], 41),
        ("cardiac", [0, 1, 0, 0], 40),
        ("surgery", [0, 0, 0, 1], 40),
    ],
)
def test_physionets_tasks_and_last_values(store, task, labels, width):
    table = physionet.physionet(store, task)
    assert table.labels[table.split_rows["test"]].tolist() == labels and len(table.problem.columns) == width
    column = dict(zip(table.problem.columns, table.values.T, strict=True))
    assert column["HR"][:4].tolist() == [91, 92, 93, 94] and np.isnan(column["Height"]).all()


def test_physionet_files_that_do_not_match_are_refused(store):
    path = store.folder / "physionet/Outcomes-b.txt"
    whole = path.read_text()
    for damaged, message in ((whole[:-2], "1 stays are in only one"), (whole[:-5], "Outcomes-b.txt is truncated")):
        path.write_text(damaged[: damaged.rindex("\n") + 1] if "stays" in message else damaged)
        with pytest.raises(CwcfError, match=message):
            physionet.physionet(store)


def test_physionet_as_published(real_data):
    table = physionet.physionet(Store(real_data("physionet"), download=False))
    assert table.values.shape == (12_000, 41) and table.labels[table.split_rows["train"]].sum() == 554
