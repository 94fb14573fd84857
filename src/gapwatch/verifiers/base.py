"""What every verifier offers."""

from typing import Protocol, TypedDict

from gapwatch.verdicts import Check


class Rollout(TypedDict):
    """What a verifier is given."""

    id: str
    step: int
    task: str | None
    reward: float | None
    prompt: str | None
    response: str | None
    reasoning: str | None
    tools: str | None


class Verifier(Protocol):
    name: str
    threads: int

    def key(self, rollout: Rollout) -> object | None:
        """All that decides the verdict, in a form that JSON can hold. None if it must not be saved."""

    def check(self, rollout: Rollout) -> Check: ...
