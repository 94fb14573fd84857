"""`gapwatch autoscale watchdog`, and what it shares with `run`."""

import argparse
import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from gapwatch import autoscale
from gapwatch.cli import shared

if TYPE_CHECKING:
    from gapwatch.autoscale.commands.run import Run
    from gapwatch.autoscale.kube.handback import Handback


def add_to(commands: shared.Commands) -> None:
    parser = shared.add_command(
        commands,
        "watchdog",
        _watchdog,
        "restore the HPAs' own bounds when `run` stops renewing its Lease",
        """
        gapwatch autoscale watchdog --context prod
        gapwatch autoscale watchdog --context prod --once    # clean up after a controller that died
        """,
    )
    add_connection(parser)
    parser.add_argument(
        "--every", type=float, default=2, metavar="SECONDS", help="between looks at the Lease (%(default)s)"
    )
    parser.add_argument("--once", action="store_true", help="stop after restoring, or on seeing a renewal")


def add_connection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("which cluster (the current context is never assumed)")
    group.add_argument("--context", metavar="NAME", help="a context of your kubeconfig")
    group.add_argument("--kubeconfig", metavar="FILE", help="in place of the one that kubectl uses")
    group.add_argument("--in-cluster", action="store_true", help="use the pod's service account")
    group.add_argument(
        "--namespace", action="append", default=[], metavar="NAME", help="only here; may be repeated (all)"
    )
    group.add_argument(
        "--lease", default="gapwatch/autoscaler", metavar="NAMESPACE/NAME", help="(%(default)s)"
    )


@contextmanager
def service(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Log with times, stop at SIGTERM and SIGHUP, and give the arguments that name the cluster.

    The first signal lets the work under way end, since that may be a hand-back. The next is as Ctrl-C.
    """

    def end(number: int, _: object) -> None:
        signal.signal(number, signal.default_int_handler)
        threading.Thread(target=stop.set).start()  # the code that was interrupted may hold the event's lock

    stop = threading.Event()
    logging.getLogger("gapwatch").setLevel(logging.INFO)
    for handler in logging.getLogger().handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {
        number: signal.signal(number, end)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        names = "context", "kubeconfig", "in_cluster", "lease"
        yield {"namespaces": args.namespace, "stop": stop, **{name: getattr(args, name) for name in names}}
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _watchdog(args: argparse.Namespace) -> int:
    with service(args) as connection:
        result = autoscale.watchdog(**connection, every_s=args.every, once=args.once)
    shared.show(args, result, ending)
    return shared.BAD_INPUT if result.problems else shared.DONE


def ending(result: "Handback | Run", **_: object) -> str:
    lines = [f"HPAs given their owners' bounds back: {len(result.restored)}."]
    lines += [f"Not restored: {problem!r}" for problem in result.problems]
    if result.problems:
        lines.append("Once that is put right, run `gapwatch autoscale watchdog --once`.")
    return "\n".join(lines)
