"""The flags that say how a table is read."""

import dataclasses

from cwcf_jax.data.tables.cells import DECIMAL_MARKS
from cwcf_jax.errors import CwcfError
from cwcf_jax.problem.scaling import LEAST_SHARED
from cwcf_jax.problem.target import LOSSES
from cwcf_jax.problem.times import DATE_ORDERS
from cwcf_jax.settings import Settings, setting

DECIMAL_HELP = "The decimal mark, where a file does not show whether 1,234 is about one or about a thousand."
DATE_ORDER_HELP = "The order in dates such as 01/02/2024, where a column does not show it."
SHEET_HELP = "The sheet of a workbook to read. Default: the one whose header fits."


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableConfig(Settings):
    """A file may move between the starts of a run: what is compared is its content."""

    data: str | None = setting(
        "Your table: CSV, TSV, either gzipped, Parquet or a folder of its parts, xlsx or NPZ.",
        None,
        changes_result=False,
    )
    sheet: str | None = setting(SHEET_HELP, None, changes_result=False)
    label: str | None = setting("Its column of classes or numbers. Several columns of numbers, as a comma list.", None)
    loss: str | None = setting(
        "What a wrong answer costs. Default: error for classes, and squared for numbers.", None, choices=LOSSES
    )
    votes: bool = setting("Recognise the columns that hold another model's answer.", True)
    costs: str | None = setting("The price list. Default: 1 for each column.", None, changes_result=False)
    error_costs: str | None = setting(
        "A matrix of what mistakes cost, in the money of the prices. λ then defaults to 1.", None, changes_result=False
    )
    balanced: bool | None = setting(
        "Weigh errors so that each class counts the same, however rare. Default: if one class holds over 85 % of "
        "your table, and neither --lambda nor --error_costs is given.",
        None,
    )
    ignore: tuple[str, ...] | None = setting("Columns to leave out, as a comma list.", None)
    categorical: tuple[str, ...] | None = setting(
        "Columns of codes: their numbers are no amounts, and letter case counts.", None
    )
    missing_values: tuple[str, ...] | None = setting("Further marks for a gap, such as -999.", None)
    decimal: str | None = setting(DECIMAL_HELP, None, choices=tuple(DECIMAL_MARKS), changes_result=False)
    date_order: str | None = setting(DATE_ORDER_HELP, None, choices=DATE_ORDERS, changes_result=False)
    validation_data: str | None = setting("Validation rows. Default: a fifth of --data.", None, changes_result=False)
    test_data: str | None = setting("Test rows. Default: a fifth of --data.", None, changes_result=False)
    group_by: str | None = setting("A column, such as a patient's id, whose rows stay in one split.", None)
    time_by: str | None = setting("A column of dates or numbers, whose latest rows validate and test.", None)
    weight: str | None = setting("A column that says how much each row counts.", None)
    stakes: str | None = setting("A column of factors on each row's error costs, known at the start.", None)
    logs: str | None = setting(
        "Lines of `decision.to_json()` with a `label`, alone or beside --data.", None, changes_result=False
    )
    split_seed: int = setting("Seeds the split of --data.", 0, at_least=0)
    group_copies: bool = setting("Keep copies of a row in one split and fold, unless chance explains them.", True)
    cluster_categories: bool = setting("Give many categories one code for each mix of classes that they show.", True)
    least_rows: int = setting(
        "The fewest rows that must share a category or a bound for the policy to hold it.", LEAST_SHARED, at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.balanced and self.error_costs:
            raise CwcfError("--balanced and --error_costs both say what errors cost; give one")
        for name in ("weight", "stakes", "group_by", "time_by") if self.logs else ():
            if getattr(self, name):
                raise CwcfError(f"--{name} names a column that logs do not have, so it does not go with --logs")
        if self.data and not self.label:
            raise CwcfError("--data needs --label, the name of the column to predict")

    @property
    def has_class_flags(self) -> bool:
        """Whether a flag is given that makes sense only for classes. A run has more of them than a table."""
        given = [getattr(self, name, None) for name in ("positive", "refer_cost", "sensitivity", "error_costs")]
        return any(one is not None for one in given) or bool(self.balanced) or getattr(self, "hpc", "none") != "none"
