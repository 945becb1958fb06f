"""What the commands that use a saved policy share."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from cwcf_jax import files
from cwcf_jax.cli import flags
from cwcf_jax.errors import CwcfError
from cwcf_jax.runtime import storage
from cwcf_jax.runtime.saved import SavedPolicy
from cwcf_jax.settings import Settings, setting

_INPUTS = ("model", "costs", "data", "logs")
_OUTPUTS = ("output", "onnx", "protocol", "state")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(Settings):
    model: str = setting("A run folder, or a policy file.")
    lambda_: float | None = setting("Any λ that the policy serves. Default: the one its run chose.", None, at_least=0)
    budget: float | None = setting("The most that one case may spend.", None, at_least=0)
    deadline: float | None = setting("The most seconds that one case may wait for its tests.", None, at_least=0)
    costs: str | None = setting("Today's price list. A test that it leaves out keeps its price.", None)
    method: str | None = setting(
        "module:Name of the method that trained it, if that is from outside the package.", None
    )

    def load(self) -> SavedPolicy:
        """Returns the policy with the flags' λ as its default, and their limits and prices as its own."""
        method = None
        if self.method:
            from cwcf_jax.methods import registry  # It imports JAX, which a built-in model does without.

            method = registry.resolve(self.method)
        saved = storage.read(Path(self.model).expanduser(), method)
        if saved.shortfall:
            say(f"warning: {self.model}: {saved.shortfall}")
        priced = saved.capped(self.budget, self.deadline).repriced(self.prices(saved) if self.costs else None)
        lambda_, promise = priced.promised(self.lambda_)
        if saved.promise and promise is None:
            if saved.promise.sensitivity or saved.promise.mean_budget is not None:
                say(f"note: {saved.promise} was promised at λ={saved.promise.lambda_:g}, and is not at λ={lambda_:g}")
            promise = saved.promise.elsewhere(lambda_)
        elif promise and promise != saved.promise:
            say(f"note: at these prices, {promise} takes λ={lambda_:g}")
        return dataclasses.replace(priced, chosen_lambda=lambda_, promise=promise)

    def prices(self, saved: SavedPolicy) -> dict[str, Any]:
        from cwcf_jax.data.tables import prices  # It imports Arrow, which a session does without.

        entries = prices.read(Path(str(self.costs)).expanduser(), getattr(self, "decimal", None), say)
        return prices.repriced(entries, saved.problem.tests, say)


Config = TypeVar("Config", bound=Settings)


def configured(config: type[Config], arguments: Sequence[str], usage: str) -> Config:
    """Prints the help and exits if it is asked for. Refuses an output that is also an input."""
    if flags.wants_help(arguments):
        print(f"usage: cwcf {usage}\n\n{config.__doc__}\n\n{flags.describe(config)}")
        sys.exit(0)
    given = flags.parse(arguments, [config])
    for flag, field in config.settings().items():
        if field.default is dataclasses.MISSING and flag not in given:
            raise CwcfError(f"--{flag} is required: cwcf {usage}")
    outputs = [(flag, Path(given[flag]).expanduser()) for flag in _OUTPUTS if flag in given]
    files.refuse_overwriting(outputs, [*map(given.get, _INPUTS), *flags.flagfiles(arguments)])
    return config(**config.pick(given))


def output_path(flag: str, name: str, *inputs: str) -> Path:
    """Checked before the work is done."""
    path = Path(name).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise CwcfError(f"--{flag}={name} must be a file in a folder that exists")
    files.refuse_overwriting([(flag, path)], inputs)
    return path


def say(message: str) -> None:
    print(message, file=sys.stderr)
