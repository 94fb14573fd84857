"""`gapwatch autoscale run`."""

import argparse
from typing import TYPE_CHECKING

from gapwatch import autoscale
from gapwatch.cli import shared
from gapwatch.cli.autoscale import watchdog

if TYPE_CHECKING:
    from gapwatch.autoscale.commands.run import Run


def add_to(commands: shared.Commands) -> None:
    parser = shared.add_command(
        commands,
        "run",
        _run,
        "steer the bounds of labelled HPAs on a real cluster; in shadow unless given --apply",
        """
        kubectl --context prod -n shop label hpa checkout gapwatch/domain=payments
        gapwatch autoscale run --context prod --cluster cluster.toml --prometheus http://localhost:9090
        gapwatch autoscale run ... --apply --canary internal    # with `gapwatch autoscale watchdog` beside it
        """,
    )
    parser.add_argument("--cluster", required=True, metavar="TOML", help="the node pool and the domains")
    parser.add_argument("--prometheus", required=True, metavar="URL")
    parser.add_argument("--settings", metavar="TOML", help="queries, timing and announced events")
    parser.add_argument("--apply", action="store_true", help="write bounds, and do not merely log them")
    parser.add_argument(
        "--canary", action="append", default=[], metavar="DOMAIN", help="write only here; may be repeated"
    )
    parser.add_argument("--ballast", action="store_true", help="keep nodes warm with deploy/ballast.yaml")
    parser.add_argument("--controller", metavar="NAME", help="rule or learned")
    parser.add_argument("--checkpoint", metavar="FILE", help="from `gapwatch autoscale train`")
    parser.add_argument("--forecaster", metavar="FILE", help="a forecaster.bin that an earlier run saved")
    parser.add_argument("--out", default="gapwatch-autoscale", metavar="DIR", help="for logs (%(default)s)")
    parser.add_argument("--ticks", type=int, metavar="N", help="stop after N ticks of ten seconds")
    watchdog.add_connection(parser)


def _run(args: argparse.Namespace) -> int:
    names = "prometheus settings apply canary ballast controller checkpoint forecaster out ticks"
    with watchdog.service(args) as connection:
        result = autoscale.run(
            args.cluster, **connection, **{name: getattr(args, name) for name in names.split()}
        )
    shared.show(args, result, _summary)
    if result.problems:
        return shared.BAD_INPUT
    return shared.DONE if result.managed else shared.NOT_ENOUGH_EVIDENCE


def _summary(result: "Run", **_: object) -> str:
    lines = [
        f"HPAs managed: {len(result.managed):,}. Left alone: {len(result.skipped):,}.",
        f"Ticks: {result.ticks:,}. Changes {'made' if result.applied else 'proposed'}: {result.changes:,}.",
        f"Forecaster: {result.forecaster}.",
        watchdog.ending(result) if result.applied else "This was shadow mode, so nothing was written.",
        f"The decisions are in {result.out}.",
    ]
    return "\n".join(lines)
