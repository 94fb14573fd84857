"""Text out of a column of strings or of chat messages."""

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from gapwatch.findings import Source
from gapwatch.readers.frames import is_json, parse_json, strings, to_json
from gapwatch.readers.log import note

_POLICY = ("assistant", "model", "gpt", "ai")
_OTHERS = ("system", "developer", "user", "human", "tool", "function", "ipython", "observation", "context")
_UNKNOWN = "do not count as the policy's. If it wrote them, change their role to `assistant`."
_SERIALISED = r"""^\s*\[\s*(\]\s*$|\{\s*["']\w+["']\s*:)"""
_SPEAKER = rf"""(?i)["'](role|from)["']\s*:\s*["']\s*({"|".join(_POLICY + _OTHERS)})\b"""


class Turns(NamedTuple):
    prompt: str | None  # what came before the policy's first turn
    response: str | None
    reasoning: str | None
    tools: str | None


def texts(column: pl.Series, role: str, source: Source) -> dict[str, pl.Series]:
    """The text columns that this one gives. A response made of messages can give all four."""
    cells = _cells(column)
    if cells is None:
        return {role: column.cast(pl.String)}
    if role == "response":
        unknown: set[str] = set()
        turns = [split(cell, unknown) for cell in cells]
        if unknown and not any(_UNKNOWN in said for said in source.notes):
            note(source, f"Messages from {min(unknown)[:40]!r} {_UNKNOWN}")
        return {name: strings(name, [turn[i] for turn in turns]) for i, name in enumerate(Turns._fields)}
    render = _calls if role == "tools" else _transcript
    return {role: strings(role, [None if cell is None else render(cell) for cell in cells])}


def _cells(column: pl.Series) -> list[Any] | None:
    """The column as Python values, or None if it is plain text."""
    dtype = column.dtype
    if dtype == pl.String:
        # Tables that hold only strings, as CSV does, carry a list of messages in its printed form.
        listed = column.str.contains(_SERIALISED)
        if 2 * listed.sum() < (column != "").sum():
            return None
        lists = column.filter(listed & (column.str.len_bytes() > 2))
        if 2 * lists.str.contains(_SPEAKER).sum() <= len(lists):  # the policy's own JSON
            return None
        return [
            _unprint(cell) if is_list else cell or None for cell, is_list in zip(column, listed, strict=True)
        ]
    if dtype == pl.Binary:
        return [None if cell is None else cell.decode(errors="replace") for cell in column]
    if dtype.is_nested() or is_json(dtype) or dtype == pl.Object:
        cells = column.to_list()
        return [_decode(cell, dtype) for cell in cells] if "arrow.json" in repr(dtype) else cells
    return None


def _unprint(cell: str) -> Any:
    for parse in (parse_json, ast.literal_eval):
        try:
            return parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell


def _decode(value: Any, dtype: Any) -> Any:
    """Parse the parts of a value that its Arrow type marks as JSON."""
    if value is None:
        return None
    if is_json(dtype):
        try:
            parsed = parse_json(value)
        except ValueError:
            return value
        # `datasets` stores text that is already valid JSON as it is, so a bare 42 was the text "42".
        return parsed if isinstance(parsed, str | list | dict) else value
    if isinstance(dtype, pl.List | pl.Array):
        return [_decode(item, dtype.inner) for item in value]
    if isinstance(dtype, pl.Struct):
        return {field.name: _decode(value[field.name], field.dtype) for field in dtype.fields}
    return value


def split(cell: Any, unknown: set[str] | None = None) -> Turns:
    """Separate what the policy wrote from what it was told. Roles that are not known go into `unknown`.

    >>> split([{"role": "user", "content": "2+3?"}, {"role": "assistant", "content": "5"}])
    Turns(prompt='2+3?', response='5', reasoning=None, tools=None)
    """
    if cell is None or isinstance(cell, str):
        return Turns(None, cell, None, None)
    prompt, said, thought, calls = (list[str]() for _ in range(4))
    started = False
    for message in _messages(cell):
        if (role := _role(message)) not in _POLICY:
            if role not in _OTHERS and unknown is not None:
                unknown.add(role)
            if not started:
                prompt.append(_transcript(message))
            continue
        started = True
        for kind, text in _parts(message):
            (said if kind == "text" else thought if kind == "reasoning" else calls).append(text)
    response = _join(said) if started else None
    return Turns(_join(prompt) or None, response, _join(thought) or None, _join(calls, "\n") or None)


def _role(message: dict[str, Any]) -> str:
    """LangChain gives the speaker as the `type`. An item that names none is the policy's."""
    kind = message.get("type")
    role = message.get("role") or message.get("from") or (kind if kind in _OTHERS else "assistant")
    return str(role).strip(" \t\n\xa0.:").lower()


def _join(pieces: list[str], between: str = "\n\n") -> str:
    return between.join(filter(None, pieces))


def _messages(cell: Any) -> Iterator[dict[str, Any]]:
    for item in cell if isinstance(cell, list) else [cell]:
        if isinstance(item, dict) and item.keys() & {"role", "from", "content", "tool_calls"}:
            yield item
        elif isinstance(item, dict) and str(item.get("type")).endswith("_call_output"):  # the Responses API
            yield {"role": "tool", "content": item.get("output")}
        elif item is not None:
            yield {"content": [item]}


def _transcript(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    return _join([text for message in _messages(cell) for _, text in _parts(message)])


def _parts(message: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """A message's pieces, each marked "text", "reasoning" or "call"."""
    for key in ("reasoning_content", "reasoning", "thinking"):
        if isinstance(message.get(key), str) and message[key]:
            yield "reasoning", message[key]
            break
    content = message.get("content", message.get("value"))
    parts: list[Any] = content if isinstance(content, list) else [content]
    for part in parts:
        kind = str(part.get("type")) if isinstance(part, dict) else ""
        if kind in ("thinking", "reasoning"):
            yield "reasoning", str(part.get(kind) or part.get("text") or "")
        elif kind in ("tool_use", "tool_call", "function_call"):
            yield "call", _calls(part)
        elif kind and isinstance(part.get("text"), str):
            yield "text", part["text"]
        elif part is not None and not any(
            word in kind for word in ("image", "audio", "video", "tool_result")
        ):
            yield "text", part if isinstance(part, str) else to_json(part)
    if calls := message.get("tool_calls") or message.get("function_call"):
        yield "call", _calls(calls)


def _calls(calls: Any) -> str:
    """Tool calls, one a line, as name(arguments)."""
    calls = _parsed(calls)
    if isinstance(calls, list):
        return _join([_calls(call) for call in calls if call is not None], "\n")
    if not isinstance(calls, dict):
        return str(calls).replace("\n", "\\n")
    call = calls["function"] if isinstance(calls.get("function"), dict) else calls
    arguments = _parsed(call.get("arguments") or call.get("input") or call.get("args") or {})
    if isinstance(arguments, dict):
        # Arrow gives every call the arguments of all the others, as nulls, and in an order of its own.
        arguments = {key: arguments[key] for key in sorted(arguments) if arguments[key] is not None}
    shown = arguments if isinstance(arguments, str) else to_json(arguments) if arguments else ""
    return f"{call.get('name') or call.get('function') or 'tool'}({shown})".replace("\n", "\\n")


def _parsed(value: Any) -> Any:
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError:
        return value
