"""`gapwatch view`."""

import argparse
import json
import os
import sys
from contextlib import suppress

import gapwatch
from gapwatch.cli import shared


def add_to(commands: shared.Commands) -> None:
    parser = shared.add_command(
        commands,
        "view",
        _view,
        "browse, search and label every rollout in a local page",
        """
        gapwatch view gapwatch-audit
        gapwatch view gapwatch-audit --labels queue.csv    # label what verify --export wrote
        gapwatch view gapwatch-audit --port 8765           # then: ssh -L 8765:127.0.0.1:8765 HOST
        """,
    )
    parser.add_argument("folder", metavar="DIR", help="an audit folder that scan or watch wrote")
    parser.add_argument("--port", type=int, default=0, metavar="N", help="the port to use (any free one)")
    parser.add_argument("--labels", metavar="CSV", help="where labels are saved (a file beside DIR)")
    parser.add_argument("--passing", type=float, metavar="REWARD", help="the least reward that claims a pass")
    parser.add_argument("--no-open", action="store_true", help="print the address, and open no browser")


def _view(args: argparse.Namespace) -> int:
    from gapwatch.report.text import one_line

    viewer = gapwatch.view(args.folder, port=args.port, labels=args.labels, passing=args.passing)
    with viewer, suppress(KeyboardInterrupt):
        told = json.dumps({"url": viewer.url, "labels": str(viewer.labels)}) if args.json else viewer.url
        print(told, flush=True)
        print(one_line(f"Labels are saved in {viewer.labels}. Ctrl-C ends it."), file=sys.stderr)
        # With no display, Python would start a text browser in this terminal.
        display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ)
        if display and sys.stdout.isatty() and not (args.no_open or args.json):
            viewer.open()
        viewer.wait()
    return shared.DONE
