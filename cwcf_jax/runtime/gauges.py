"""What the monitor reads from the answers of each kind of target.

A **dial** sorts answers into bins, and needs no label. A **figure** is a number for each labelled case, whose mean is
compared. A target that has no gauge of its own here is watched by its loss alone.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cwcf_jax.errors import CwcfError
from cwcf_jax.problem import text
from cwcf_jax.problem.answers import OpenAnswers
from cwcf_jax.problem.classes import Classes
from cwcf_jax.problem.numbers import Numbers
from cwcf_jax.problem.probabilities import Probabilities
from cwcf_jax.problem.scores import Record
from cwcf_jax.runtime.logs import Line
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.runtime.significance import Moments, of_share

MOST_LEVELS = 32  # that get a bin each
DECIMALS = 5  # of a reading, so that the last bits of a matrix product do not decide its bin


class Dial(NamedTuple):
    """Its readings are positions among the `levels` or, without those, amounts of about unit size."""

    name: str
    levels: Sequence[str] = ()
    centre: float = 0.0  # with `unit`, it turns an amount into the user's
    unit: float = 1.0

    def size(self, edges: Sequence[float]) -> int:
        """Returns the number of bins. Only amounts have `edges`."""
        return min(len(self.levels), MOST_LEVELS) or len(edges) + 1

    def bins(self, edges: Sequence[float], readings: np.ndarray) -> np.ndarray:
        """Returns each reading's bin. Many levels share bins in turn, but for the last, which may be a referral.

        Bins for the levels that the reference has most often would expect too many of them, and raise false alarms.
        """
        if not self.levels:
            return np.searchsorted(edges, readings.round(DECIMALS))
        last = self.size(edges) - 1
        return np.where(readings == len(self.levels) - 1, last, readings.astype(int) % max(last, 1))

    def described(self, edges: Sequence[float], number: int) -> str:
        if self.levels:
            first, *others = np.flatnonzero(self.bins(edges, np.arange(len(self.levels))) == number).tolist()
            return self.levels[first] + f" or {len(others)} more in its bin" * bool(others)
        low, high = (self.centre + self.unit * edge for edge in [-math.inf, *edges, math.inf][number : number + 2])
        return f"a {self.name} from {low:.3g} to {high:.3g}"


class Figure(NamedTuple):
    """A figure lies between 0 and `top`, and only its rise matters. One that `is_signed` should stay near 0."""

    name: str
    top: float = math.inf
    is_signed: bool = False
    promised: Moments | None = None  # stands in for the reference rows


OVERCONFIDENCE = Figure("overconfidence", is_signed=True)  # the stated chance of being right, less the real one


class Gauge:
    """Reads the answers of one policy.

    Attributes:
      dials: cases whose first reading is in one bin are taken to be equally likely to get a label.
      figures: the first is the loss.
    """

    def __init__(self, saved: SavedPolicy) -> None:
        self.target: Any = saved.problem.target
        self.dials = [Dial("answer", ["any answer"])]
        self.figures = [Figure("loss")]

    def read(self, record: Record) -> list[np.ndarray]:
        """Returns each dial's readings [cases]."""
        return [np.zeros(len(record.prediction))]

    def read_line(self, line: Line) -> float:
        """Returns the first dial's reading of a logged answer."""
        return 0.0

    def measure(self, record: Record, intervals: np.ndarray | None = None) -> list[np.ndarray]:
        """Returns each figure's values [cases], NaN where it does not apply. `intervals` are those of `interval_of`."""
        return [self.target.errors(record)]

    def interval_of(self, line: Line) -> np.ndarray:
        """Returns a line's interval [2, numbers] in standard units, or NaN if no coverage was promised for it."""
        return np.zeros((2, 0))


class _OfClasses(Gauge):
    target: Classes

    def __init__(self, saved: SavedPolicy) -> None:
        super().__init__(saved)
        self._names = saved.schema.class_names
        target = self.target
        answers = [f"the answer {text.listing([name])}" for name in target.classes]
        self.dials = [Dial("answer", [*answers, "a referral"][: len(answers) + (target.refer_cost is not None)])]
        loss = "error rate" if target.error_costs is None else "mean error cost"
        self.figures = [Figure(loss, max(target.largest_error, target.refer_cost or 0))]
        self.figures += [] if target.positive is None else [Figure("missed positives", 1)]

    def read(self, record: Record) -> list[np.ndarray]:
        return [record.prediction]

    def read_line(self, line: Line) -> float:
        if line.get("referred") and self.target.refer_cost is not None:
            return len(self.target.classes)
        if (position := self._names.find(name := line["prediction"])) is None:
            raise CwcfError(f"{name!r} is not a class; the policy has {text.listing(self.target.classes)}")
        return position

    def measure(self, record: Record, intervals: np.ndarray | None = None) -> list[np.ndarray]:
        if self.target.positive is None:
            return super().measure(record)
        missed = np.where(record.labels == self.target.positive, ~self.target.is_flagged(record.prediction), np.nan)
        return [*super().measure(record), missed]


class _OfProbabilities(_OfClasses):
    def __init__(self, saved: SavedPolicy) -> None:
        super().__init__(saved)
        self.dials.append(Dial("highest probability"))
        self.figures = [Figure("loss"), OVERCONFIDENCE]

    def read(self, record: Record) -> list[np.ndarray]:
        return [record.prediction, _belief(record).max(axis=1)]

    def measure(self, record: Record, intervals: np.ndarray | None = None) -> list[np.ndarray]:
        return [self.target.errors(record), _belief(record).max(axis=1) - (record.prediction == record.labels)]


class _OfOneRisk(_OfProbabilities):
    """Of two classes. Labels may follow a high risk though the likelier class never changes, so that is the dial."""

    def __init__(self, saved: SavedPolicy) -> None:
        super().__init__(saved)
        self._class = 1 if self.target.positive is None else self.target.positive
        self.dials = [Dial(f"probability of {text.listing([self.target.classes[self._class]])}")]
        self.figures.append(Figure(f"bias in the {self.dials[0].name}", is_signed=True))

    def read(self, record: Record) -> list[np.ndarray]:
        return [_belief(record)[:, self._class]]

    def read_line(self, line: Line) -> float:
        return float(_numbers("probabilities", line.get("probabilities"), (2,))[self._class])

    def measure(self, record: Record, intervals: np.ndarray | None = None) -> list[np.ndarray]:
        return [*super().measure(record), self.read(record)[0] - (record.labels == self._class)]


class _OfNumbers(Gauge):
    target: Numbers

    def __init__(self, saved: SavedPolicy) -> None:
        super().__init__(saved)
        target, promise = self.target, saved.promise
        self._names = [f" of {text.listing([name])}" * (len(target.names) > 1) for name in target.names]
        units = zip(self._names, target.centres, target.scales, strict=True)
        self.dials = [Dial(f"value{name}", (), centre, scale) for name, centre, scale in units]
        self.figures += [Figure(f"bias{name}", is_signed=True) for name in self._names]
        misses = None
        if promise and promise.coverage and promise.intervals:
            misses = of_share((1 - promise.coverage) * promise.intervals.rows, promise.intervals.rows)
        self.figures += [Figure(f"share outside the interval{name}", 1, promised=misses) for name in self._names]

    def read(self, record: Record) -> list[np.ndarray]:
        return list(record.prediction.T)

    def read_line(self, line: Line) -> float:
        return float(self.target.encode(self._by_name(line, "prediction", ()))[0])

    def measure(self, record: Record, intervals: np.ndarray | None = None) -> list[np.ndarray]:
        truth = record.labels
        low, high = np.full((2, *truth.shape), np.nan) if intervals is None else intervals.swapaxes(0, 1)
        missed = np.where(np.isnan(low), np.nan, (truth < low) | (truth > high))
        return [self.target.errors(record), *((record.prediction - truth) * self.target.scales).T, *missed.T]

    def interval_of(self, line: Line) -> np.ndarray:
        ends = self._by_name(line, "interval", (2,)).T
        ends = np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)
        return self.target.encode(ends * np.nan if line.get("explored") else ends)

    def _by_name(self, line: Line, key: str, shape: tuple[int, ...]) -> np.ndarray:
        given, names = line.get(key), self.target.names
        parts = [given.get(name) for name in names] if isinstance(given, dict) else [given]
        return _numbers(key, parts, (len(names), *shape))


class _OfOpenAnswers(Gauge):
    target: OpenAnswers

    def __init__(self, saved: SavedPolicy) -> None:
        super().__init__(saved)
        answers = [f"an answer of {text.listing([name])}" for name in self.target.voters]
        self.dials = [Dial("voter", ["no answer", *answers])]
        self.figures = [Figure("error rate", 1), OVERCONFIDENCE]

    def read(self, record: Record) -> list[np.ndarray]:
        return [record.prediction]

    def read_line(self, line: Line) -> float:
        if (voter := line.get("voter")) not in (voters := (None, *self.target.voters)):
            raise CwcfError(f"the policy has no voter {voter!r}")
        return voters.index(voter)

    def measure(self, record: Record, intervals: np.ndarray | None = None) -> list[np.ndarray]:
        errors = self.target.errors(record)
        return [errors, errors - self.target.risks(_belief(record))[np.arange(len(errors)), record.prediction]]


def of(saved: SavedPolicy) -> Gauge:
    kinds: dict[type, type[Gauge]] = {
        Probabilities: _OfOneRisk if len(saved.problem.classes) == 2 else _OfProbabilities,
        Classes: _OfClasses,
        Numbers: _OfNumbers,
        OpenAnswers: _OfOpenAnswers,
    }
    return next((gauge for kind, gauge in kinds.items() if isinstance(saved.problem.target, kind)), Gauge)(saved)


def _belief(record: Record) -> np.ndarray:
    assert record.belief is not None
    return record.belief


def _numbers(key: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Returns what a line holds under a key as an array. Only an interval may hold null, which becomes NaN."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        numbers = np.array(given, float).reshape(shape)
        if key == "interval" or np.isfinite(numbers).all():
            return numbers
    raise CwcfError(f"it has no {key!r} of the right kind; is it a line of `decision.to_json()`?")
