"""`gapwatch seal` and `gapwatch gate`."""

import argparse

import gapwatch
from gapwatch.cli import shared

EXITS = {"pass": shared.DONE, "fail": shared.GATE_FAILED, "unknown": shared.NOT_ENOUGH_EVIDENCE}


def add_to(commands: shared.Commands) -> None:
    parser = shared.add_command(
        commands,
        "seal",
        _seal,
        "fix a file of gates before the run, by recording its hash and the time",
        "gapwatch seal gates.toml    # writes gates.toml.seal; commit both",
    )
    parser.add_argument("file", metavar="FILE", help="a TOML file of gates")
    parser.add_argument("--force", action="store_true", help="seal a changed file; rulings will say so")

    parser = shared.add_command(
        commands,
        "gate",
        _gate,
        "judge a run against a file of gates, slice by slice",
        """
        gapwatch gate outputs/ --gates gates.toml    # exits 0 pass, 1 fail, 3 not enough evidence
        gapwatch gate log.csv --gates gates.toml --out audit    # with a report
        gapwatch gate gapwatch-audit --gates gates.toml    # after scan and verify

        # gates.toml:
        [[gate]]
        name = "p80 is calibrated"
        metric = "exceeded"
        min = 0.15
        max = 0.25
        """,
    )
    parser.add_argument("path", metavar="PATH", help="a run, or an audit folder that scan wrote")
    parser.add_argument("--gates", required=True, metavar="FILE", help="a TOML file of gates")
    parser.add_argument("--out", metavar="DIR", help="save an audit of the run, with a report")
    shared.add_pairs(
        parser, "--column", "ROLE=NAME", "the column to take for a role, such as episode or time"
    )
    parser.add_argument(
        "--alpha", type=float, default=0.05, help="the chance of a wrong pass or failure (%(default)s)"
    )


def _seal(args: argparse.Namespace) -> int:
    seal = gapwatch.seal(args.file, force=args.force)
    told = f"Sealed on {seal.sealed_at:%Y-%m-%d %H:%M %Z}. Keep {args.file}.seal beside the file."
    shared.show(args, seal, lambda *_, **__: told)
    return shared.DONE


def _gate(args: argparse.Namespace) -> int:
    from gapwatch.report.gates import summary

    ruling = gapwatch.gate(args.path, args.gates, out=args.out, columns=dict(args.column), alpha=args.alpha)
    shared.show(args, ruling, summary)
    return EXITS[ruling.verdict]
