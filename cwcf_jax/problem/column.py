"""What every kind of column can do. Whatever its kind, a column's raw value becomes one number."""

import abc
from typing import Any, ClassVar

from cwcf_jax.problem.stored import Stored


class Column(Stored, abc.ABC):
    """A frozen dataclass that a `Schema` holds. A policy file lists the columns of each kind under its `name`.

    Attributes:
      offset: subtracted from a value before it becomes a float32. An encoded value lacks it.
      range: bounds on the training rows' values, before the offset.
      is_exact: whether its numbers are codes that are compared, so that scaling must not round them.
    """

    kinds: ClassVar[dict[str, Any]] = {}
    is_exact: ClassVar[bool] = False
    offset: float = 0.0
    range: tuple[float, float] | None = None

    @property
    def levels(self) -> dict[str, float] | None:
        """The code of each answer by name, or None if the values are amounts."""
        return None

    def knows(self, raw: Any) -> bool:
        """Whether a raw value is one of its own, even if it looks like a mark for a gap."""
        return False

    @abc.abstractmethod
    def encode(self, name: str, raw: Any, marks: tuple[str, ...]) -> float:
        """Returns the number for a raw value of the column `name`, or NaN for a gap such as one of the `marks`."""

    @abc.abstractmethod
    def are_strange(self, values: Any) -> Any:
        """Returns which encoded values are unlike any in training. A gap is not."""

    def is_strange(self, raw: Any, value: float) -> bool:
        """The same for one value that is no gap, and of which the raw form is known."""
        return bool(self.are_strange(value))

    @abc.abstractmethod
    def doubt(self, raw: Any, value: float) -> tuple[str | float | None, str]:
        """Returns the usual value that is nearest to a strange one, and words that go on from "X is Y, "."""

    def shown(self, value: float, slack: float = 0.0) -> str | None:
        """Returns an encoded value, known to within `slack`, as a user would write it. None is the number itself."""
        return None
