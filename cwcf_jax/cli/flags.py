"""absl flags and their help, made from config dataclasses."""

import csv
import dataclasses
import re
import textwrap
import typing
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from absl import flags

from cwcf_jax import settings
from cwcf_jax.errors import CwcfError, one_line

_SCALARS = {
    bool: flags.BooleanParser(),
    int: flags.IntegerParser(),
    float: flags.FloatParser(),
    str: flags.ArgumentParser(),
}


class _Parser(flags.ArgumentParser):
    """Reads a value of a setting's kind or, with `is_list`, a comma list of alternatives."""

    def __init__(self, kind: Any, is_list: bool) -> None:
        self._kind, self._is_list = kind, is_list

    def parse(self, argument: str) -> Any:
        return [self._value(part) for part in _texts(argument)] if self._is_list else self._value(argument)

    def _value(self, argument: str) -> Any:
        if self._kind in _SCALARS:
            return _SCALARS[self._kind].parse(argument)
        item = typing.get_args(self._kind)[0]
        return _texts(argument) if item is str else tuple(map(item, argument.split(",")))


def _texts(argument: str) -> tuple[str, ...]:
    """As a line of CSV, so that a name with a comma in it can be quoted."""
    return tuple(item.strip() for item in next(csv.reader([argument], skipinitialspace=True)) if item.strip())


def wants_help(arguments: Sequence[str]) -> bool:
    return bool({"--help", "-h", "--helpfull", "--helpshort"} & set(arguments))


def flagfiles(arguments: Sequence[str]) -> list[str]:
    """Returns the paths that --flagfile names."""
    return re.findall(r"(?:\A|\0)--?flagfile[=\0]([^\0]+)", "\0".join(arguments))


def peek(arguments: Sequence[str], *names: str) -> dict[str, str]:
    """Returns the text of the named flags, from flagfiles too. They decide which other flags there are."""
    values = flags.FlagValues()
    for name in names:
        flags.DEFINE_string(name, None, name, values)
    _read(values, [argument for argument in arguments if not wants_help([argument])], known_only=True)
    return {name: values[name].value for name in names if values[name].value}


def parse(
    arguments: Sequence[str], configs: Iterable[type[settings.Settings]], lists: Collection[str] = ()
) -> dict[str, Any]:
    """Returns the flags that were given, by name. Those named in `lists` come as lists of alternatives."""
    given, stray = parse_with_rest(arguments, configs, lists)
    if stray:
        raise CwcfError(f"unexpected argument {stray[0]!r}; flags are written --name=value, switches too")
    return given


def parse_with_rest(
    arguments: Sequence[str], configs: Iterable[type[settings.Settings]], lists: Collection[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """Also returns the arguments that are no flags. Every call has its own FlagValues.

    A flag is within its limits, unless configs differ about those. Then the config that takes it checks it.
    """
    every = [(name, field) for config in configs for name, field in config.settings().items() if field.is_flag]
    fields = dict(every)
    disputed = {name for name, field in every if field != fields[name]}
    values = flags.FlagValues()
    for name, field in fields.items():
        parser = _Parser(field.kind, name in lists)
        flags.DEFINE(parser, name, None, field.help, values, flags.ArgumentSerializer(), boolean=field.kind is bool)
    rest = _read(values, arguments)
    given = {name: values[name].value for name in fields if values[name].present}
    for name, value in given.items():
        for alternative in () if name in disputed else value if name in lists else [value]:
            fields[name].checked(alternative)
        if value in ("", (), []):
            raise CwcfError(f"--{name} is empty")
    return given, rest


def _read(values: flags.FlagValues, arguments: Sequence[str], known_only: bool = False) -> list[str]:
    try:
        return list(values(["cwcf", *arguments], known_only)[1:])
    except flags.Error as error:
        raise CwcfError(one_line(error)) from error
    except UnicodeDecodeError as error:
        raise CwcfError(
            f"a --flagfile is not {error.encoding} text. Save it as UTF-8, and set PYTHONUTF8=1 if your locale differs"
        ) from error


def describe(config: type[settings.Settings]) -> str:
    entries = []
    for field in (field for field in config.live_settings().values() if field.is_flag):
        text = field.help + (f" One of {', '.join(field.choices)}." if field.choices else "")
        if field.default not in (None, (), dataclasses.MISSING, settings.AUTO):
            text += f" Default: {settings.flag_text(field.default)}."
        name = f"  --{field.flag} ".ljust(23)
        entries.append(textwrap.fill(text.strip(), 100, initial_indent=name, subsequent_indent=" " * 23) or name)
    return "\n".join(entries)
