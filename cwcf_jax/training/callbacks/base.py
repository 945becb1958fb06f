"""The events of a run."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from cwcf_jax.runtime.policy import Policy
from cwcf_jax.training.schedule import Record

if TYPE_CHECKING:
    from cwcf_jax.training.run import Run


class Callback:
    """Listens to a run. A subclass overrides the events that it wants."""

    def on_message(self, text: str) -> None:
        """A line for the user, such as how a column was read."""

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
        self._callbacks, self._muted = callbacks, muted

    def without(self, *events: str) -> "Callbacks":
        return Callbacks(self._callbacks, events)

    def __getattr__(self, event: str) -> Any:
        def send(*arguments: Any) -> None:
            for callback in () if event in self._muted else self._callbacks:
                getattr(callback, event)(*arguments)

        return send
