"""`gapwatch autoscale evaluate`."""

import argparse
import logging
import sys

from gapwatch import autoscale
from gapwatch.cli import shared


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_to(commands: shared.Commands) -> None:
    parser = shared.add_command(
        commands,
        "evaluate",
        _evaluate,
        "compare the controllers with HPA on the same simulated episodes",
        """
        gapwatch autoscale evaluate
        gapwatch autoscale evaluate --cluster cluster.toml --traffic traffic.csv --seeds 30
        gapwatch autoscale evaluate --controllers rule --scenarios ordinary,sale --json
        gapwatch scan gapwatch-evaluation/rule-cluster.parquet    # the logs are runs
        """,
    )
    parser.add_argument(
        "--out", default="gapwatch-evaluation", metavar="DIR", help="for the report and logs (%(default)s)"
    )
    parser.add_argument("--cluster", metavar="TOML", help="your cluster, in place of the built-in one")
    parser.add_argument("--traffic", metavar="CSV", help="your traffic by the minute, in place of generated")
    parser.add_argument("--checkpoint", metavar="FILE", help="for `learned`, in place of the one that ships")
    parser.add_argument(
        "--controllers", type=_names, metavar="A,B", help="of hpa_tuned, rule and learned, beside hpa (all)"
    )
    parser.add_argument(
        "--scenarios",
        type=_names,
        metavar="A,B",
        help="of ordinary, surge, sale, shock, and the default set: flash, double_spike, outage, early_sale",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the first seed (%(default)s)")
    parser.add_argument(
        "--seeds", type=int, default=10, metavar="N", help="episodes of each scenario (%(default)s)"
    )
    parser.add_argument("--workers", type=int, metavar="N", help="the most processes (one for each core)")


def _evaluate(args: argparse.Namespace) -> int:
    evaluate = autoscale.evaluate  # first, so that a missing extra gets its message
    from gapwatch.autoscale.evaluation.tables import summary

    if not sys.stderr.isatty():  # a log has no progress bar, so it gets a line now and then
        logging.getLogger("gapwatch").setLevel(logging.INFO)
    result = evaluate(
        args.out,
        cluster=args.cluster,
        traffic=args.traffic,
        checkpoint=args.checkpoint,
        controllers=args.controllers,
        scenarios=args.scenarios,
        seed=args.seed,
        seeds=args.seeds,
        workers=args.workers,
    )
    shared.show(args, result, summary)
    return shared.DONE
