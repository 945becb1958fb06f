"""The largest table that is taken on. Each is checked as soon as its count is known."""

from cwcf_jax.errors import CwcfError

LIMITS = {
    "rows": 8_000_000,  # training draws rows with float32 numbers, which tell 2²³ apart
    "columns": 10_000,
    "classes": 5_000,
    "classes without votes": 1_000,  # each must then be learned from its own rows
    "categories": 100_000,  # in one column
    "bytes": 8 * 2**30,  # of one file, unpacked
}


def check(what: str, count: int, owner: str, advice: str = "") -> None:
    if count > LIMITS[what]:
        raise CwcfError(f"{owner} has {count:,} {what}, and the limit is {LIMITS[what]:,}{advice}")
