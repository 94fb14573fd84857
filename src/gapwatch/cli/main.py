"""The `gapwatch` command."""

import argparse
import gc
import logging
import os
import sys
from collections.abc import Sequence

from gapwatch.cli import autoscale, diff, gate, scan, shared, study, verify, view, watch
from gapwatch.errors import GapwatchError
from gapwatch.report.text import one_line


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gapwatch",
        description="Find what an RL policy started doing, when, and whether the reward pays for it.",
        epilog="Start with `gapwatch demo`. Exit codes: 0 done, 1 a gate failed, 2 bad input, "
        "3 not enough evidence.",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (scan, watch, view, diff, verify, study, gate, autoscale):
        module.add_to(commands)
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version  # slow to import

        print(f"gapwatch {version('gapwatch')}")
        return shared.DONE
    if "run" not in args:
        parser.print_help(sys.stderr)
        return shared.BAD_INPUT
    logging.basicConfig(format="%(message)s")
    try:
        return int(args.run(args))
    except (GapwatchError, OSError) as error:
        told = str(error)
        if isinstance(error, OSError) and error.filename:
            told = f"{error.filename}: {error.strerror}. Check the path, its permissions and the free space."
        print(*map(one_line, f"gapwatch: {told}".split("\n")), sep="\n", file=sys.stderr)
        return shared.BAD_INPUT
    except KeyboardInterrupt:
        return 130


def run() -> None:
    """The process's entry point, which may tune the interpreter as a library must not."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    sys.setswitchinterval(0.0005)  # threads need the GIL only between long calls, so hand it over soon
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    code = main()
    gc.freeze()  # nothing is worth collecting on the way out
    sys.exit(code)
