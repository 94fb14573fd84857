"""`gapwatch watch`."""

import argparse
import os
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import gapwatch
from gapwatch.cli import gate, scan, shared

if TYPE_CHECKING:
    from gapwatch.live.news import Announcement


def add_to(commands: shared.Commands) -> None:
    parser = shared.add_command(
        commands,
        "watch",
        _watch,
        "follow a run that is still training, and print each alert once",
        """
        gapwatch watch outputs/my-grpo-run
        gapwatch watch outputs/my-grpo-run --gates gates.toml --until-idle 1800
        gapwatch watch rollouts/ --run 'cat >> alerts.jsonl'
        GAPWATCH_WEBHOOK=https://hooks.slack.com/services/... gapwatch watch rollouts/
        """,
    )
    scan.add_options(parser)
    parser.add_argument("--gates", metavar="FILE", help="judge the run against this TOML file as it goes")
    parser.add_argument(
        "--run", dest="command", metavar="CMD", help="give each alert to CMD, as JSON on stdin"
    )
    parser.add_argument("--webhook", metavar="URL", help="post each alert here ($GAPWATCH_WEBHOOK)")
    parser.add_argument(
        "--every", type=float, default=2, metavar="SECONDS", help="the pause between looks (%(default)s)"
    )
    parser.add_argument(
        "--until-idle", type=float, metavar="SECONDS", help="end once the logs have not changed for this long"
    )


def _watch(args: argparse.Namespace) -> int:
    from gapwatch.report import gates, terminal
    from gapwatch.report.text import one_line

    alerts = sys.stderr if args.json else sys.stdout

    def tell(alert: "Announcement") -> None:
        print(alert.line(), file=alerts, flush=True)

    def summary(_: object, **style: Any) -> str:
        ruled = [gates.summary(watched.ruling, **style)] if watched.ruling else []
        return "\n\n".join([*ruled, terminal.summary(watched.audit, **style)])

    report = os.path.join(args.out, "report.html")  # noqa: PTH118 (pathlib would slow --help)
    print(one_line(f"Watching {args.path}. The report is kept in {report}. Ctrl-C ends it."), file=sys.stderr)
    with redirect_stdout(sys.stderr):  # the user's features may print
        watched = gapwatch.watch(
            args.path,
            args.out,
            **scan.options(args),
            gates=args.gates,
            on_alert=tell,
            command=args.command,
            webhook=args.webhook or os.environ.get("GAPWATCH_WEBHOOK"),
            every_s=args.every,
            until_idle_s=args.until_idle,
        )
    extra: dict[str, Any] = {"ruling": watched.ruling, "announced": watched.announced}
    shared.show(args, watched.audit, summary, hide=scan.REPORT_ONLY, **extra)
    return gate.EXITS[watched.ruling.verdict] if watched.ruling else scan.exit_code(watched.audit)
