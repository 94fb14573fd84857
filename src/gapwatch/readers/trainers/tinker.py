"""tinker-cookbook's rollout summaries, which hold text only if the environment logs it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from gapwatch.findings import Source
from gapwatch.readers.dumps import Format, Row, fields, has
from gapwatch.readers.log import note
from gapwatch.readers.values import number


def _rows(record: Row, source: Source) -> Iterator[Row]:
    said, calls, measured = [], [], defaultdict[str, list[float]](list)
    for turn in record["steps"]:
        logs = turn.get("logs") or {}
        said += [logs["assistant_content"]] if "assistant_content" in logs else []
        calls += [call.replace("\n", "\\n") for k, call in logs.items() if re.fullmatch(r"tool_call_\d+", k)]
        for name, value in (turn.get("metrics") or {}).items():
            measured[name] += [found] if isinstance(found := number(value), int | float) else []
    if not (said or calls):
        note(
            source, "Some rollouts have no text. An environment can put it in `logs`, as `assistant_content`."
        )
    means = {name: sum(found) / len(found) for name, found in measured.items() if found}
    yield {
        "step": record["iteration"],
        **{key: record[key] for key in ("group_idx", "total_reward")},
        **({"response": "\n\n".join(said), "tool_calls": "\n".join(calls) or None} if said or calls else {}),
        "tags": ", ".join(record.get("tags") or []),
        "turns": len(record["steps"]),
        **fields("metrics", means | (record.get("trajectory_metrics") or {})),
    }


FORMAT = Format(
    "tinker-cookbook",
    r"/iteration_(?P<step>\d+)/(train|eval_[^/]*)_rollout_summaries\.jsonl",
    has("iteration", "group_idx", "traj_idx", "total_reward", "steps"),
    _rows,
    {"group": "group_idx"},
    overwrites=True,
)
