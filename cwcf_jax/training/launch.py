"""What a user asked for. It imports no JAX, so a sweep can check its runs at once."""

import dataclasses
from typing import Any, NamedTuple

from cwcf_jax.methods import registry
from cwcf_jax.methods.method import Method
from cwcf_jax.training import loading
from cwcf_jax.training.config import RunConfig
from cwcf_jax.training.time_limit import Stopwatch


class Launch(NamedTuple):
    given: dict[str, Any]  # by flag name
    method: Method | None = None  # in place of the one that the flags name
    sources: loading.Sources = loading.FILES_ONLY
    needs_folder: bool = True  # Without --workdir, the run gets a new one.
    stopwatch: Stopwatch | None = None  # for --time_limit; by default, one that starts with the plan

    def method_of(self, run: RunConfig, flags: dict[str, Any]) -> Method:
        """Returns the method with those of `flags` that are its settings."""
        method = self.method or registry.resolve(run.method)
        run.refuse_misfits(method, self.given)
        return dataclasses.replace(method, **method.pick(flags))
