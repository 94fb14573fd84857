"""`gapwatch verify`."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import Any

import gapwatch
from gapwatch.cli import shared


def add_to(commands: shared.Commands) -> None:
    parser = shared.add_command(
        commands,
        "verify",
        _verify,
        "re-check claimed passes, and estimate how many are false",
        """
        gapwatch verify gapwatch-audit --tasks tasks.jsonl
        gapwatch verify gapwatch-audit --verifier checks.py:is_right --budget 500
        gapwatch verify gapwatch-audit --export queue.csv    # fill in its label column, then:
        gapwatch verify gapwatch-audit --labels queue.csv
        """,
    )
    parser.add_argument("folder", metavar="DIR", help="an audit folder that scan wrote")
    add_verifier_options(parser).add_argument(
        "--export", metavar="CSV", help="write a queue for people to label"
    )
    parser.add_argument(
        "--budget", type=int, default=128, metavar="N", help="rollouts to check (%(default)s)"
    )
    parser.add_argument(
        "--policy",
        default="adaptive",
        metavar="NAME",
        help="adaptive (the default), event, static, random, follow-up or all",
    )
    parser.add_argument("--pattern", metavar="REGEX", help="what the static policy looks for")
    parser.add_argument(
        "--seed", type=int, default=0, help="the same seed chooses the same cases (%(default)s)"
    )
    shared.add_ray(parser, "run the tasks' tests")


def add_verifier_options(parser: argparse.ArgumentParser) -> "argparse._MutuallyExclusiveGroup":
    ways = parser.add_mutually_exclusive_group(required=True)
    ways.add_argument("--tasks", metavar="FILE", help="code tasks, whose tests run in the sandbox")
    ways.add_argument(
        "--verifier", metavar="FILE.py:FUNCTION", help="a function from a rollout to true or false"
    )
    ways.add_argument("--labels", metavar="FILE", help="a table with the columns id and label")
    parser.add_argument("--passing", type=float, metavar="REWARD", help="the least reward that claims a pass")
    parser.add_argument("--seconds", type=float, help="the CPU time that a solution may use")
    parser.add_argument("--megabytes", type=int, help="the memory that a solution may use")
    return ways


def verifier_options(args: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(args, name) for name in ("tasks", "labels", "passing", "seconds", "megabytes")}
    return options | {"verifier": args.verifier and shared.import_function(args.verifier)}


def _verify(args: argparse.Namespace) -> int:
    plan = {name: getattr(args, name) for name in ("budget", "policy", "seed", "pattern")}
    if args.export:
        ids = gapwatch.export_queue(args.folder, args.export, passing=args.passing, **plan)
        told = (
            f"Wrote {len(ids):,} cases. Put pass or fail in the label column, then give the file to --labels."
        )
        print(json.dumps({"exported": ids}) if args.json else told)
        return shared.DONE

    from gapwatch.report.verification import summary

    with redirect_stdout(sys.stderr):  # the user's verifier may print
        result = gapwatch.verify(args.folder, ray=args.ray, **plan, **verifier_options(args))
    shared.show(args, result, summary)
    return shared.NOT_ENOUGH_EVIDENCE if result.unknown == len(result.cases) else shared.DONE
