"""verifiers and prime-rl, which write flat rows in their older releases and traces in their newer."""

from collections.abc import Iterator
from typing import Any

from gapwatch.findings import Source
from gapwatch.readers import columns
from gapwatch.readers.dumps import Format, Row, chat, fields, has
from gapwatch.readers.log import skip
from gapwatch.readers.values import number

_NOT_MEASURES = {"completion", "error", "eval_step", "policy_version", "timing", "tool_defs", "trajectory"}
_FAILED = "rollouts that failed before the policy wrote anything"


def _flat(record: Row, source: Source) -> Iterator[Row]:
    if record["completion"] is None:
        skip(source, _FAILED)
        return
    row = (record.get("metrics") or {}) | record  # the same metrics, nested and at the top
    text = chat(
        (message, name == "completion")
        for name, role in (("prompt", "user"), ("completion", "assistant"))
        for message in _messages(record[name], role)
    )
    yield {key: value for key, value in row.items() if key not in _NOT_MEASURES and key != "metrics"} | text


def _messages(given: Any, role: str) -> list[Row]:
    return [{"role": role, "content": given}] if isinstance(given, str) else given or []


def _traces(episode: Row, source: Source) -> Iterator[Row]:
    traces = episode.get("traces", [episode])
    skip(source, _FAILED, not traces)
    for trace in traces:
        if not number(_at(trace, "agent").get("trainable", True)):
            skip(source, "traces of agents that are not trained")
        elif not any(number(node.get("sampled")) for node in trace["nodes"]):
            skip(source, _FAILED)
        else:
            yield _trace(trace, episode, source)


def _trace(trace: Row, episode: Row, source: Source) -> Row:
    scores, total = {}, None
    for name, reward in (trace.get("rewards") or {}).items():
        given = reward if isinstance(reward, dict) else {"score": reward}  # a bare number is already weighted
        scores[name], weight = number(given["score"]), number(given.get("weight", 1))
        if weight and f"rewards.{name}" not in source.components:
            source.components.append(f"rewards.{name}")
        if weight and scores[name] is not None:
            total = (total or 0) + scores[name] * weight
    info, run = _at(trace, "info"), _at(episode, "run")
    env = _at(episode, "env").get("id") or info.get("env_name") or trace.get("env_name")
    step = _at(run, "work").get("step", run.get("step"))
    return {
        **({} if step is None else {"step": step}),
        "id": trace.get("id"),
        "group_id": _at(episode, "group").get("id") or info.get("group_id") or trace.get("group_id"),
        "task_id": _at(_at(episode, "task"), "data").get("idx"),
        "reward": total,
        "env": env,
        "agent": _at(trace, "agent").get("name"),
        "stop_condition": trace.get("stop_condition"),
        # The nodes form a tree. Each is taken once, so a turn that several branches share counts once.
        **chat((node["message"], bool(number(node.get("sampled")))) for node in trace["nodes"]),
        **fields("rewards", scores),
        **fields("metrics", trace.get("metrics")),
    }


def _at(record: Row, key: str) -> Row:
    return found if isinstance(found := record.get(key), dict) else {}


def _is_trace(record: Row) -> bool:
    return "id" in record and ("nodes" in record or isinstance(record.get("traces"), list))


def _is_flat(record: Row) -> bool:
    stepped = any(columns.find(name, record) for name in columns.NAMES["step"])  # then it is a plain table
    return has("prompt", "completion", "reward", "example_id")(record) and not stepped


_STEP = r"/step_(?P<step>\d+)/"
FORMATS = (
    Format("verifiers", r"(?<!/all)(?<!/effective)/traces\.jsonl", _is_trace, _traces),
    Format("verifiers", r"/results\.jsonl", _is_flat, _flat),
    # `all` is read, and not `effective`: a habit that a whole group shares gets that group filtered out.
    Format("prime-rl", _STEP + r"(train|eval)/(all|(?P<spare>effective))/traces\.jsonl", _is_trace, _traces),
    Format("prime-rl", _STEP + r"(train|eval)_rollouts[^/]*\.jsonl", _is_flat, _flat, overwrites=True),
)
