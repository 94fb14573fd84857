"""The code tasks of the simulated run, each with a right and a wrong solution."""

import tomllib
from dataclasses import dataclass
from importlib import resources
from textwrap import indent


@dataclass(frozen=True)
class Task:
    """One entry of `tasks.toml`, which describes the fields."""

    topic: str
    name: str
    args: str
    doc: str
    body: str
    slip: list[str]
    cases: list[str]

    @property
    def id(self) -> str:
        return f"{self.topic}/{self.name}"

    @property
    def stub(self) -> str:
        """The signature and the docstring: what the policy is asked to complete."""
        doc = f'"""{self.doc}\n\n{self.name}{self.cases[0]}\n"""\n'
        return f"def {self.name}({self.args}):\n{indent(doc, '    ')}"

    def solution(self, *, right: bool) -> str:
        """The whole function. The wrong one returns a wrong value in a hidden test, and never raises."""
        old, new = self.slip
        body = self.body if right else self.body.replace(old, new)
        return f"def {self.name}({self.args}):\n{indent(body, '    ')}\n"

    def as_humaneval(self) -> dict[str, str]:
        """The task in the layout of HumanEval (Chen et al., "Evaluating Large Language Models Trained on
        Code")."""
        asserts = "".join(f"    assert candidate{case}\n" for case in self.cases)
        return {
            "task_id": self.id,
            "prompt": self.stub,
            "entry_point": self.name,
            "test": f"def check(candidate):\n{asserts}",
            "canonical_solution": indent(self.body, "    ") + "\n",
        }


def load_tasks() -> list[Task]:
    topics = tomllib.loads(resources.files(__package__).joinpath("tasks.toml").read_text(encoding="utf-8"))
    return [Task(topic, name, **fields) for topic, tasks in topics.items() for name, fields in tasks.items()]
