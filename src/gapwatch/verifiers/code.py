"""Run a task's tests on the code in a response, in the sandbox."""

from gapwatch.judge import Judge
from gapwatch.judge.remote import RemoteJudge
from gapwatch.tasks import TaskSet
from gapwatch.verdicts import Check, Verdict
from gapwatch.verifiers.base import Rollout


class CodeVerifier:
    def __init__(self, name: str, tasks: TaskSet, judge: Judge | RemoteJudge, threads: int) -> None:
        self.name, self.threads = name, threads
        self._tasks, self._judge = tasks, judge

    def key(self, rollout: Rollout) -> object | None:
        task = self._tasks.find(rollout["task"], rollout["prompt"])
        return task and (task.digest, self._judge.settings, rollout["response"])

    def check(self, rollout: Rollout) -> Check:
        task = self._tasks.find(rollout["task"], rollout["prompt"])
        if task is None and self._tasks.find(rollout["task"], None):
            return Check(
                Verdict.UNKNOWN,
                "the id names one task and the prompt poses another; remove the tasks' ids to join by prompt",
            )
        if task is None:
            return Check(Verdict.UNKNOWN, "no task matches this rollout")
        if rollout["response"] is None:
            return Check(Verdict.UNKNOWN, "the response was not logged")
        return self._judge.check(task, rollout["response"])
