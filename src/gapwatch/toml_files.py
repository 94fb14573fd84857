"""TOML files as people type them. Valid TOML is never altered, and a value's spelling follows its type."""

import os
import re
import tomllib
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from msgspec import inspect

from gapwatch.errors import InputError

MOST_BYTES = 1_000_000

_TYPED = re.compile(
    r'''"""(?:[^\\]|\\.)*?"""|\'\'\'.*?\'\'\'|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'|\#[^\n]*+'''  # left alone
    r"""|[“”„"](?P<double>[^"“”„\n]*+)[“”"]|[‘’'](?P<single>[^'‘’\n]*+)[‘’']"""
    r"|(?P<space>[^\S\n \t]|[\u200b\ufeff]|^```\w*$)"
    r"|(?<==)[^\S\n]*+(?:(?P<truth>(?i:true|false))\b(?!,$)"
    r"""|(?P<value>[-+−\w.%]++(?:,\d++)?|(?:"[^"\n]*+"|\[[^][\n]*+\])(?=,)),?(?=[^\S\n]*+(?:\#|$)))""",
    re.MULTILINE | re.DOTALL,
)
_NUMBER = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


def read(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """A file's text, with plain line ends, and what it says."""
    place = os.fspath(path)
    try:
        with Path(path).expanduser().open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise InputError(f"{place} is over 1 MB, too large for a file of settings. Check the path.")
        text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{place}: {error.strerror}. Give the path of a TOML file.") from None
    except UnicodeDecodeError:
        raise InputError(f"{place} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    with suppress(ValueError, RecursionError):
        return text, tomllib.loads(text)
    try:
        return text, tomllib.loads(_TYPED.sub(_as_toml, text))
    except (ValueError, RecursionError) as error:
        remedy = "Write each line as key = value, with text in quotes"
        if re.search(r"Unescaped '\\'|hex value", str(error)):
            remedy = r"Put text with backslashes in single quotes, as in 'C:\logs'"
        elif re.search("Cannot (overwrite|declare)", str(error)):
            remedy = "Give each key once, and start a table that repeats with [[double brackets]]"
        raise InputError(f"{place}: not valid TOML: {error}. {remedy}.") from None


def _as_toml(found: re.Match[str]) -> str:
    """Straighten quotes and spaces, drop a code fence or a last comma, and quote a bare word."""
    if found.lastgroup is None:
        return found[0]
    text = found[found.lastgroup]
    if found.lastgroup == "value":
        with suppress(ValueError):
            tomllib.loads(f"key = {text}")
            return text
    return {"space": " ", "truth": text.lower(), "single": f"'{text}'"}.get(found.lastgroup, f'"{text}"')


def respell(value: Any, kind: type, place: str) -> Any:
    """Spell keys and values as the Struct `kind` wants them. What fits no spelling is left for msgspec."""
    return _respell(value, inspect.type_info(kind), place, "")


def _respell(value: Any, kind: inspect.Type, place: str, key: str) -> Any:
    word = value.strip().lower() if isinstance(value, str) else None
    match kind:
        case inspect.StructType() if isinstance(value, dict):
            return _table(value, kind, place, key)
        case inspect.DictType() if isinstance(value, dict):
            return {name: _respell(item, kind.value_type, place, name) for name, item in value.items()}
        case inspect.ListType() | inspect.VarTupleType():
            items = value if isinstance(value, list) else [value] if isinstance(value, str | dict) else None
            return value if items is None else [_respell(item, kind.item_type, place, key) for item in items]
        case inspect.TupleType() if isinstance(value, list) and len(value) == len(kind.item_types):
            return [_respell(*pair, place, key) for pair in zip(value, kind.item_types, strict=True)]
        case inspect.UnionType() if len(kind.types) - kind.includes_none == 1:
            only = next(one for one in kind.types if not isinstance(one, inspect.NoneType))
            return _respell(value, only, place, key)
        case inspect.LiteralType():
            choices = {_folded(str(choice)): choice for choice in kind.values}
            if _folded(str(value)) not in choices:
                known = ", ".join(map(str, kind.values))
                raise InputError(f"{place}: {key} cannot be {value!r}. Write one of {known}.")
            return choices[_folded(str(value))]
        case inspect.BoolType():
            return _TRUTH.get(word or str(value), value)
        case inspect.IntType() | inspect.FloatType():
            if word is not None:
                if not _NUMBER.fullmatch(word := word.replace("−", "-")):
                    raise InputError(
                        f"{place}: {key} is {value!r}, which is not a plain number. Write it as 1200 or "
                        "0.05, with no unit, percent sign or thousands separator."
                    )
                value = float(word.replace(",", "."))
            whole = isinstance(kind, inspect.IntType) and isinstance(value, float) and value.is_integer()
            return int(value) if whole else value
        case inspect.DateTimeType():
            with suppress(ValueError):
                value = datetime.fromisoformat(word.upper().replace(" UTC", "Z")) if word else value
            if kind.tz and not getattr(value, "tzinfo", None):
                raise InputError(
                    f"{place}: {key} is {value}, which is not a time with its zone. Write it as "
                    "2027-11-26T09:00:00Z, or with an offset such as +01:00."
                )
    return value


def _table(table: dict[str, Any], kind: inspect.StructType, place: str, within: str) -> dict[str, Any]:
    fields = {_folded(field.encode_name): field for field in kind.fields}
    known = [field.encode_name for field in kind.fields]
    found = {}
    for key, value in table.items():
        path = f"{within}.{key}".removeprefix(".")
        if (field := fields.get(_folded(key))) is None:
            near = get_close_matches(key.lower(), known, 1) or get_close_matches(key[:3].lower(), known, 1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise InputError(f"{place}: there is no key {path!r}.{hint} The keys are {', '.join(known)}.")
        if field.encode_name in found:
            raise InputError(f"{place}: {path} is given twice, in two spellings. Keep one.")
        found[field.encode_name] = _respell(value, field.type, place, path)
    return found


def _folded(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()
