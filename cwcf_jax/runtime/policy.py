"""Loading a trained policy, and classifying cases with it."""

import functools
import numbers
import os
import random
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from cwcf_jax.errors import CwcfError, one_line, refuse_newer
from cwcf_jax.problem.problem import Label, Test
from cwcf_jax.runtime import limits, rollout, session, storage, targets
from cwcf_jax.runtime.outcomes import Decision
from cwcf_jax.runtime.predictions import Predictions
from cwcf_jax.runtime.promises import Promise
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.runtime.session import External, Session, checked_stakes


class Policy:
    """A trained policy. It comes from `Policy.load`, or from a run."""

    def __init__(self, saved: SavedPolicy) -> None:
        self._saved = saved

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, method: Any = None) -> Self:
        """Reads a run folder, the policy.npz from one, or an export.

        Args:
          method: the method that trained it, if that brought a model or a network from outside the package.
        """
        saved = storage.read(Path(path).expanduser(), method)
        if saved.shortfall:
            warnings.warn(f"{path}: {saved.shortfall}", stacklevel=2)
        return cls(saved)

    def save(self, path: str | os.PathLike[str], *, with_rows: bool = False) -> None:
        """Writes the one file that `load` needs. A policy that holds training rows needs `with_rows=True`."""
        if not with_rows:
            self._saved.refuse_rows("with_rows=True")
        storage.write(Path(path).expanduser(), self._saved)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names that the policy may ask for."""
        return self._saved.problem.columns

    @property
    def classes(self) -> tuple[Label, ...]:
        return self._saved.problem.classes

    @property
    def voters(self) -> tuple[str, ...]:
        """The columns that hold open answers, one of which the policy returns. Empty for any other label."""
        return self._saved.schema.voters

    @property
    def lambdas(self) -> tuple[float, ...]:
        """The values of λ that the policy was trained for. A `frontier` policy also serves any between them."""
        return self._saved.lambdas

    @property
    def chosen_lambda(self) -> float | None:
        """The λ that is used unless another is given. None if a run with several has not ended."""
        return self.lambdas[0] if len(self.lambdas) == 1 else self._saved.chosen_lambda

    @property
    def finished(self) -> bool:
        """False for the best policy so far of a run that has not ended."""
        return self._saved.finished

    @property
    def promise(self) -> Promise | None:
        """Any sensitivity floor or mean budget that it keeps to at `chosen_lambda`, and its intervals' coverage."""
        return self._saved.promise

    @property
    def tests(self) -> tuple[Test, ...]:
        """What can be bought: each test's name, columns, price, group, discounted price and prerequisites."""
        return self._saved.problem.tests

    @property
    def prices(self) -> dict[str, float]:
        """By test, before any discount."""
        return {test.name: test.price for test in self.tests}

    def predict(
        self,
        table: Any,
        lambda_: float | None = None,
        *,
        budget: float | None = None,
        deadline: float | None = None,
        unavailable: Iterable[str] = (),
        prices: Mapping[str, float] | None = None,
        stakes: Any = None,
    ) -> Predictions:
        """Classifies each row, seeing and paying for only what it buys. The other arguments are those of `start`.

        Args:
          table: a DataFrame, a mapping of columns or a file, whose columns are matched by name; or a matrix with
            the policy's `columns` in their order.
          stakes: one number, one for each row, or a column's name. By default, the column that it was trained with.
        """
        from cwcf_jax.data.tables import in_memory  # Sessions need NumPy only, and tables need Arrow.

        saved = self._saved.repriced(prices)
        self._warn_without(None)
        if isinstance(stakes, numbers.Real) and (promise := saved.promised(lambda_)[1]) and promise.has_stakes:
            promise.check_stakes(None)  # One number for all rows is not each case's own.
        rows = in_memory.rows_of(table, saved.schema, stakes, unavailable=_names(unavailable))
        warn = functools.partial(warnings.warn, stacklevel=3)
        given = saved, rows.values, lambda_, budget, rows.unavailable, rows.stakes
        results = rollout.classify(*given, warn, deadline)
        return Predictions.of(saved, results, targets.setting_of_rows(*given, deadline), rows.answers(saved.schema))

    def start(
        self,
        lambda_: float | None = None,
        *,
        budget: float | None = None,
        deadline: float | None = None,
        known: Mapping[str, Any] | None = None,
        unavailable: Iterable[str] = (),
        external: External | None = None,
        prices: Mapping[str, float] | None = None,
        stakes: float | None = None,
        explore: float = 0.0,
    ) -> Session:
        """Opens a session for one case.

        Args:
          lambda_: one of `lambdas` or, for `frontier`, any between them. By default, the one that the run chose.
          budget: the most to spend on this case. A budget that the policy was trained under holds as well.
          deadline: the most seconds to wait for its tests. One that the policy was trained under holds as well.
          known: raw values by column that are there already. They cost nothing, and pay no group's set-up.
          unavailable: columns known beforehand to have no value. They are never asked for.
          external: the external classifier of a policy trained with --hpc. It is given every column's raw
            value by name, and returns a class.
          prices: today's, for the tests whose price has changed.
          stakes: a factor on this case's error costs.
          explore: the chance that the case buys all that the rules allow. It is drawn from Python's `random`.
        """
        self._warn_without(external)
        if not (isinstance(explore, numbers.Real) and 0 <= explore <= 1):
            raise CwcfError(f"explore must be a share from 0 to 1, not {explore!r}")
        saved = self._saved.repriced(prices)
        lambda_, promise = saved.promised(lambda_, deadline)
        if promise:
            promise.check_stakes(checked_stakes(stakes))
        if promise and promise.sensitivity and saved.rules.gaps_are_known and known is None:
            raise promise.refusal("unless it is told a case's gaps at the start, as known={column: None} or known={}")
        state: dict[str, Any] = {
            "lambda": lambda_,
            "budget": budget,
            "deadline": deadline,
            "stakes": stakes,
            "promise": promise and promise.kept,
        }
        state |= {"known": {} if known is None else known, "unavailable": _names(unavailable)}
        session = Session(saved, state | {"explored": explore > 0 and random.random() < explore}, external)
        if session._untrained:
            warnings.warn(re.sub(r"stakes of \S+ are", "a case's stakes are", session._untrained), stacklevel=2)
        return session

    def resume(self, state: str, *, external: External | None = None) -> Session:
        """Goes on from the text of `Session.to_json`, under that case's own terms, with this policy or an export."""
        self._warn_without(external)
        try:
            stored = limits.parse_json(state, limits.SESSION_BYTES, "the session's state")
            refuse_newer("the session", stored["format"], session.FORMAT)
            if stored["policy"] not in self._saved.fingerprints:
                raise CwcfError("the session was started with another policy")
            if lacking := {"history", "handing_over", "stopped"} - stored.keys():
                raise KeyError(min(lacking))
            saved = self._saved.as_trained if stored["policy"] == self._saved.fingerprint else self._saved
            return Session(saved, stored, external)
        except CwcfError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CwcfError(f"the state is damaged or not a session's: {one_line(error)}") from error

    def classify(
        self, fetch: Callable[[str], Any], lambda_: float | None = None, *, by_test: bool = False, **terms: Any
    ) -> Decision:
        """Runs a whole session. The other arguments are those of `start`.

        Args:
          fetch: gives a column's raw value by name, or None if it has none. For a column that never had a gap in
            training, None means that the test is unavailable. It is called at most once for a
            column, and only for what is free or bought. It raises `Unavailable` if the test cannot be had. Any
            other exception is passed on, with the session as its attribute `session`.
          by_test: call `fetch` once for each test, with the test's name. It then returns a dict of that test's
            columns or, if there is only one, its value.
        """
        return self.start(lambda_, **terms).run(fetch, by_test=by_test)

    async def classify_async(
        self, fetch: Callable[[str], Any], lambda_: float | None = None, *, by_test: bool = False, **terms: Any
    ) -> Decision:
        """The same with an async `fetch`. The calls of a round are awaited together."""
        return await self.start(lambda_, **terms).run_async(fetch, by_test=by_test)

    def __getstate__(self) -> dict[str, Any]:
        return storage.pickled(self._saved)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._saved = storage.unpickled(state)

    def _warn_without(self, external: External | None) -> None:
        if self._saved.problem.has_external and external is None:
            warnings.warn(
                "this policy was trained with an external classifier; without external=... it decides every "
                "case itself, and its reported scores do not apply",
                stacklevel=3,
            )


def _names(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names
