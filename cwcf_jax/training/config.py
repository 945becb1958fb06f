"""The settings of a run that belong to no method."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from cwcf_jax.data import external
from cwcf_jax.data.builtin.registry import DATASETS, DatasetConfig
from cwcf_jax.data.tables.config import TableConfig
from cwcf_jax.errors import CwcfError
from cwcf_jax.methods.method import PRESETS, Method
from cwcf_jax.methods.registry import METHODS, methods_with
from cwcf_jax.problem import text
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.problem.problem import MISSING_MODES, Problem
from cwcf_jax.problem.scaling import SCALINGS
from cwcf_jax.problem.target import Target
from cwcf_jax.settings import setting
from cwcf_jax.training.distributed.cluster import ClusterConfig

COVERAGE = 0.9
_FOR_CLASS_ERRORS = ("error_costs", "balanced", "refer_cost", "sensitivity")
_FOR_ANY_DATA: tuple[str, ...] = ("costs", "error_costs", "balanced", "decimal", "group_copies", "least_rows")
_FOR_ANY_DATA += (
    "loss",
    "votes",
    "cluster_categories",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(TableConfig, DatasetConfig):
    lambda_: tuple[float, ...] = setting(
        "λ, the error cost that one unit of price is worth: one value or a comma list. Default: 0.01 on the papers' "
        "data, 1 with --error_costs, and otherwise a range that suits the prices.",
        (),
        at_least=0,
        at_most=1e12,
    )
    method: str = setting(
        f"One of {', '.join(METHODS)}, or module:Name for your own. With --preset=paper the default is retrace.",
        "frontier",
    )
    preset: str = setting(
        "Less or more effort than the default, or the paper's own settings.", "default", choices=PRESETS
    )
    seed: int = setting("Seeds everything but the data's split.", 0, at_least=0)
    budget: float | None = setting("The most that one case may spend.", None, at_least=0)
    mean_budget: float | None = setting("The most to spend on average. λ is chosen to meet it.", None, at_least=0)
    rounds: int | None = setting(
        "The most times that a case orders tests and waits for results.", None, at_least=1, at_most=100
    )
    deadline: float | None = setting("The most seconds that one case may wait for its tests.", None, at_least=0)
    coverage: float | None = setting(
        f"The share of true numbers that a decision's interval holds. Default: {COVERAGE}.",
        None,
        at_least=0.5,
        at_most=0.999,
    )
    refer_cost: float | None = setting("The error cost of handing a case to a person.", None, at_least=0)
    positive: str | None = setting(
        "The class that sensitivity is about. Default, of two: yes, or else the rarer.", None
    )
    sensitivity: float | None = setting("A floor on the recall of --positive.", None, above=0, at_most=0.9999)
    confidence: float = setting("How sure it must be that the floor holds.", 0.9, at_least=0.5, at_most=0.9999)
    missing: str = setting(
        "Whether a gap shows only once paid for, shows beforehand, or is a test that nobody ordered.",
        "blank",
        choices=MISSING_MODES,
    )
    scaling: str = setting(
        "Whether outliers are kept out of a column's mean and deviation. With --preset=paper the default is standard.",
        "robust",
        choices=SCALINGS,
    )
    hpc: str = setting(
        "The external classifier: none, svm, boosting, neighbour, fake, or a file of predictions.", "none"
    )
    hpc_in_sample: bool = setting("Let the external classifier predict rows that it was fitted on.", False)
    hpc_rows: int | None = setting(
        f"The most training rows that --hpc=svm is fitted on. Default: {external.SVM_ROWS:,}.", None, at_least=20
    )

    workdir: str | None = setting(
        "The run's folder; the same command resumes it. Default: a new one under runs/.",
        None,
        changes_result=False,
    )
    data_dir: str | None = setting(
        "The data folder. Default: $CWCF_DATA_DIR, or else a user cache.", None, changes_result=False
    )
    download: bool = setting("Download missing data files.", True, changes_result=False)
    time_limit: float | None = setting(
        "End within so many seconds, with the best policy so far. The same --workdir then resumes for longer.",
        None,
        above=0,
        changes_result=False,
    )
    checkpoint_every: int | None = setting(
        "Updates between checkpoints. Default: one a minute.", None, at_least=1, changes_result=False
    )
    devices: int | None = setting(
        "How many devices to use over all hosts, virtual ones on a CPU. Default: all accelerators, or one per core.",
        None,
        at_least=1,
        at_most=1024,
        changes_result=False,
    )
    spmd: str = setting(
        "How a step is spread over devices.", "shard_map", choices=("shard_map", "pmap"), changes_result=False
    )
    deterministic: bool = setting("On a GPU, use only kernels that repeat bit for bit.", False, changes_result=False)
    compile_cache: bool = setting("Keep compiled programs in the user's cache folder.", True, changes_result=False)
    report: bool = setting("Write report.html. A later start can add it.", True, changes_result=False)
    report_rows: bool = setting("Show some real test rows in the report.", False, changes_result=False)
    tensorboard: bool = setting("Also write TensorBoard events.", False, changes_result=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.dataset is None) == (self.data is None and self.logs is None):
            raise CwcfError(f"give either --data=FILE with --label=COLUMN, or --dataset: one of {', '.join(DATASETS)}")
        for field in dataclasses.fields(TableConfig) if self.dataset else ():
            if field.name not in _FOR_ANY_DATA and getattr(self, field.name) != field.default:
                raise CwcfError(f"--{field.name} is for --data; a named data set brings its own columns and split")
        if len(set(self.lambda_)) < len(self.lambda_):
            raise CwcfError(f"--lambda needs different values, not {list(self.lambda_)}")
        if self.hpc_file and not self.hpc_file.is_file():
            raise CwcfError(f"--hpc must be none, {', '.join(external.KINDS)} or a file, and {self.hpc!r} is not")
        for name, path in (("workdir", self.workdir), ("data_dir", self.data_dir)):
            if path and "://" in path:
                raise CwcfError(f"--{name} must be a local or mounted folder, not {path}")
        if self.sensitivity and self.positive is None:
            raise CwcfError("--sensitivity needs --positive, the class that must not be missed")
        if self.sensitivity and self.weight:
            raise CwcfError("--sensitivity is certified by counting cases, so it does not go with --weight")
        if self.hpc != "none" and (self.sensitivity or self.logs):
            raise CwcfError("--hpc goes with neither --sensitivity nor --logs")
        if self.deterministic and self.spmd == "pmap":
            raise CwcfError("--deterministic needs --spmd=shard_map")
        if self.hpc_in_sample and self.hpc not in external.FITTED:
            raise CwcfError("--hpc_in_sample needs --hpc=svm, boosting or neighbour")
        if self.hpc_rows and self.hpc != "svm":
            raise CwcfError("--hpc_rows needs --hpc=svm")

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> Self:
        of_preset = {"scaling": "standard"} if flags.get("preset") == "paper" else {}
        return cls(**cls.pick(of_preset | flags | {"method": cls.method_name(flags)}))

    @staticmethod
    def method_name(flags: dict[str, Any]) -> str:
        return str(flags.get("method", "retrace" if flags.get("preset") == "paper" else "frontier"))

    def refuse_misfits(self, method: Method, given: Collection[str]) -> None:
        """Refuses the flags that `method` has no use for, and a method whose settings clash with the run's."""
        own, runs = method.settings(), self.settings() | ClusterConfig.settings()
        if clash := own.keys() & runs.keys():
            raise CwcfError(
                f"--method={self.method} has a setting {min(clash)!r}, which is a flag of every run; rename it"
            )
        for name in (name for name in given if name not in own and name not in runs):
            if owners := methods_with(name):
                raise CwcfError(
                    f"--{name} is a flag of --method={', '.join(owners)}, and this run's method is {self.method}"
                )
            raise CwcfError(f"there is no setting {name!r}; {text.Names([*runs, *own]).hint(name)}")
        if self.hpc != "none" and not method.hands_over:
            takers = ", ".join(name for name, kind in METHODS.items() if kind.hands_over)
            raise CwcfError(f"--method={self.method} has no action that hands a case over; --hpc is for {takers}")
        if self.time_limit and not method.stops_in_time:
            able = ", ".join(name for name, kind in METHODS.items() if kind.stops_in_time)
            raise CwcfError(f"--method={self.method} cannot stop in time for a --time_limit; these can: {able}")

    def refuse_misfit_rules(self, target: Target) -> None:
        """Refuses the flags that make no sense for what is predicted."""
        given = [
            name for name in _FOR_CLASS_ERRORS if getattr(self, name) is not None and getattr(self, name) is not False
        ]
        given += ["hpc"] * (self.hpc != "none")
        if given and target.loss != "error":
            raise CwcfError(
                f"--{given[0]} is about errors between classes, so it does not go with --loss={target.loss}"
            )
        for name in [] if target.classes else given + ["positive"] * (self.positive is not None):
            raise CwcfError(f"--{name} needs classes, and the label holds {target}")
        if self.coverage and not isinstance(target, Numbers):
            raise CwcfError(f"--coverage is for the intervals of numbers, so it does not go with --loss={target.loss}")
        if self.missing == "not_ordered" and (self.sensitivity or self.logs or self.hpc != "none"):
            raise CwcfError(
                "--missing=not_ordered reweighs rows, so it goes with none of --sensitivity, --logs and --hpc"
            )

    def refuse_disobedience(self, method: Method, problem: Problem) -> None:
        """Refuses a method that cannot be trained under one of the run's rules."""
        target = problem.target
        if target.loss not in method.losses:
            able = ", ".join(name for name, kind in METHODS.items() if target.loss in kind.losses)
            raise CwcfError(f"--method={self.method} cannot be trained under --loss={target.loss}; these can: {able}")
        rules = {
            "open answers": (isinstance(target, OpenAnswers), "open answers"),
            "not_ordered": (self.missing == "not_ordered", "--missing=not_ordered"),
            "rounds": (self.rounds, "--rounds"),
            "prerequisites": (problem.has_prerequisites, "the price list's `requires`"),
            "referral": (problem.has_referral, "--refer_cost"),
            "sensitivity": (self.sensitivity, "--sensitivity"),
            "stakes": (self.stakes, "--stakes"),
        }
        for rule, (applies, source) in rules.items():
            if applies and rule not in method.obeys:
                able = ", ".join(name for name, kind in METHODS.items() if rule in kind.obeys)
                raise CwcfError(f"--method={self.method} cannot be trained under {source}; these can: {able}")

    @property
    def name(self) -> str:
        """The name of the data."""
        if self.task:
            return f"{self.dataset}-{self.task}"
        return self.dataset or Path(str(self.data or self.logs).removesuffix(".gz")).stem

    @property
    def method_label(self) -> str:
        """The method as part of a folder's name."""
        return re.sub(r"\W", "_", self.method.rpartition(":")[2])

    @property
    def input_files(self) -> list[str | Path | None]:
        return [self.data, self.validation_data, self.test_data, self.costs, self.error_costs, self.logs, self.hpc_file]

    @property
    def hpc_file(self) -> Path | None:
        return None if self.hpc in ("none", *external.KINDS) else Path(self.hpc).expanduser()
