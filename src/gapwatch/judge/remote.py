"""A judge whose checks run on workers, each in that worker's own sandbox."""

from functools import cache

from gapwatch.judge.checker import Judge
from gapwatch.parallel import WorkerLost, Workers
from gapwatch.sandbox import Limits, NoIsolation
from gapwatch.tasks import Task
from gapwatch.verdicts import Check, Verdict


class RemoteJudge:
    """`like` gives the limits. It is never entered, so this machine needs no sandbox."""

    def __init__(self, like: Judge, workers: Workers) -> None:
        self.settings, self._limits, self._workers = like.settings, like.limits, workers

    def check(self, task: Task, response: str) -> Check:
        try:
            return self._workers.call(_check, self._limits, self.settings, task, response)
        except WorkerLost:
            return Check(Verdict.UNKNOWN, "every worker that took this case was lost")


@cache
def _judge(limits: Limits) -> Judge | str:
    """This worker's judge, or why it has none. The sandbox's processes end when the worker's does."""
    try:
        return Judge(limits.seconds, limits.megabytes).__enter__()
    except NoIsolation as error:
        return f"the worker has no sandbox: {error.args[0]}"


def _check(limits: Limits, settings: str, task: Task, response: str) -> Check:
    judge = _judge(limits)
    if isinstance(judge, str):
        return Check(Verdict.UNKNOWN, judge)
    if judge.settings != settings:  # verdicts are saved under the caller's settings
        return Check(Verdict.UNKNOWN, f"the worker has ({judge.settings}) and the driver has ({settings})")
    return judge.check(task, response)
