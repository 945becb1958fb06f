"""The policy file: an .npz archive of a JSON header and arrays of numbers, with no pickle in it."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from cwcf_jax import files
from cwcf_jax.errors import CwcfError, one_line
from cwcf_jax.models import joint as joint_model
from cwcf_jax.models import plan as plan_model
from cwcf_jax.models import q as q_model
from cwcf_jax.models import trees as tree_model
from cwcf_jax.models import utility as utility_model
from cwcf_jax.models.frontier import model as frontier_model
from cwcf_jax.problem.encoding import Encoding
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Rules
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.runtime.cases import Cases
from cwcf_jax.runtime.saved import SavedPolicy

FILE_NAME = "policy.npz"
FORMAT = 1
_KINDS: dict[str, Any] = {
    frontier_model.KIND: frontier_model.FrontierModel,
    joint_model.KIND: joint_model.JointModel,
    plan_model.KIND: plan_model.PlanModel,
    q_model.KIND: q_model.QModel,
    tree_model.KIND: tree_model.TreeModel,
    utility_model.KIND: utility_model.UtilityModel,
}


def write(path: Path, saved: SavedPolicy) -> None:
    stored = [model.to_stored() for model in saved.models]
    header = {
        "format": FORMAT,
        "problem": saved.problem.to_json(),
        "encoding": saved.encoding.to_json(),
        "chosen_lambda": saved.chosen_lambda,
        "models": [entry for entry, _ in stored],
        "array_count": 3 + sum(len(own) for _, own in stored),
    }
    arrays: dict[str, Any] = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "mean": saved.scaling.mean,
        "deviation": saved.scaling.deviation,
    }
    for number, (_, own) in enumerate(stored):
        arrays |= {f"model{number}.{name}": array for name, array in own.items()}
    with files.replacing(path) as file:
        np.savez(file, **arrays)


def read(path: Path) -> SavedPolicy:
    """Reads a policy file, or the one inside a run folder."""
    if path.is_dir():
        path = path / FILE_NAME
    if not path.exists():
        raise CwcfError(f"there is no policy at {path}; a run writes one at its first evaluation")
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not a whole .npz archive")
            file.seek(0)
            arrays = dict(np.load(file, allow_pickle=False))
        header = json.loads(arrays["header"].tobytes())
        if header["format"] > FORMAT:
            raise CwcfError(
                f"{path} has policy format {header['format']}, but this release reads up to {FORMAT}; upgrade cwcf-jax"
            )
        # Each entry has a checksum, but the archive's list of them has none.
        if len(arrays) != header.get("array_count", len(arrays)):
            raise ValueError("some of its arrays are missing")
        return _assemble(header, arrays)
    except CwcfError:
        raise
    except Exception as error:  # zipfile and NumPy answer damage with a dozen unrelated types
        raise CwcfError(f"{path} is damaged or not a policy: {one_line(error)}") from error


def _assemble(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> SavedPolicy:
    rules, scaling = Rules(Problem.from_json(header["problem"])), Scaling(arrays["mean"], arrays["deviation"])
    models = []
    for number, entry in enumerate(header["models"]):
        prefix = f"model{number}."
        own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        model = _KINDS[entry["kind"]].from_stored(entry, own, rules)
        case = Cases.begin(rules, 1)  # if shapes disagree, it fails here and not in service
        case.moves(model, rules, case.legal(rules, may_hand_over=False), model.lambdas[0])
        models.append(model)
    if not models:
        raise ValueError("it holds no model")
    scaling.apply(case.values)
    encoding = Encoding.from_json(header["encoding"]) if "encoding" in header else Encoding()
    return SavedPolicy(rules.problem, scaling, tuple(models), encoding, header.get("chosen_lambda"))
