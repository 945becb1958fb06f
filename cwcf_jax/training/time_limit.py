"""What is left of a run's --time_limit."""

import math
import time
from collections.abc import Callable

from cwcf_jax.errors import CwcfError

Stopwatch = Callable[[], float]  # gives the seconds since the command began
# Optional fits take less than the run before them, and their sizes are capped. These bound what is kept for them.
LEAST_SPARE_SECONDS, MOST_SPARE_SECONDS = 20, 300


class OutOfTime(CwcfError):
    """The limit is too short for any policy."""


def stopwatch(already: float = 0.0) -> Stopwatch:
    """Starts one that shows so many seconds now."""
    began = time.monotonic() - already
    return lambda: time.monotonic() - began


class TimeLimit:
    """A run without the flag has an infinite one.

    Attributes:
      reserved: the seconds that the run expects to need after its last update.
    """

    def __init__(self, seconds: float | None, used: Stopwatch) -> None:
        self.seconds, self.used = seconds or math.inf, used
        self.reserved = 0.0

    def left(self) -> float:
        return self.seconds - self.used()

    def has_time_to_spare(self) -> bool:
        """Says whether a fit may start that is optional, cannot be stopped, and has no measured rate."""
        return self.left() - self.reserved >= min(max(self.used(), LEAST_SPARE_SECONDS), MOST_SPARE_SECONDS)

    def require(self, seconds: float, done: str) -> None:
        """Ends the run with an error unless so many seconds are left after what has been `done`."""
        if self.left() <= seconds:
            rest = f", and scoring and writing a policy would take about {seconds:.0f} s more" if seconds else ""
            raise OutOfTime(
                f"--time_limit={self.seconds:g} is too short: {done} ended at {self.used():.0f} s{rest}; "
                "give a longer one"
            )

    def warnings(self) -> list[str]:
        """Names an overrun, when the run has ended."""
        if self.left() >= 0:
            return []
        return [f"the run ended {-self.left():.1f} s after its --time_limit={self.seconds:g}"]
