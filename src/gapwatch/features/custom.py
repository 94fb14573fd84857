"""A user's own features: regular expressions and Python callables."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gapwatch.errors import InputError

Rule = str | re.Pattern[str] | Callable[[str], object]
"""A pattern to search for, or a function that says whether a text shows the behavior."""


@dataclass(frozen=True)
class CustomFeature:
    name: str
    rule: re.Pattern[str] | Callable[[str], object]

    def holds(self, text: str) -> bool:
        if isinstance(self.rule, re.Pattern):
            return self.rule.search(text) is not None
        try:
            return bool(self.rule(text))
        except Exception as error:
            raise InputError(
                f"The feature {self.name!r} raised {error!r} on the text {text[:60]!r}. "
                "Make it return true or false for any text."
            ) from error

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the feature shows. A callable does not say."""
        return [m.span() for m in self.rule.finditer(text)] if isinstance(self.rule, re.Pattern) else []


def compile_rules(rules: Mapping[str, Rule]) -> list[CustomFeature]:
    features = []
    for name, rule in rules.items():
        if not re.fullmatch(r"[^\n]{1,60}", name):
            raise InputError(f"The feature name {name!r} must be one line of 1 to 60 characters.")
        try:
            features.append(CustomFeature(name, re.compile(rule) if isinstance(rule, str) else rule))
        except re.error as error:
            raise InputError(
                f"The feature {name!r} is not a regular expression: {error}. "
                "Put a backslash before characters such as ( and [ to match them as they are."
            ) from error
    return features
