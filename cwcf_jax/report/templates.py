"""The pages' templates. They escape every value, and forbid scripts and fetching."""

import re
from collections.abc import Callable
from typing import Any

import jinja2

_FORBIDDEN_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")  # even when escaped


def render(name: str, filters: dict[str, Callable[[Any], str]], /, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cwcf_jax.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= filters
    return _FORBIDDEN_IN_XML.sub("\N{REPLACEMENT CHARACTER}", environment.get_template(name).render(**values))
