"""`gapwatch autoscale`, a group of commands."""

from gapwatch.cli import shared
from gapwatch.cli.autoscale import evaluate, forecast, run, train, watchdog


def add_to(commands: shared.Commands) -> None:
    parser = commands.add_parser(
        "autoscale",
        help="forecast traffic and scale a Kubernetes cluster ahead of it",
        description="Forecast traffic and scale a Kubernetes cluster ahead of it.",
        epilog="These commands need an extra: pip install 'gapwatch[autoscale]'",
    )
    group = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (evaluate, forecast, train, run, watchdog):
        module.add_to(group)
