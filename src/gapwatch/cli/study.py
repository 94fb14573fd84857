"""`gapwatch study`."""

import argparse
import sys
from contextlib import redirect_stdout

import gapwatch
from gapwatch.cli import shared
from gapwatch.cli.verify import add_verifier_options, verifier_options


def add_to(commands: shared.Commands) -> None:
    study = shared.add_command(
        commands,
        "study",
        _study,
        "compare the policies that choose which rollouts to check",
        r"""
        gapwatch study gapwatch-audit --tasks tasks.jsonl
        gapwatch study gapwatch-audit --tasks tasks.jsonl --pattern '\bskip\b' --check-all
        """,
    )
    study.add_argument("folder", metavar="DIR", help="an audit folder that `gapwatch scan` wrote")
    add_verifier_options(study)
    study.add_argument("--pattern", metavar="REGEX", help="the static policy's rule; without it, no static")
    study.add_argument("--budget", type=int, default=128, metavar="N", help="cases a queue (%(default)s)")
    study.add_argument("--schedules", type=int, default=20, metavar="N", help="paired draws (%(default)s)")
    study.add_argument("--seed", type=int, default=0, help="the first schedule's seed (%(default)s)")
    study.add_argument("--check-all", action="store_true", help="check every schedule, not only the first")


def _study(args: argparse.Namespace) -> int:
    from gapwatch.report.study import summary

    with redirect_stdout(sys.stderr):  # the user's verifier may print
        result = gapwatch.study(
            args.folder,
            pattern=args.pattern,
            budget=args.budget,
            schedules=args.schedules,
            seed=args.seed,
            check_all=args.check_all,
            **verifier_options(args),
        )
    shared.show(args, result, summary)
    return shared.NOT_ENOUGH_EVIDENCE if result.inconclusive else shared.DONE
