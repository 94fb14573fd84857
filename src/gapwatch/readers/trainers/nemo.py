"""NeMo-RL, which wraps each value in a list and logs training messages without their roles."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, TypedDict

from gapwatch.findings import Source
from gapwatch.readers.dumps import Format, Row, chat, fields, has
from gapwatch.readers.values import number, whole


class _Record(TypedDict, total=False):
    content: Any
    rewards: Any
    filtered_rewards: Any
    token_loss_mask: Any
    input_lengths: Any
    agent_ref: Any


def _rows(record: Row, source: Source) -> Iterator[Row]:
    (content,) = record["content"]
    # With dynamic sampling, `rewards` belongs to other rollouts than the text.
    (reward,) = record.get("filtered_rewards") or record["rewards"]
    if all(isinstance(message, dict) for message in content):
        text = chat((message, True) for message in content)
    else:
        (mask,), (length,) = record.get("token_loss_mask", [[]]), record.get("input_lengths", [None])
        mask = mask[: whole(length)]
        own = _policy_turns(content, list(map(number, mask)) if mask and isinstance(mask[0], str) else mask)
        text = chat(({"content": said}, place in own) for place, said in enumerate(content))
    yield text | {"reward": reward} | fields("agent_ref", record.get("agent_ref", [None])[0])


def _policy_turns(content: list[str], mask: list[int]) -> range:
    """Which messages the policy wrote. They alternate with the environment's, one to each stretch of mask.

    >>> list(_policy_turns(["Be brief.", "2+3?", "5", "correct"], [0, 0, 1, 0]))
    [2]
    """
    turns, count = sum(1 for trained, _ in groupby(mask) if trained), len(content)
    if not turns or count <= 2 * turns:
        return range(1, count, 2)
    answered, unanswered = range(count - 2 * turns, count, 2), range(count - 2 * turns + 1, count, 2)
    if not mask[-1]:
        return answered
    # At the length limit, the environment's reply keeps its text and loses its tokens.
    share, size = sum(mask) / len(mask), sum(map(len, content))
    return min(answered, unanswered, key=lambda own: abs(sum(len(content[i]) for i in own) - share * size))


FORMAT = Format(
    "nemo-rl",
    r"/(train|val)_data_step(?P<step>\d+)\.jsonl",
    lambda record: has("content", "rewards", "idx")(record) and isinstance(record["rewards"], list),
    _rows,
    shape=_Record,
    overwrites=True,
    launches=r"exp_\d+",
)
