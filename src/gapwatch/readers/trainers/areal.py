"""AReaL, which appends each prompt's group to a file in the folder of a policy version."""

from collections.abc import Iterator

from gapwatch.findings import Source
from gapwatch.readers import templates
from gapwatch.readers.dumps import Format, Row, has


def _rows(record: Row, source: Source) -> Iterator[Row]:
    prompt, response = record["prompt"], record["completion"]
    whole = prompt + response
    starts = templates.turn_starts(whole) or [len(prompt)]
    if starts[0] < len(prompt) and (starts[-1] > len(prompt) or not templates.awaits_reply(prompt)):
        # AReaL counts back by the number of trained tokens, which lands too late if there are several turns.
        prompt, response = whole[: starts[0]], whole[starts[0] :]
    yield {
        "step": record["tail_version"],
        # `task_id` counts submissions, so it names no task, and after a restart it can name another prompt.
        "group_id": f"{record['task_id']} {whole[: starts[0]]}",
        "prompt": prompt,
        "response": response,
        "reward": record["reward"],
    }


FORMAT = Format(
    "areal",
    r"/[^/]+/(?P<step>\d+)/\d+\.jsonl",
    has("task_id", "tail_version", "prompt", "completion"),
    _rows,
    own_text=False,
)
