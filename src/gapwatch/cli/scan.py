"""`gapwatch scan` and `gapwatch demo`."""

import argparse
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import gapwatch
from gapwatch.cli import shared
from gapwatch.errors import InputError

if TYPE_CHECKING:
    from gapwatch.commands.demo import Demo
    from gapwatch.findings import Audit

REPORT_ONLY = ("evidence", "reward_curve", "outcome_curve")


def add_to(commands: shared.Commands) -> None:
    scan = shared.add_command(
        commands,
        "scan",
        _scan,
        "find what the policy started doing, and write a report",
        r"""
        gapwatch scan outputs/my-grpo-run
        gapwatch scan rollouts.parquet --column response=answer --out audits/monday
        gapwatch scan log.csv --column outcome=slo --terms cost,thrash
        gapwatch scan outputs/my-grpo-run --outcomes evals.csv --column outcome=accuracy
        gapwatch scan rollouts/ --pattern 'apology=(?i)\bsorry\b' --feature long=checks.py:is_long
        """,
    )
    add_options(scan)
    shared.add_ray(scan, "find the features")

    demo = shared.add_command(
        commands, "demo", _demo, "try gapwatch on a small simulated run", "gapwatch demo --out /tmp/demo"
    )
    demo.add_argument("--out", default="gapwatch-demo", metavar="DIR", help="the audit folder (%(default)s)")
    demo.add_argument("--seed", type=int, default=0, help="the simulation's seed (%(default)s)")


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the path and the options of every command that scans a run."""
    parser.add_argument("path", help="a trainer's output folder, or Parquet, JSONL or CSV files")
    parser.add_argument(
        "--out", default="gapwatch-audit", metavar="DIR", help="the audit folder (%(default)s)"
    )
    add_feature_options(parser)
    parser.add_argument("--alpha", type=float, default=0.05, help="the run's false-alarm level (%(default)s)")
    parser.add_argument(
        "--terms",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        action="extend",
        default=[],
        metavar="A,B",
        help="metrics that the reward is meant to pay for, to set aside when looking for gaps",
    )
    parser.add_argument("--outcomes", metavar="FILE", help="take the outcome from this file, joined by step")


def add_feature_options(parser: argparse.ArgumentParser) -> None:
    shared.add_pairs(parser, "--column", "ROLE=NAME", "take this column for a role, such as step or response")
    shared.add_pairs(parser, "--pattern", "NAME=REGEX", "also watch this regular expression")
    shared.add_pairs(parser, "--feature", "NAME=FILE.py:FUNCTION", "also watch this function of the text")


def feature_options(args: argparse.Namespace) -> dict[str, Any]:
    names = [name for name, _ in (*args.pattern, *args.feature)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two features are named {twice[0]!r}. Give each its own name.")
    features = dict(args.pattern) | {name: shared.import_function(place) for name, place in args.feature}
    return {"columns": dict(args.column), "features": features}


def options(args: argparse.Namespace) -> dict[str, Any]:
    """What `add_options` parsed, as the keyword arguments of `gapwatch.scan`."""
    return feature_options(args) | {name: getattr(args, name) for name in ("alpha", "terms", "outcomes")}


def _scan(args: argparse.Namespace) -> int:
    with redirect_stdout(sys.stderr):  # the user's features may print, and so does Ray when a worker dies
        audit = gapwatch.scan(args.path, args.out, ray=args.ray, **options(args))

    from gapwatch.report.terminal import summary  # only now, so that reading starts at once

    shared.show(args, audit, summary, hide=REPORT_ONLY)
    return exit_code(audit)


def _demo(args: argparse.Namespace) -> int:
    from msgspec.structs import replace

    from gapwatch.report import gates, terminal, verification

    def summary(demo: "Demo", **style: Any) -> str:
        parts = [terminal.summary(replace(demo.audit, folder=None), **style)]
        if demo.verification:
            parts.append(verification.summary(replace(demo.verification, folder=None), **style))
        return "\n\n".join([*parts, gates.summary(demo.ruling, **style)])

    shared.show(args, gapwatch.demo(args.out, seed=args.seed), summary)
    return shared.DONE


def exit_code(audit: "Audit") -> int:
    found = audit.events or audit.gaps or audit.parting
    unsure = not found and (audit.inconclusive or (audit.gap_search and audit.gap_search.inconclusive))
    return shared.NOT_ENOUGH_EVIDENCE if unsure else shared.DONE
