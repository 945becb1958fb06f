"""The events of a run."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from cwcf_jax.runtime.policy import Policy
from cwcf_jax.training.schedule import Record

if TYPE_CHECKING:
    from cwcf_jax.training.run import Run


class Callback:
    """Listens to a run. A subclass overrides the events that it wants."""

    def on_message(self, text: str) -> None:
        """A line for the user, such as how a column was read."""

    def on_phase(self, title: str) -> None:
        """The run turns to work that may take long and has no events of its own, or with an empty title leaves it."""

    def on_start(self, history: Sequence[Record]) -> None:
        """Training begins, or resumes after these evaluations."""

    def on_stage(self, title: str, step: int, total: int | None) -> None:
        """A stage of a compiled learner begins or resumes. One with no `total` ends when it sees fit."""

    def on_step(self, step: int) -> None:
        """A chunk of steps has ended."""

    def on_evaluation(self, records: Sequence[Record]) -> None:
        """A model has met the validation rows. There is one record, as in metrics.jsonl, for each λ."""

    def on_policy(self, policy: Policy) -> None:
        """A compiled learner has a new best policy."""

    def on_finish(self, run: "Run") -> None:
        """The run has its result."""

    def close(self) -> None:
        """The run has ended, in whatever way."""


class Callbacks:
    """Passes each event, but for the `muted` ones, to several callbacks."""

    def __init__(self, callbacks: Sequence[Callback], muted: Collection[str] = ()) -> None:
        self._callbacks, self._muted = list(callbacks), muted
        self._titles = [""]  # of the phases that are open, from the outermost

    def without(self, *events: str) -> "Callbacks":
        other = Callbacks((), events)
        other._callbacks, other._titles = self._callbacks, self._titles
        return other

    @contextlib.contextmanager
    def phase(self, title: str) -> Iterator[None]:
        """Names the work of a block. Afterwards the name of the block around it holds again."""
        self._titles.append(title)
        try:
            self.on_phase(title)
            yield
        finally:
            self._titles.pop()
            self.on_phase(self._titles[-1])

    def close(self) -> None:
        """Lets the callbacks go, since a finished run may still play rows."""
        while self._callbacks:
            self._callbacks.pop(0).close()

    def __getattr__(self, event: str) -> Any:
        def send(*arguments: Any) -> None:
            for callback in () if event in self._muted else self._callbacks:
                getattr(callback, event)(*arguments)

        return send
