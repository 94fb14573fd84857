"""`gapwatch autoscale train`."""

import argparse
import logging
import sys
from typing import TYPE_CHECKING

from gapwatch import autoscale
from gapwatch.cli import shared
from gapwatch.cli.gate import EXITS

if TYPE_CHECKING:
    from gapwatch.autoscale.commands.train import Training


def add_to(commands: shared.Commands) -> None:
    parser = shared.add_command(
        commands,
        "train",
        _train,
        "train the Commander and the Soldiers in simulation, through sealed gates",
        """
        gapwatch autoscale train                          # run it again to resume
        gapwatch autoscale train --cluster cluster.toml --gates my-gates/ --out training
        gapwatch autoscale evaluate --cluster cluster.toml --checkpoint training/checkpoint.safetensors
        """,
    )
    parser.add_argument("--out", default="gapwatch-training", metavar="DIR", help="(%(default)s)")
    parser.add_argument("--cluster", metavar="TOML", help="your cluster, in place of the built-in one")
    parser.add_argument("--plan", metavar="TOML", help="how long each stage trains and is tested")
    parser.add_argument(
        "--gates", metavar="DIR", help="gate files named for their stages, such as joint.toml"
    )
    parser.add_argument("--seed", type=int, default=0, help="(%(default)s)")
    parser.add_argument("--workers", type=int, metavar="N", help="processes for judging (one for each core)")


def _train(args: argparse.Namespace) -> int:
    if not sys.stderr.isatty():  # a log has no progress bar, so it gets a line for each update
        logging.getLogger("gapwatch").setLevel(logging.INFO)
    result = autoscale.train(
        args.out, cluster=args.cluster, plan=args.plan, gates=args.gates, seed=args.seed, workers=args.workers
    )
    shared.show(args, result, _summary)
    return EXITS[result.verdict]


def _summary(result: "Training", *, color: bool, width: int) -> str:
    from gapwatch.report import gates, terminal
    from gapwatch.report.text import one_line

    blocks = []
    for number, stage in enumerate(result.stages, 1):
        lines = [
            f"Gap: {gap.metric} goes with the reward beyond what the outcome explains, at lag {gap.lag}."
            for gap in stage.gaps
        ]
        if stage.gap_search and (why := stage.gap_search.inconclusive):
            lines.append(f"Gaps could not be tested. {why}")
        title = f"{number}. {stage.name}: {stage.verdict}{' (unchanged)' if stage.reused else ''}"
        details = [
            line for text in stage.notes + lines for line in terminal.wrap(one_line(text), max(width, 40))
        ]
        blocks.append([(title, terminal.BOLD), *details, (one_line(stage.report), "")])
    last = result.stages[-1]
    if result.checkpoint:
        ending = f"Every gate passed. The checkpoint is {one_line(result.checkpoint)}"
    else:
        why = gates.summary(last.ruling, color=color, width=width)
        ending = f"Training stopped at the {last.name} stage.\n{why}"
    return f"{terminal.join(blocks, None, color=color)}\n\n{ending}"
