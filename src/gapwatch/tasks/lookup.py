"""Find a task by its id or its statement."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from gapwatch.tasks.task import Task

_WINDOW = 4  # words in the key under which a statement is filed
_SHORTEST = 20  # a statement of fewer characters has to be the whole prompt
_Key = tuple[str, ...]


def _as_number(id_: str) -> str:
    """One spelling for an id that went through a spreadsheet or a column of floats.

    >>> _as_number(" 11.0"), _as_number("007"), _as_number("1.10")
    ('11', '7', '1.10')
    """
    return re.sub(r"^(-?)0*(\d+)(\.0)?$", r"\1\2", id_.strip())


class TaskSet:
    def __init__(self, tasks: Iterable[Task], skipped: Mapping[str, int] | None = None) -> None:
        self.skipped = dict(skipped or {})  # what could not be read from the file -> how many
        self._tasks = list(tasks)
        self._by_id: dict[str, list[Task]] = defaultdict(list)
        for task in self._tasks:
            if not task.numbered:
                self._by_id[_as_number(task.id)].append(task)

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[Task]:
        return iter(self._tasks)

    def find(self, task_id: str | None, prompt: str | None) -> Task | None:
        """The task with this id, or else the one that this prompt poses. None unless exactly one fits.

        Data sets number their tasks alike, so an id does not count where the prompt poses another task.
        """
        named = self._by_id.get(_as_number(str(task_id)), []) if task_id is not None else []
        named = [task for task in named if task.id == task_id] or named
        task = _only(named)
        if not prompt or (task and any(_holds(prompt, statement) for statement in task.statements)):
            return task
        posed = self._posed(prompt)
        if task:
            other = _only(posed)
            return None if other and other.digest != task.digest else task
        return _only([task for task in posed if task in named] if named else posed)

    def _posed(self, prompt: str) -> list[Task]:
        words = prompt.split()
        text = " ".join(words)
        if text in self._by_statement:
            return self._by_statement[text]
        filed, short = self._index
        keys = filed.keys() & _windows(words)
        found = [
            each for each in (*short, *(each for key in keys for each in filed[key])) if _holds(text, each)
        ]
        # A statement that occurs only as part of a longer one is not a second match.
        whole = [
            each
            for each in found
            if not any(
                each != other and each in other and each not in text.replace(other, "\0") for other in found
            )
        ]
        return [task for each in sorted(whole) for task in self._by_statement[each]]

    @cached_property
    def _by_statement(self) -> dict[str, list[Task]]:
        tasks: dict[str, list[Task]] = {}
        for task in self._tasks:
            for statement in task.statements:
                tasks.setdefault(" ".join(statement.split()), []).append(task)
        return tasks

    @cached_property
    def _index(self) -> tuple[dict[_Key, list[str]], list[str]]:
        """Each statement under its rarest run of words, and the statements too short to have one.

        The first and last words are left out, since a template may join its own marks to them.
        """
        texts = [text for text in self._by_statement if len(text) >= _SHORTEST]
        counts = Counter(hash(key) for text in texts for key in _windows(text.split()[1:-1]))
        filed: dict[_Key, list[str]] = {}
        short = []
        for text in texts:
            if keys := list(_windows(text.split()[1:-1])):
                filed.setdefault(min(keys, key=lambda key: counts[hash(key)]), []).append(text)
            else:
                short.append(text)
        return filed, short


def _windows(words: list[str]) -> Iterator[_Key]:
    return zip(*(words[start:] for start in range(_WINDOW)), strict=False)


def _holds(text: str, statement: str) -> bool:
    """Whether the statement is in the text, and its end is not the start of a longer word or number."""
    start = text.find(statement)
    if start < 0:
        return False
    joint = text[start + len(statement) - 1 :][:2]
    return not (len(joint) == 2 and joint.isascii() and joint.isalnum())


def _only(tasks: list[Task]) -> Task | None:
    """The one task here. Rows that would give the same verdicts count as one."""
    if tasks and all(task is tasks[0] or task.digest == tasks[0].digest for task in tasks):
        return tasks[0]
    return None
