"""The policy file: an .npz archive of a JSON header and arrays of numbers, with no pickle in it."""

import dataclasses
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cwcf_jax import files
from cwcf_jax.errors import CwcfError, one_line, refuse_newer
from cwcf_jax.models import BUILT_IN, serialisation
from cwcf_jax.models.guess import GuessModel
from cwcf_jax.models.model import Model
from cwcf_jax.problem.problem import Problem
from cwcf_jax.problem.rules import Rules
from cwcf_jax.problem.scaling import Scaling
from cwcf_jax.problem.schema import Schema
from cwcf_jax.runtime import limits, rollout
from cwcf_jax.runtime.promises import Promise
from cwcf_jax.runtime.saved import SavedPolicy, StandIn

FILE_NAME = "policy.npz"
FORMAT = 3
Restore = Callable[[dict[str, Any], dict[str, np.ndarray], Rules], Model]


def write(path: Path, saved: SavedPolicy) -> None:
    with files.replacing(path) as file:
        dump(file, saved)


def dump(file: BinaryIO, saved: SavedPolicy) -> None:
    stored = {lambdas: serialisation.store(model) for lambdas, model in saved.models.items()}
    guess, guess_arrays = serialisation.store(saved.guess) if saved.guess else (None, {})
    compressed = saved.scaling.compressed
    header = {
        "format": FORMAT,
        "problem": saved.problem.to_json(),
        "encoding": saved.schema.to_json(),
        "chosen_lambda": saved.chosen_lambda,
        "finished": saved.finished,
        "compressed": None if compressed is None else compressed.tolist(),
        "trained": saved.trained and saved.trained.to_json(),
        "stand_ins": saved.stand_ins,
        "guess": guess,
        "promise": saved.promise and dataclasses.asdict(saved.promise),
        "gap_shares": saved.gap_shares,
        "expected": saved.expected,
        "models": [entry | {"lambdas": lambdas} for lambdas, (entry, _) in stored.items()],
        "array_count": 3 + len(guess_arrays) + sum(len(own) for _, own in stored.values()),
    }
    arrays: dict[str, Any] = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "mean": saved.scaling.mean,
        "deviation": saved.scaling.deviation,
    }
    for number, (_, own) in enumerate(stored.values()):
        arrays |= {f"model{number}.{name}": array for name, array in own.items()}
    arrays |= {f"guess.{name}": array for name, array in guess_arrays.items()}
    np.savez(file, **arrays)


def read(path: Path, method: Any = None) -> SavedPolicy:
    """Reads a policy file, or the one inside a run folder. A `method` may rebuild the models itself."""
    result = path / "result.json"
    if path.is_dir():
        path = path / FILE_NAME
    if not path.exists():
        raise CwcfError(f"there is no policy at {path}; a run writes one at its first evaluation")
    with path.open("rb") as file:
        saved = load(file, str(path), method)
    if saved.gap_shares is not None or not saved.finished or not result.is_file():
        return saved
    try:  # Up to format 2, the promise stood in the run's result alone.
        chosen = json.loads(result.read_bytes()).get("chosen", {})
        return dataclasses.replace(saved, promise=Promise.of(chosen, saved.schema.stakes is not None))
    except (ValueError, KeyError, AttributeError) as error:
        raise CwcfError(f"{result} is damaged ({one_line(error)}); load {path} itself") from error


def load(file: BinaryIO, origin: str, method: Any = None) -> SavedPolicy:
    method = method() if isinstance(method, type) else method
    if method is not None and not hasattr(method, "restore"):
        raise CwcfError(f"method must be the Method that trained the policy, not {method!r}")
    try:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not a whole .npz archive")
        limits.check_archive(zipfile.ZipFile(file), file.seek(0, io.SEEK_END), origin)
        file.seek(0)
        arrays = dict(np.load(file, allow_pickle=False))
        header = limits.parse_json(arrays["header"].tobytes(), limits.HEADER_BYTES, f"the header of {origin}")
        refuse_newer(origin, header["format"], FORMAT)
        # Each entry has a checksum, but the archive's list of them has none.
        if len(arrays) != header.get("array_count", len(arrays)):
            raise ValueError("some of its arrays are missing")
        return _assemble(header, arrays, serialisation.restore if method is None else method.restore)
    except CwcfError:
        raise
    except Exception as error:  # zipfile and NumPy answer damage with a dozen unrelated types
        raise CwcfError(f"{origin} is damaged or not a policy: {one_line(error)}") from error


def _assemble(header: dict[str, Any], arrays: dict[str, np.ndarray], restore: Restore) -> SavedPolicy:
    problem, compressed = Problem.from_json(header["problem"]), header.get("compressed")
    trained = Problem.from_json(header["trained"]) if header.get("trained") else None
    rules = Rules(trained or problem)
    scaling = Scaling(arrays["mean"], arrays["deviation"], None if compressed is None else np.array(compressed, bool))
    case, models = rules.case(scaling.apply(scaling.mean[None])), {}
    for number, entry in enumerate(header["models"]):
        if header["format"] == 1:
            served = entry.get("lambdas") or [entry["lambda"]]
            entry |= {"lambdas": served, "trained_lambdas": served}
        lambdas = tuple(entry["lambdas"])
        models[lambdas] = restore(entry, serialisation.under(f"model{number}.", arrays), rules)
        rollout.decide(models[lambdas], case, lambdas[0])  # If shapes disagree, it fails here and not in service.
    if not models:
        raise ValueError("it holds no model")
    schema = Schema.from_json(header.get("encoding", {}))
    finished = header.get("finished", header.get("chosen_lambda", 0) is not None)
    stand_ins = tuple(StandIn(*entry) for entry in header.get("stand_ins", ()))
    guess = header.get("guess") and serialisation.restore(header["guess"], serialisation.under("guess.", arrays), rules)
    saved = SavedPolicy(
        problem,
        scaling,
        models,
        schema,
        chosen_lambda=header.get("chosen_lambda"),
        finished=finished,
        trained=trained,
        expected=header.get("expected"),
        stand_ins=stand_ins,
        guess=guess,
        promise=header.get("promise") and Promise.from_json(header["promise"]),
        gap_shares=header.get("gap_shares") and tuple(header["gap_shares"]),
    )
    return _migrated(saved, header)


def pickled(saved: SavedPolicy) -> dict[str, Any]:
    """Returns the policy file's content, which later releases read, unless a model is from outside the package."""
    if not all(type(model) in BUILT_IN for model in saved.models.values()):
        return {"_saved": saved}
    dump(content := io.BytesIO(), saved)
    return {"file": content.getvalue()}


def unpickled(state: dict[str, Any]) -> SavedPolicy:
    """Built-in models that came as objects pass through the file's form, which drops what they had cached."""
    if "file" not in state:
        saved = state.get("_saved") or state["saved"]
        state = pickled(_migrated(saved, vars(saved)))
    return state.get("_saved") or load(io.BytesIO(state["file"]), "the pickled policy")


def _migrated(saved: SavedPolicy, stored: dict[str, Any]) -> SavedPolicy:
    """Returns a copy with nothing cached, and with the guesses that `stored` has if it is of format 2."""
    if not stored.get("guessing"):
        return dataclasses.replace(saved)
    stand_ins = tuple(StandIn(value, value, None) for value in stored["guessing"])
    return dataclasses.replace(saved, stand_ins=stand_ins, guess=GuessModel(np.array(stored["prior"])))
