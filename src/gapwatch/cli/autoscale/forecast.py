"""`gapwatch autoscale forecast`."""

import argparse
from typing import TYPE_CHECKING

from gapwatch import autoscale
from gapwatch.cli import shared
from gapwatch.cli.gate import EXITS

if TYPE_CHECKING:
    from gapwatch.autoscale.commands.forecast import Forecast


def add_to(commands: shared.Commands) -> None:
    parser = shared.add_command(
        commands,
        "forecast",
        _forecast,
        "measure the forecaster on the last quarter of your traffic",
        """
        gapwatch autoscale forecast traffic.csv
        gapwatch autoscale forecast traffic.csv --model tft --json
        gapwatch autoscale forecast traffic.csv --check    # exits 0 pass, 1 fail, 3 not enough evidence

        # traffic.csv, with one column of traffic or one for each domain:
        timestamp,requests
        2026-01-05 09:00,1520
        2026-01-05 09:01,1547
        """,
    )
    parser.add_argument("traffic", metavar="CSV", help="traffic by the minute; two weeks or more is best")
    parser.add_argument(
        "--model", choices=("boosted", "tft", "smoothing"), default="boosted", help="(%(default)s)"
    )
    parser.add_argument("--frozen", action="store_true", help="do not recalibrate on errors as they come in")
    parser.add_argument("--check", action="store_true", help="exit with the verdict of the forecaster's gate")


def _forecast(args: argparse.Namespace) -> int:
    result = autoscale.forecast(args.traffic, model=args.model, rolling=not args.frozen)
    shared.show(args, result, _summary)
    return EXITS[result.verdict] if args.check else shared.DONE


def _summary(result: "Forecast", *, color: bool, width: int) -> str:
    from gapwatch.report import gates, terminal
    from gapwatch.report.text import one_line

    def table(title: str, rows: dict[str, str]) -> list[terminal.Line]:
        lines = (f"  {one_line(name):<{max(map(len, rows))}}  {text}" for name, text in rows.items())
        return [(title, terminal.BOLD), *((line, "") for line in lines)]

    calibration = "rolling" if result.rolling else "frozen"
    how = (
        f"{result.forecasts:,} forecasts on the last quarter of the traffic, by the {result.model} model "
        f"with {calibration} calibration. {result.fallback_reason or ''}"
    )
    errors = {
        name: f"{found.wape:6.1%}   repeating the last value: {found.last_value_wape:.1%}"
        for name, found in result.domains.items()
    }
    shares = {name: f"{share:6.1%}  {'█' * round(share * 50)}" for name, share in result.exceedance.items()}
    blocks = [
        terminal.wrap(how, max(width, 40)),
        table("Error 15 minutes ahead (WAPE)", errors),
        table("Traffic above p80, by time of day in UTC (20% is right)", shares),
    ]
    ruling = gates.summary(result.gate, color=color, width=width)
    return f"{terminal.join(blocks, None, color=color)}\n\n{ruling}"
