"""`gapwatch diff`."""

import argparse
import re
import sys
from contextlib import redirect_stdout

import gapwatch
from gapwatch.cli import scan, shared


def add_to(commands: shared.Commands) -> None:
    parser = shared.add_command(
        commands,
        "diff",
        _diff,
        "show what is gone and what is new between two runs, or two ranges of steps",
        """
        gapwatch diff outputs/before-fix outputs/after-fix
        gapwatch diff outputs/before-fix outputs/after-fix --a-steps 150- --b-steps 150-
        gapwatch diff outputs/my-grpo-run --a-steps 60-90 --b-steps 170-200
        gapwatch diff old.parquet new.parquet --pattern 'skips=pytest[.]skip'
        """,
    )
    parser.add_argument("a", metavar="A", help="the run before the change, or its audit folder")
    parser.add_argument("b", metavar="B", nargs="?", help="the run after it; leave out for two ranges of A")
    for side in "ab":
        parser.add_argument(
            f"--{side}-steps",
            type=_steps,
            default=(None, None),
            metavar="FIRST-LAST",
            help=f"only these steps of {side.upper()}; either end may be left out",
        )
    parser.add_argument(
        "--out", default="gapwatch-diff", metavar="DIR", help="the report's folder (%(default)s)"
    )
    scan.add_feature_options(parser)
    parser.add_argument(
        "--alpha", type=float, default=0.05, help="the chance of any false finding (%(default)s)"
    )
    parser.add_argument("--all-prompts", action="store_true", help="also compare prompts that one side lacks")


def _steps(text: str) -> tuple[int | None, int | None]:
    """
    >>> _steps("10-20"), _steps("150-"), _steps("..20"), _steps("7")
    ((10, 20), (150, None), (None, 20), (7, 7))
    """
    ends = [end.strip() for end in re.split(r"-|–|:|\.\.", text)]
    if len(ends) > 2 or not any(ends) or not all(end.isdecimal() for end in ends if end):
        raise argparse.ArgumentTypeError(f"{text!r} is not a range of steps, such as 100-150 or 100-")
    first, last = (int(end) if end else None for end in (ends[0], ends[-1]))
    return first, last


def _diff(args: argparse.Namespace) -> int:
    from gapwatch.report.diff import summary

    given = {name: getattr(args, name) for name in ("a_steps", "b_steps", "alpha", "all_prompts")}
    with redirect_stdout(sys.stderr):  # the user's features may print
        result = gapwatch.diff(args.a, args.b, args.out, **given, **scan.feature_options(args))
    shared.show(args, result, summary, hide=("evidence",))
    return shared.NOT_ENOUGH_EVIDENCE if result.inconclusive else shared.DONE
