"""The PhysioNet 2012 challenge: 48 hours in intensive care, reduced to each variable's last value.

Shim et al. do not define their four tasks. These definitions follow later work on the same records.
"""

import csv
import io
import tarfile

import numpy as np

from cwcf_jax.data.builtin.store import Source, Store
from cwcf_jax.data.dataset import SPLITS, Table
from cwcf_jax.data.tables import error_costs
from cwcf_jax.problem.problem import Problem

TASKS = {
    "mortality": ("survived", "died"),
    "stay": ("3 days or more", "under 3 days"),
    "cardiac": ("other unit", "cardiac surgery unit"),
    "surgery": ("other unit", "surgical unit"),
}
_UNITS = {"cardiac": 2, "surgery": 4}  # values of ICUType
_VARIABLES = """Age Gender Height ICUType Weight Albumin ALP ALT AST Bilirubin BUN Cholesterol Creatinine DiasABP FiO2
GCS Glucose HCO3 HCT HR K Lactate Mg MAP MechVent Na NIDiasABP NIMAP NISysABP PaCO2 PaO2 pH Platelets RespRate SaO2
SysABP Temp TroponinI TroponinT Urine WBC"""
VARIABLES = tuple(_VARIABLES.split())

_ADDRESS = "https://physionet.org/files/challenge-2012/1.0.0/"
_DIGESTS = {  # of the records and of the outcomes
    "a": (
        "8cb250f179cd0952b4b9ebcf8954b63d70383131670fac1cfee13deaa13ca920",
        "2613ea60ccda29f87571a7d6b09ad130858a8ccd66325bd073365925026883c2",
    ),
    "b": (
        "b1637a2a423a8e76f8f087896cfc5fdf28f88519e1f4e874fbda69b2a64dac30",
        "1305f29734da374a809483229a99f33a9230aa8d4fa74b1a2d6ad788136423d5",
    ),
    "c": (
        "a4a56b95bcee4d50a3874fe298bf2998f2ed0dd98a676579573dc10419329ee1",
        "0b32dcb7753c0f18f2f5fde498a28618b8879c5e527ce0dae8ad120dd7e205c9",
    ),
}


def physionet(store: Store, task: str = "mortality") -> Table:
    """Sets a, b and c are the three splits. The classes are very unequal, so errors are weighed to balance them."""
    parts = [_read_set(store, name) for name in _DIGESTS]
    values, outcomes = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    (days, died), unit = outcomes.T, values[:, VARIABLES.index("ICUType")]
    labels = {"mortality": died == 1, "stay": days < 3}.get(task, unit == _UNITS.get(task)).astype(int)
    kept = days >= 0 if task == "stay" else np.ones(len(labels), bool)
    if not kept.all():
        store.say(f"note: {np.count_nonzero(~kept)} stays of unknown length are left out")
    sets = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])
    split_rows = {name: np.flatnonzero(kept & (sets == number)) for number, name in enumerate(SPLITS)}
    columns = [name for name in VARIABLES if name != "ICUType" or task not in _UNITS]
    problem = Problem.one_test_per_column(columns, TASKS[task])
    problem = problem.with_target(error_costs=error_costs.balanced(labels[split_rows["train"]], 2))
    return Table(problem, values[:, [VARIABLES.index(name) for name in columns]], labels, split_rows)


def _read_set(store: Store, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The values [stays, variables], and each stay's length in days and whether it ended in death."""
    records, outcomes = (
        Source(f"physionet/{file}", (_ADDRESS + file,), f"sha256:{digest}")
        for file, digest in zip((f"set-{name}.tar.gz", f"Outcomes-{name}.txt"), _DIGESTS[name], strict=True)
    )
    with store.reading(outcomes) as (_, content):
        table = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=None), restval=""))
        wanted = ("RecordID", "Length_of_stay", "In-hospital_death")
        if not table or not set(wanted) <= set(table[0]):
            raise ValueError(f"it must have rows with {', '.join(wanted)}")
        numbers = np.array([[int(row[column]) for column in wanted] for row in table])
    with store.reading(records) as (_, content), tarfile.open(fileobj=io.BytesIO(content)) as archive:
        files = (archive.extractfile(member) for member in archive if member.name.endswith(".txt"))
        stays = {stay.get("RecordID"): stay for stay in (_last_values(file.read()) for file in files if file)}
        if unmatched := set(stays) ^ set(numbers[:, 0].tolist()):
            raise ValueError(f"{len(unmatched)} stays are in only one of it and {outcomes.path}")
    values = [[stays[record].get(variable, np.nan) for variable in VARIABLES] for record in numbers[:, 0].tolist()]
    return np.array(values, np.float32), numbers[:, 1:]


def _last_values(content: bytes) -> dict[str, float]:
    """Lines are in the order of time, and −1 is unknown."""
    lines = (line.split(",") for line in content.decode().splitlines()[1:] if line.strip())
    return {variable: float(value) for _, variable, value in lines if float(value) != -1}
