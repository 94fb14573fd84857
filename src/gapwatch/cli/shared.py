"""What the commands have in common: exit codes, options and output."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable
from importlib import import_module
from textwrap import dedent
from typing import Any, TypeAlias

from gapwatch.errors import InputError

DONE, GATE_FAILED, BAD_INPUT, NOT_ENOUGH_EVIDENCE = range(4)

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], int], summary: str, examples: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="examples:\n" + "".join(f"  {line}\n" for line in dedent(examples).strip().splitlines()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the summary")
    parser.set_defaults(run=run)
    return parser


def add_pairs(parser: argparse.ArgumentParser, flag: str, form: str, meaning: str) -> None:
    """Add an option that is given as KEY=VALUE, any number of times."""

    def pair(text: str) -> tuple[str, str]:
        key, equals, value = text.partition("=")
        if not (key and equals and value):
            raise argparse.ArgumentTypeError(f"{text!r} is not of the form {form}")
        return key, value

    parser.add_argument(flag, type=pair, action="append", default=[], metavar=form, help=meaning)


def add_ray(parser: argparse.ArgumentParser, work: str) -> None:
    parser.add_argument(
        "--ray", metavar="ADDRESS", help=f"{work} on the Ray cluster at HOST:PORT, or at auto"
    )


def import_function(reference: str) -> Callable[..., Any]:
    """Load the user's `module:function` or `path/to/file.py:function`."""
    place, _, name = reference.rpartition(":")
    form = "Write it as module:function or path/to/file.py:function."
    if not (place and name):
        raise InputError(f"{reference} does not name both a file and a function. {form}")
    try:
        if place.endswith(".py"):
            from runpy import run_path

            function = run_path(place)[name]
        else:
            sys.path.append("")
            function = getattr(import_module(place), name)
    except Exception as error:
        raise InputError(f"Could not load {reference}: {error!r}. {form}") from error
    if not callable(function):
        raise InputError(f"{reference} is not a function. Name one that can be called.")
    return function  # type: ignore[no-any-return]


def show(
    args: argparse.Namespace,
    result: Any,
    summary: Callable[..., str],
    hide: tuple[str, ...] = (),
    **extra: Any,
) -> None:
    """Print a result as JSON, less the `hide` fields that only the report needs, or else its summary."""
    if args.json:
        import msgspec

        fields = {key: value for key, value in msgspec.structs.asdict(result).items() if key not in hide}
        fields |= extra
        # The second encoding escapes every control character, which model text could aim at a terminal.
        print(json.dumps(msgspec.json.decode(msgspec.json.encode(fields))))
    else:
        color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        print(summary(result, color=color, width=shutil.get_terminal_size((100, 24)).columns))
