"""What the commands that use a saved policy share."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from cwcf_jax.cli import flags
from cwcf_jax.errors import CwcfError
from cwcf_jax.runtime import storage
from cwcf_jax.runtime.saved import UNFINISHED, SavedPolicy
from cwcf_jax.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(Settings):
    model: str = setting("A run folder, or a policy file.")
    lambda_: float | None = setting("Any λ that the policy serves. Default: the one its run chose.", None, at_least=0)
    budget: float | None = setting("The most that one case may spend.", None, at_least=0)
    costs: str | None = setting("Today's price list. A test that it leaves out keeps its price.", None)
    method: str | None = setting(
        "module:Name of the method that trained it, if that is from outside the package.", None
    )

    def load(self) -> SavedPolicy:
        """Returns the policy with the flags' λ as its default, and their budget and prices as its own."""
        method = None
        if self.method:
            from cwcf_jax.methods import registry  # It imports JAX, which a built-in model does without.

            method = registry.resolve(self.method)
        saved = storage.read(Path(self.model).expanduser(), method)
        if not saved.finished:
            say(f"warning: {self.model}: {UNFINISHED}")
        saved = dataclasses.replace(saved, chosen_lambda=saved.serving(self.lambda_)[1])
        if self.budget is not None and (saved.problem.budget is None or self.budget < saved.problem.budget):
            saved = dataclasses.replace(
                saved, problem=dataclasses.replace(saved.problem, budget=self.budget), expected=None
            )
        return saved.repriced(self.prices(saved)) if self.costs else saved

    def prices(self, saved: SavedPolicy) -> dict[str, Any]:
        from cwcf_jax.data.tables import prices  # It imports Arrow, which a session does without.

        entries = prices.read(Path(str(self.costs)).expanduser(), getattr(self, "decimal", None), say)
        return prices.repriced(entries, saved.problem.tests, say)


Config = TypeVar("Config", bound=Settings)


def configured(config: type[Config], arguments: Sequence[str], usage: str) -> Config:
    """Prints the help and exits if it is asked for."""
    if flags.wants_help(arguments):
        print(f"usage: cwcf {usage}\n\n{config.__doc__}\n\n{flags.describe(config)}")
        sys.exit(0)
    given = flags.parse(arguments, [config])
    for flag, field in config.settings().items():
        if field.default is dataclasses.MISSING and flag not in given:
            raise CwcfError(f"--{flag} is required: cwcf {usage}")
    return config(**config.pick(given))


def output_path(flag: str, name: str, *inputs: str) -> Path:
    """Checked before the work is done."""
    path = Path(name).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise CwcfError(f"--{flag}={name} must be a file in a folder that exists")
    for source in (Path(source).expanduser() for source in inputs):
        source = source / storage.FILE_NAME if source.is_dir() else source
        if path.exists() and source.exists() and path.samefile(source):
            raise CwcfError(f"--{flag}={name} would overwrite an input")
    return path


def say(message: str) -> None:
    print(message, file=sys.stderr)
