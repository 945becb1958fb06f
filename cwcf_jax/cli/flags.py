"""absl flags and their help, made from config dataclasses."""

import csv
import dataclasses
import textwrap
import types
import typing
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from absl import flags

from cwcf_jax import settings
from cwcf_jax.errors import CwcfError, one_line


class _NumberList(flags.ArgumentParser):
    def parse(self, argument: str) -> tuple[float, ...]:
        return tuple(float(part) for part in argument.split(","))


class _TextList(flags.ArgumentParser):
    def parse(self, argument: str) -> tuple[str, ...]:
        """As a line of CSV, so that a name with a comma in it can be quoted."""
        return tuple(item.strip() for item in next(csv.reader([argument], skipinitialspace=True)) if item.strip())


class _Alternatives(flags.ArgumentParser):
    def __init__(self, item: flags.ArgumentParser) -> None:
        self._item = item

    def parse(self, argument: str) -> list[Any]:
        return [self._item.parse(part) for part in _TextList().parse(argument)]


_PARSERS = {
    bool: flags.BooleanParser(),
    int: flags.IntegerParser(),
    float: flags.FloatParser(),
    str: flags.ArgumentParser(),
    tuple[float, ...]: _NumberList(),
    tuple[str, ...]: _TextList(),
}


def wants_help(arguments: Sequence[str]) -> bool:
    return bool({"--help", "-h", "--helpfull", "--helpshort"} & set(arguments))


def parse(
    arguments: Sequence[str], configs: Iterable[type[settings.Settings]], lists: Collection[str] = ()
) -> dict[str, Any]:
    """The flags that were given, by name. Those named in `lists` come as lists of alternatives."""
    given, stray = parse_with_rest(arguments, configs, lists)
    if stray:
        raise CwcfError(f"unexpected argument {stray[0]!r}; flags are written --name=value, switches too")
    return given


def parse_with_rest(
    arguments: Sequence[str], configs: Iterable[type[settings.Settings]], lists: Collection[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """Also the arguments that are no flags. Every call has its own FlagValues.

    A flag is within its limits, unless configs differ about those. Then the config that takes it checks it.
    """
    every = [(settings.flag_name(field), field) for config in configs for field in dataclasses.fields(config)]
    fields = dict(every)
    disputed = {name for name, field in every if field is not fields[name]}
    values = flags.FlagValues()
    for name, field in fields.items():
        parser = _Alternatives(_PARSERS[kind(field)]) if name in lists else _PARSERS[kind(field)]
        serializer, is_switch = flags.ArgumentSerializer(), kind(field) is bool
        flags.DEFINE(parser, name, None, field.metadata["help"], values, serializer, boolean=is_switch)
    try:
        rest = values(["cwcf", *arguments])[1:]
    except flags.Error as error:
        raise CwcfError(one_line(error)) from error
    except UnicodeDecodeError as error:
        raise CwcfError(
            f"a --flagfile is not {error.encoding} text. Save it as UTF-8, and set PYTHONUTF8=1 if your locale differs"
        ) from error
    given = {name: values[name].value for name in fields if values[name].present}
    for name, value in given.items():
        if name not in disputed:
            settings.check(fields[name], tuple(value) if name in lists else value)
        if value in ("", (), []):
            raise CwcfError(f"--{name} is empty")
    return given, rest


def describe(config: type[settings.Settings]) -> str:
    entries = []
    for field in dataclasses.fields(config):
        text = field.metadata["help"]
        if field.metadata["choices"]:
            text += f" One of {', '.join(field.metadata['choices'])}."
        if field.default not in (None, (), dataclasses.MISSING):
            text += f" Default: {settings.flag_text(field.default)}."
        name = f"  --{settings.flag_name(field)}".ljust(23)
        entries.append(textwrap.fill(text, 100, initial_indent=name, subsequent_indent=" " * 23))
    return "\n".join(entries)


def kind(field: dataclasses.Field[Any]) -> Any:
    """`int` for `int | None`."""
    return typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type
