"""The `cwcf` command."""

import contextlib
import importlib
import io
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

import cwcf_jax
from cwcf_jax.errors import CwcfError, os_message
from cwcf_jax.problem import text

# Module, function and purpose. A module is imported when its command runs, since only training needs JAX.
_COMMANDS = {
    "train": ("train", "main", "Learn a policy from your table and prices, or from a named data set."),
    "ask": ("ask", "main", "Work through one case in the terminal."),
    "predict": ("predict", "predict", "Classify the rows of a file."),
    "evaluate": ("predict", "evaluate", "Score a policy on labelled rows."),
    "export": ("export", "main", "Write a policy as one file, as ONNX or as a flowchart."),
    "monitor": ("monitor", "main", "Compare a policy's logs with what it expected."),
    "sweep": ("sweep", "main", "Train a grid of runs, here or on Slurm."),
    "report": ("report", "main", "Compare runs with each other and with the published results."),
    "reproduce": ("reproduce", "main", "Run and draw a figure or table of either paper."),
}
_USAGE = """\
usage: cwcf train --data=FILE --label=COLUMN [--costs=FILE] [--mean_budget=40]
       cwcf train --dataset=NAME [--lambda=0.01]

Learns which features to buy for each case, and when to stop and classify.

{commands}

`cwcf COMMAND --help` lists a command's flags."""


def main(arguments: Sequence[str] | None = None, *, dataset: str | None = None) -> None:
    """Runs a command line, or with `dataset` the flags of `cwcf train` for that data set."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command, *flags = ["train", *arguments] if dataset else arguments or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every locale has a λ
    with reporting_errors():
        if command in ("--help", "-h", "help"):
            print(_USAGE.format(commands="\n".join(f"  {name:11}{entry[2]}" for name, entry in _COMMANDS.items())))
        elif command == "--version":
            print(f"cwcf-jax {cwcf_jax.__version__}")
        elif command in _COMMANDS:
            module, function, _ = _COMMANDS[command]
            run = getattr(importlib.import_module(f"cwcf_jax.cli.{module}"), function)
            run(flags, *[dataset] if dataset else [])
        else:
            raise CwcfError(f"unknown command {command!r}; {text.Names(_COMMANDS).hint(command)}")


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except CwcfError as error:
        _fail(str(error))
    except OSError as error:
        _fail(os_message(error))
    except KeyboardInterrupt:
        _fail("interrupted", 128 + signal.SIGINT)


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"cwcf: error: {message}", file=sys.stderr)
    sys.exit(status)
