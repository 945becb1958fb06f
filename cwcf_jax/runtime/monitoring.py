"""Comparing logs with what a policy expected, and keeping account of what could not be compared.

A path depends on a case's terms, so lines are sorted into groups, and each group is replayed under conditions for which
there is a reference: its own if possible, and otherwise the nearest under which its logged values are enough.
"""

import collections
import dataclasses
import math
from collections.abc import Iterator

from cwcf_jax.problem import text
from cwcf_jax.runtime import checks, expectations, tallies
from cwcf_jax.runtime.checks import Check
from cwcf_jax.runtime.error_checks import Errors
from cwcf_jax.runtime.expectations import Expectations, Rows, Summary
from cwcf_jax.runtime.logged_cases import LoggedCases
from cwcf_jax.runtime.replay import Conditions
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.runtime.tallies import Tally

FALSE_ALARMS = 0.01  # the chance of any alarm without drift
LEAST_CASES = 20  # independent ones, on either side of a comparison
MOST_UNCHECKED = 0.05  # the share of lines that may go uncompared; so few cannot shift a column enough for an alarm
MOST_GROUPS = 8
MOST_TRIED = 4  # stored values of λ, for one group


@dataclasses.dataclass
class Verdict:
    """What the monitor found. The logs pass only if there is neither an alarm nor a refusal."""

    lines: int
    compared: int = 0  # lines whose whole path was
    checks: list[Check] = dataclasses.field(default_factory=list)  # the alarms first
    notes: list[str] = dataclasses.field(default_factory=list)
    refusals: list[str] = dataclasses.field(default_factory=list)  # what could not be compared, and the remedy

    @property
    def alarms(self) -> list[Check]:
        return [check for check in self.checks if check.alarm]


class Reference:
    """What to expect: the policy's stored summaries or, from whole `rows`, a summary under any conditions."""

    def __init__(self, saved: SavedPolicy, rows: Rows | None) -> None:
        """The budget and prices of `saved` are tried for lines that name none, as those of an old export do not."""
        changed = (test for test in saved.problem.tests if test not in saved.as_trained.problem.tests)
        self._prices = tuple((test.name, (test.price, test.discounted_price)) for test in changed)
        self._budget = saved.problem.budget if saved.problem.budget != saved.as_trained.problem.budget else None
        self.saved = saved = saved.as_trained
        self.rows = rows
        if rows is None:
            stored = Expectations.from_json(saved, saved.expected or {})
            self.columns, self._summaries = stored.columns, stored.summaries
            self.group_size = next(iter(stored.summaries.values())).group_size
        else:
            self.columns, self._summaries = expectations.columns_of(saved, rows), {}
            self.group_size = rows.group_size

    def near(self, own: Conditions) -> Iterator[tuple[Conditions, Summary]]:
        """Yields the conditions to try for lines that ran under `own`, the nearest first."""
        if self.rows is not None:
            budget = self._budget if own.budget is None else own.budget
            for conditions in dict.fromkeys([own, own._replace(budget=budget, prices=own.prices or self._prices)]):
                for way in expectations.ways_to_meet_gaps(self.saved, conditions):
                    yield way, expectations.summarise(self.saved, way, self.rows)
            return
        stored = sorted({conditions.lambda_ for conditions in self._summaries})
        stored.sort(key=lambda lambda_: abs(math.log((lambda_ + 1e-30) / (own.lambda_ + 1e-30))))
        for lambda_ in stored[:MOST_TRIED]:
            for way in expectations.ways_to_meet_gaps(self.saved, Conditions(lambda_)):
                if way in self._summaries:
                    yield way, self._summaries[way]


def compare(reference: Reference, cases: LoggedCases) -> Verdict:
    saved = reference.saved
    verdict = Verdict(cases.lines)
    least = math.ceil(LEAST_CASES * reference.group_size)
    unchecked: list[tuple[int, str]] = []  # how many lines, and why
    wanted = {saved.problem.tests[test].name for test in saved.free_tests}
    if cases.foreign:
        unchecked.append((cases.foreign, "are of another policy; monitor them with that one"))
    groups = _groups(cases.conditions, least)
    for name, members in groups.items():
        if (count := members.total()) < least:
            unchecked.append((count, f"{name} are too few to compare; it takes {least}"))
            continue
        tally = _best_tally(reference, cases, members)
        wanted |= tally.expected.purchases.keys()
        if tally.expected.cases < LEAST_CASES:
            unchecked.append((count, f"{name} have too few independent rows to be compared with; give more in --data"))
            continue
        verdict.compared += count - tally.unchecked
        if tally.unchecked > MOST_UNCHECKED * count:
            unchecked.append((tally.unchecked, f"{name} {_obstacle(reference, tally)}"))
        elif tally.unchecked:
            verdict.notes.append(f"{tally.unchecked:,} lines {name} were compared only as far as their values reach")
        if any(one.lambda_ != tally.conditions.lambda_ for one in members):
            verdict.notes.append(f"{count:,} lines {name} were replayed at λ={tally.conditions.lambda_:g}")
        _add_checks(verdict, saved, tally, name if len(groups) > 1 else "")

    is_much = sum(count for count, _ in unchecked) > MOST_UNCHECKED * cases.lines
    for count, cause in unchecked:
        (verdict.refusals if is_much or count >= least else verdict.notes).append(f"{count:,} lines {cause}")
    verdict.notes += [f"{name!r} was unavailable in {count:,} cases" for name, count in sorted(cases.outages.items())]
    if cases.reasons:
        verdict.notes.append(f"the sensitivity floor referred or flagged {cases.reasons:,} cases that left their path")

    counts = tallies.of_columns(saved, reference.columns, cases.batches())
    found = [
        *checks.outages(cases, wanted),
        *checks.bills(cases, reference.group_size),
        *checks.columns(saved, reference.columns, counts, cases, reference.group_size),
        *verdict.checks,
    ]
    found = [one._replace(alarm=one.is_large and one.p_value < FALSE_ALARMS / len(found)) for one in found]
    verdict.checks = sorted(found, key=lambda one: (not one.alarm, one.p_value))
    return verdict


def _groups(counts: collections.Counter[Conditions], least: int) -> dict[str, collections.Counter[Conditions]]:
    """Returns the commonest conditions as a group each, and all others as one, by their descriptions."""
    ranked = sorted(counts, key=lambda one: (-counts[one], repr(one)))
    common = [one for one in ranked[:MOST_GROUPS] if counts[one] >= least or len(ranked) == 1]
    groups = {}
    for number, one in enumerate(common, 1):
        name = _described(one)
        groups[f"{name} ({number})" if name in groups else name] = collections.Counter({one: counts[one]})
    if rest := ranked[len(common) :]:
        groups["under assorted terms"] = collections.Counter({one: counts[one] for one in rest})
    return groups


def _described(conditions: Conditions) -> str:
    parts = [f"λ={conditions.lambda_:g}"]
    terms = "budget", "deadline", "stakes"
    parts += [f"{name}={value:g}" for name in terms if (value := getattr(conditions, name)) is not None]
    parts += [f"new prices for {text.listing([name for name, _ in conditions.prices])}"] * bool(conditions.prices)
    return f"at {', '.join(parts)}"


def _best_tally(reference: Reference, cases: LoggedCases, members: collections.Counter[Conditions]) -> Tally:
    """Returns the first replay that compares nearly all of the group or, failing that, the one that compares most."""
    own, tried = next(iter(members)), []
    if len(members) > 1:
        # At a higher λ a policy buys less, so the highest is the likeliest to need only what every line has.
        own = Conditions(max(one.lambda_ for one in members))
    for conditions, summary in reference.near(own):
        tried.append(tally := Tally(reference.saved, conditions, summary, cases.batches(members)))
        if tally.unchecked <= MOST_UNCHECKED * tally.cases:
            break
    return min(tried, key=lambda one: one.unchecked)


def _obstacle(reference: Reference, tally: Tally) -> str:
    saved = reference.saved
    if tally.cut_short == tally.unchecked:
        lacking = "stakes or values" if saved.schema.stakes else "values"
        cause = f"lack {lacking} that the policy needs {_described(tally.conditions)}"
    else:
        test = saved.problem.tests[int(tally.passed_over.argmax())].name
        cause = f"bought {test!r}, which the policy mostly does without {_described(tally.conditions)}"
    if reference.rows is None:
        return f"{cause}; for another budget, deadline, prices or stakes, give --data, a table of whole rows"
    return f"{cause}; give --stakes if each case has its own, or the --costs and --budget that most had"


def _add_checks(verdict: Verdict, saved: SavedPolicy, tally: Tally, name: str) -> None:
    errors, suffix = Errors(tally), f" (lines {name})" * bool(name)
    found = *checks.paths(saved, tally), *checks.answers(tally), *errors.checks
    verdict.checks += [check._replace(lines=name) for check in found]
    verdict.notes += [note + suffix for note in errors.notes]
    verdict.refusals += [errors.refusal + suffix] if errors.refusal else []
    thin = [
        test.name
        for test, count in zip(saved.problem.tests, tally.bought, strict=True)
        if count > MOST_UNCHECKED * tally.cases and test.columns[0] not in tally.expected.cells
    ]
    if thin:
        verdict.notes.append(f"too few reference rows bought {text.listing(thin)} to compare values by path{suffix}")
