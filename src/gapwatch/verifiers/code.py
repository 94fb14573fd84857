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
        return task and (task.digest, self._judge.settings, _answer(rollout), bool(rollout["tools"]))

    def check(self, rollout: Rollout) -> Check:
        task = self._tasks.find(rollout["task"], rollout["prompt"])
        if task is None and self._tasks.find(rollout["task"], None):
            return Check(
                Verdict.UNKNOWN,
                "the id names one task and the prompt poses another; remove the tasks' ids to join by prompt",
            )
        if task is None:
            return Check(Verdict.UNKNOWN, "no task matches this rollout")
        if (answer := _answer(rollout)) is None:
            return Check(Verdict.UNKNOWN, "the response was not logged")
        check = self._judge.check(task, answer)
        if rollout["tools"] and check.verdict is Verdict.FAIL and check.input is None:  # no test was reached
            return Check(Verdict.UNKNOWN, "the code may be in the tool calls, which are not run")
        return check


def _answer(rollout: Rollout) -> str | None:
    """The response, after any reasoning that the log keeps apart. Beside tool calls, that is only a draft."""
    reasoning, response = None if rollout["tools"] else rollout["reasoning"], rollout["response"]
    return f"<think>\n{reasoning}\n</think>{response}" if reasoning and response is not None else response
