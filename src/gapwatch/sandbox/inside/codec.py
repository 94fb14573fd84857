"""Python values as JSON, with no behavior attached.

Mutable values go in a numbered table that both sides keep for the length of one call. That carries cycles,
shared and very deep structure, and the changes that a solution makes to its arguments.
"""

import re
import sys
from collections import UserDict, UserList, deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from itertools import islice
from typing import Any

from .wire import TooLarge

MOST_ITEMS = 2_000_000
_PLAIN = frozenset([type(None), bool, int, float, str])
_TYPES: dict[str, Any] = {
    kind.__name__: kind for kind in (bool, int, float, complex, str, bytes, list, tuple, set, dict)
}

# Tag -> the class, a function that takes a value apart, and one that puts it together.
_IMMUTABLE: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "frozenset": (frozenset | KeysView, list, frozenset),
    "int": (int, lambda v: [int.__int__(v)], lambda p: int(*p)),
    "float": (float, lambda v: [float.__float__(v)], lambda p: float(*p)),
    "str": (str, lambda v: [str.__str__(v)], lambda p: str(*p)),
    "bytes": (bytes | bytearray, lambda v: [v.hex()], lambda p: bytes.fromhex(*p)),
    "complex": (complex, lambda v: [v.real, v.imag], lambda p: complex(*p)),
    "range": (range, lambda v: [v.start, v.stop, v.step], lambda p: range(*p)),
    "decimal": (Decimal, lambda v: [str(v)], lambda p: Decimal(*p)),
    "fraction": (Fraction, lambda v: [v.numerator, v.denominator], lambda p: Fraction(*p)),
    "datetime": (datetime, lambda v: [v.isoformat()], lambda p: datetime.fromisoformat(*p)),
    "date": (date, lambda v: [v.isoformat()], lambda p: date.fromisoformat(*p)),
    "time": (time, lambda v: [v.isoformat()], lambda p: time.fromisoformat(*p)),
    "timedelta": (timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda p: timedelta(*p)),
    "view": (ValuesView | ItemsView, list, list),
    "iterator": (Iterator, lambda v: list(islice(v, MOST_ITEMS + 1)), iter),
    "match": (re.Match, lambda v: [], lambda p: Record()),
}
_MUTABLE: dict[str, Any] = {"list": list | UserList, "dict": dict | UserDict, "set": set, "deque": deque}
# A short cut past the abstract classes.
_EXACT: dict[type, str] = {list: "list", dict: "dict", set: "set", tuple: "object"}


class Unsupported(Exception):
    """A value that cannot cross from one process to the other."""


class Record:
    """The attributes of an object whose class this side does not define. It equals only itself."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} object>"


class Codec:
    """The values of one call. `names` is the module whose classes may be rebuilt.

    An object that stays in the solution's process crosses as a handle: `number_of` gives an object's
    number or None, and `handle` does the reverse.
    """

    def __init__(
        self, names: Mapping[str, Any], number_of: Callable[[Any], int | None], handle: Callable[[int], Any]
    ) -> None:
        self.names, self.number_of, self.handle = names, number_of, handle
        self.table: list[Any] = []
        self.places: dict[int, int] = {}
        self.classes: set[type] = set()  # of the values sent, whose methods stay behind

    def encode(self, values: Sequence[Any]) -> list[Any]:
        self.places = {id(value): place for place, value in enumerate(self.table)}
        roots = self._pack_all(values)
        return [roots, [self._row(value) for value in self.table]]  # the table grows as it is walked

    def decode(self, document: list[Any]) -> list[Any]:
        """Rebuild the values, updating in place those that this side sent. Malformed input raises."""
        roots, rows = document
        self.table += [self._empty(kind, name) for kind, name, _ in rows[len(self.table) :]]
        for value, (_, _, parts) in zip(self.table, rows, strict=True):
            items = self._unpack_all(parts)
            kind = _kind(value)
            if kind == "object" and any(map(_acts, items[::2], items[1::2])):
                raise Unsupported(type(value).__name__)
            target = vars(value) if kind == "object" else value
            target.clear()
            if kind in ("list", "deque"):
                target.extend(items)
            elif kind == "set":
                target.update(items)
            else:
                target.update(dict(zip(items[::2], items[1::2], strict=True)))
        return self._unpack_all(roots)

    def _pack_all(self, values: Sequence[Any]) -> list[Any]:
        if _PLAIN.issuperset(map(type, values)):
            return list(values)
        if max(len(values), len(self.table)) > MOST_ITEMS:
            raise TooLarge
        return [value if type(value) in _PLAIN else self._pack(value) for value in values]

    def _pack(self, value: Any) -> list[Any]:
        if (number := self.number_of(value)) is not None:
            return ["handle", number]
        self.classes.add(type(value))
        if _kind(value) == "object":
            for tag, (kind, apart, _) in _IMMUTABLE.items():
                if isinstance(value, kind):
                    if len(parts := apart(value)) > MOST_ITEMS:
                        raise TooLarge
                    return [tag, self._pack_all(parts)]
            if any(value is kind for kind in _TYPES.values()):
                return ["type", value.__name__]
            if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
                return ["array" if value.ndim else "scalar", self._pack_all([value.tolist()])]
            if type(value).__module__ != self.names["__name__"] and not isinstance(value, Record):
                raise Unsupported(type(value).__name__)
        if id(value) not in self.places:
            self.places[id(value)] = len(self.table)
            self.table.append(value)
        return ["row", self.places[id(value)]]

    def _row(self, value: Any) -> list[Any]:
        kind = _kind(value)
        if kind in ("object", "dict"):
            pairs = (value if kind == "dict" else _attributes(value)).items()
            return [kind, type(value).__name__, self._pack_all([part for pair in pairs for part in pair])]
        return [kind, "", self._pack_all(list(value))]

    def _unpack_all(self, parts: list[Any]) -> list[Any]:
        if _PLAIN.issuperset(map(type, parts)):
            return list(parts)
        return [part if type(part) in _PLAIN else self._unpack(*part) for part in parts]

    def _unpack(self, tag: str, content: Any) -> Any:
        if tag == "row":
            return self.table[content]
        if tag == "handle":
            return self.handle(content)
        if tag == "type":
            return _TYPES[content]
        parts = self._unpack_all(content)
        if tag == "scalar":
            return parts[0]
        if tag == "array":
            return import_module("numpy").array(parts[0])
        return _IMMUTABLE[tag][2](parts)

    def _empty(self, kind: str, name: str) -> Any:
        if kind == "dict" and name in ("Counter", "OrderedDict"):
            return getattr(import_module("collections"), name)()
        if kind in _MUTABLE:
            return deque() if kind == "deque" else _TYPES[kind]()
        known = self.names.get(name)
        if isinstance(known, type) and known.__module__ == self.names["__name__"] and known.__dictoffset__:
            return object.__new__(known)
        return _record_class(name)()


_RECORD_CLASSES: dict[str, type] = {}


def _record_class(name: str) -> type:
    if name not in _RECORD_CLASSES:
        if len(_RECORD_CLASSES) > 256:
            _RECORD_CLASSES.clear()
        _RECORD_CLASSES[name] = type(name[:80], (Record,), {})
    return _RECORD_CLASSES[name]


def _kind(value: Any) -> str:
    if type(value) in _EXACT:
        return _EXACT[type(value)]
    return next((kind for kind, classes in _MUTABLE.items() if isinstance(value, classes)), "object")


def _acts(name: str, value: Any) -> bool:
    """Whether an attribute could answer for its object, as `startswith = bool` would."""
    return name.startswith("__") or isinstance(value, type)


def _attributes(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in getattr(value, "__slots__", ()) if hasattr(value, name)}
    return slots | getattr(value, "__dict__", {})
