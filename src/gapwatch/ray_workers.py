"""Workers on an existing Ray cluster. They share no file and no cache with this process."""

import logging
import pickle
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from gapwatch.errors import GapwatchError, InputError
from gapwatch.parallel import Arguments, Result, WorkerLost, Workers

try:
    import ray
    from ray import cloudpickle
except ModuleNotFoundError as error:
    raise GapwatchError("--ray needs an extra: pip install 'gapwatch[ray]'") from error

RETRIES = 3
PATIENCE_S = 30
_RUN_ON_WORKERS = ("features/**/*", "judge/**/*", "sandbox/**/*", "tasks/task", "layout", "run", "verdicts")


@cache
def _fingerprint() -> str:
    home = Path(__file__).parent
    files = sorted(file for pattern in _RUN_ON_WORKERS for file in home.glob(f"{pattern}.py"))
    return sha256("".join(file.read_text(encoding="utf-8") for file in files).encode()).hexdigest()


def _serve(fingerprint: str, request: bytes) -> bytes:
    """Both ways travel as pickles: Ray would make arrays read-only, and Numba compile again for those."""
    if fingerprint != _fingerprint():
        raise GapwatchError(
            f"The Ray node {socket.gethostname()} has another version of gapwatch. Install this one on it."
        )
    work, arguments = pickle.loads(request)
    return pickle.dumps(work(*arguments), protocol=5)


class RayWorkers(Workers):
    def __init__(self) -> None:
        # As a closure, Ray sends it whole, so that a node without gapwatch fails with an import error.
        def serve(fingerprint: str, request: bytes) -> bytes:
            from gapwatch.ray_workers import _serve

            return _serve(fingerprint, request)

        self._task = ray.remote(num_cpus=1, max_retries=RETRIES)(serve)
        self._abandoned = threading.Event()
        self._may_warn = threading.Lock()
        self._heard = time.monotonic()

    def slots(self, most: int) -> int:
        return min(max(int(ray.cluster_resources().get("CPU", 0)), 2), most)

    def call(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        try:
            request = cloudpickle.dumps((work, arguments), protocol=5)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"A feature's function cannot be sent to Ray's workers: {error}. "
                "Make it use no open file, lock or connection from outside itself."
            ) from error
        reply = self._task.remote(_fingerprint(), request)
        self._wait(reply)
        try:
            return cast(Result, pickle.loads(ray.get(reply)))
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, ImportError):
                raise GapwatchError(
                    f"A Ray node failed: {error.cause}. Install that on every node."
                ) from error
            raise error.cause from error
        except ray.exceptions.RayError as error:
            raise WorkerLost(
                f"Ray lost the same piece of work {RETRIES + 1} times ({type(error).__name__}). "
                "Check the nodes' memory and Ray's logs, or run without --ray."
            ) from error

    def _wait(self, reply: Any) -> None:
        while not ray.wait([reply], timeout=0.2)[0]:
            if self._abandoned.is_set():
                ray.cancel(reply)
                raise GapwatchError("The work was abandoned.")
            if time.monotonic() - self._heard > PATIENCE_S and self._may_warn.acquire(blocking=False):
                logging.getLogger("gapwatch").warning(
                    "Ray has returned nothing for %d s, and has %g of %g CPUs free. Still waiting.",
                    PATIENCE_S,
                    *(cpus.get("CPU", 0) for cpus in (ray.available_resources(), ray.cluster_resources())),
                )
        self._heard = time.monotonic()

    def abandon(self) -> None:
        self._abandoned.set()


@contextmanager
def connect(address: str, functions: Iterable[object]) -> Iterator[RayWorkers]:
    """Join a cluster, unless this process already has. The modules of `functions` travel with the work."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            _join(address)
            stack.callback(ray.shutdown)
        for name in {getattr(function, "__module__", "") for function in functions}:
            file = Path(getattr(module := sys.modules.get(name), "__file__", None) or sys.prefix)
            if not any(map(file.is_relative_to, (sys.prefix, sys.base_prefix))):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        workers = RayWorkers()
        stack.callback(workers.abandon)
        yield workers


def _join(address: str) -> None:
    try:
        if address != "auto":
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("it has no host and port")
            # Ray would go on trying for minutes.
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"Could not join a Ray cluster at {address!r}: {str(error).rstrip('.')}. "
            "Give the HOST:PORT that `ray start --head` printed, or `auto` on one of its nodes."
        ) from error
