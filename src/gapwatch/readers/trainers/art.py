"""OpenPipe ART's trajectories: Parquet with one a row, or older JSONL with one group a line."""

from collections.abc import Iterator
from typing import Any

from gapwatch.findings import Source
from gapwatch.readers.dumps import Format, Row, chat, fields, has
from gapwatch.readers.frames import parse_json
from gapwatch.readers.log import note, skip
from gapwatch.readers.values import number


def _rows(record: Row, source: Source) -> Iterator[Row]:
    for row in record.get("trajectories", [record]):
        whole = _parsed(row.get("trajectory_json")) or row
        if not (turns := list(_turns(whole))):
            skip(source, "empty groups and trajectories")
            continue
        metrics = _parsed(row.get("metrics")) or {}
        if "independent_reward" in metrics:
            note(
                source,
                "RULER's reward compares siblings, and shows no trend over training. The reward from "
                "before it is the metric metrics.independent_reward.",
            )
        marked = any(own for _, own in turns)  # with none marked, the roles are all there is to go by
        yield {
            "group_index": row.get("group_index"),
            "reward": row.get("reward"),
            **chat((message, own or not marked) for message, own in turns),
            **fields("metrics", metrics),
            # Metadata often holds the step or a seed, which would pass for a metric that moves.
            **fields(
                "metadata", {k: v for k, v in _parsed(row.get("metadata") or {}).items() if _is_label(v)}
            ),
        }


def _parsed(value: Any) -> Any:
    return parse_json(value) if isinstance(value, str) else value


def _is_label(value: Any) -> bool:
    return isinstance(value, str | bool)


def _turns(trajectory: Row) -> Iterator[tuple[Row, bool]]:
    for message in trajectory.get("messages") or []:
        yield message, bool(number(message.get("trainable")))
    for history in (trajectory, *trajectory.get("additional_histories", [])):
        for item in history.get("messages_and_choices", []):
            yield (item["message"], True) if "finish_reason" in item else (item, False)
    exchanges = [one for some in trajectory.get("exchanges", {}).values() for one in some]
    for exchange in sorted(exchanges, key=lambda one: one.get("start_time", "")):
        request, response = exchange["request"], exchange["response"]
        asked = request.get("messages") or request.get("input") or request.get("prompt") or []
        for message in asked if isinstance(asked, list) else [asked]:
            yield (message if isinstance(message, dict) else {"content": message}), False
        # The Chat Completions, Completions, Responses and Messages APIs, in that order.
        for item in response.get("choices", [])[:1] or response.get("output") or [response]:
            parts = item.get("content") or item.get("summary") or item.get("text") or [item]
            if item.get("type") == "reasoning":
                parts = [{"type": "reasoning", "text": part.get("text")} for part in parts]
            yield item.get("message") or {"content": parts}, True


FORMAT = Format(
    "art",
    r"/[^/]+/(?P<step>\d{4,})\.(parquet|jsonl)",
    lambda record: (
        has("group_index", "reward", "metrics", "messages")(record)
        or (isinstance(record.get("trajectories"), list) and "step" not in record)
    ),
    _rows,
    overwrites=True,
)
