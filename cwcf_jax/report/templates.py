"""The pages' templates. They escape every value, and forbid scripts and fetching."""

from collections.abc import Callable
from typing import Any

import jinja2


def render(name: str, filters: dict[str, Callable[[Any], str]], /, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cwcf_jax.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= filters
    return environment.get_template(name).render(**values)
