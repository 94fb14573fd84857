"""What the address bar says, and the rows that it picks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import parse_qsl

import msgspec
import numpy as np
import polars as pl

from gapwatch.arrays import Bools, Ints
from gapwatch.errors import InputError
from gapwatch.findings import Event
from gapwatch.report.wording import split_feature
from gapwatch.run import OWN_TEXT, SLICE
from gapwatch.viewer.catalog import Catalog
from gapwatch.viewer.labels import Label
from gapwatch.viewer.search import Search

Sort = Literal[
    "step", "-step", "reward", "-reward", "advantage", "-advantage", "length", "-length", "random"
]  # fmt: skip
Step = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Query(msgspec.Struct, frozen=True, rename={"first": "from", "last": "to", "within": "in"}):
    """docs/view.md describes each field."""

    q: Annotated[str, msgspec.Meta(max_length=2000)] = ""
    regex: bool = False
    case: bool = False
    invert: bool = False
    within: Literal["response", "prompt"] = "response"
    event: str = ""
    without: str = ""
    first: Step | None = None
    last: Step | None = None
    min: float | None = None
    max: float | None = None
    claim: Literal["", "pass", "fail"] = ""
    verdict: Literal["", "false_pass", "fail", "pass", "unknown"] = ""
    label: Literal["", "pass", "fail", "unknown", "none", "listed"] = ""
    slice: str = ""
    prompt: str = ""
    sort: Sort = "step"
    at: str = ""
    id: str = ""

    @staticmethod
    def parse(text: str) -> "Query":
        try:
            return msgspec.convert(dict(parse_qsl(text)), Query, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"The address holds a filter that cannot be used: {error}.") from error

    @property
    def pattern(self) -> str:
        return ("(?m)" if self.case else "(?mi)") + (self.q if self.regex else pl.escape_regex(self.q))

    @property
    def about_text(self) -> bool:
        return bool(self.q or self.event or self.without)

    @property
    def about_grades(self) -> bool:
        return bool(self.claim or self.hand_picked) or (self.min, self.max) != (None, None)

    @property
    def hand_picked(self) -> bool:
        """Whether it rests on checks or labels, which few rollouts have, so that a share is no rate."""
        return bool(self.verdict or self.label)

    def search(self, catalog: Catalog) -> Search:
        return catalog.search(self.pattern, ("prompt",) if self.within == "prompt" else OWN_TEXT)

    def marking(self, catalog: Catalog, within: str) -> str | None:
        """The pattern to highlight in the responses or in the prompts."""
        if self.q and not self.invert and within == self.within:
            return self.pattern
        return _spelling(catalog.behavior(self.event)) if self.event and within == "response" else None


def _spelling(event: Event) -> str | None:
    """A pattern for the places where an event's leading feature is spelled out."""
    family, text = split_feature(event.features[0])
    if family == "custom":
        return None
    words = r"[\s:]+".join(map(pl.escape_regex, text.split()))
    start, end = (r"\b" if re.match(r"\w", edge, re.ASCII) else "" for edge in (text[:1], text[-1:]))
    choices = [*([pl.escape_regex(event.quote)] if event.quote else []), start + words + end]
    return ("(?i)" if family in ("word", "phrase") else "(?m)") + "|".join(choices)


@dataclass(frozen=True)
class Selection:
    scope: Bools  # the rows that a share is taken of
    matches: Bools  # those of them that meet the filters, at any step
    in_steps: Bools

    @property
    def shown(self) -> Bools:
        return self.matches & self.in_steps


def select(catalog: Catalog, query: Query, labels: Mapping[str, Label]) -> Selection:
    """The query's search, if it has one, must be complete."""
    history, size = catalog.history, len(catalog.rows)

    def only(rows: list[int]) -> Bools:
        mask = np.zeros(size, np.bool_)
        mask[rows] = True
        return mask

    def between(values: np.ndarray, low: float | None, high: float | None) -> Bools:
        mask = np.ones(size, np.bool_) if low is None else values >= low
        return mask if high is None else mask & (values <= high)

    scope = history.has_text.copy() if query.about_text else np.ones(size, np.bool_)
    if query.prompt:
        scope &= history.prompt_of_row == history.prompt_of_row[catalog.row_of(query.prompt)]
    if query.slice:
        axis = next((axis for axis in catalog.slices if query.slice.startswith(f"{axis}=")), None)
        if axis is None:
            raise InputError(f"This audit has no slice {query.slice!r}.")
        scope &= catalog.rows[SLICE + axis].eq_missing(query.slice[len(axis) + 1 :]).to_numpy()
    if (query.min, query.max) != (None, None):
        scope &= ~np.isnan(history.reward)
    if query.claim:
        scope &= catalog.pool.claims.is_not_null().to_numpy()

    matches = scope & between(history.reward, query.min, query.max)
    if query.q:
        matches &= query.search(catalog).found != query.invert
    if query.event:
        matches &= catalog.carriers(query.event)
    if query.without:
        matches &= ~catalog.carriers(query.without)
    if query.claim:
        matches &= catalog.pool.claimed == (query.claim == "pass")
    if query.verdict:
        matches &= only(catalog.verdicts[query.verdict])
    if query.label == "none":
        matches &= ~only(catalog.rows_of([id_ for id_, label in labels.items() if label.verdict]))
    elif query.label:
        wanted = [id_ for id_, label in labels.items() if query.label in ("listed", label.verdict)]
        matches &= only(catalog.rows_of(wanted))
    return Selection(scope, matches, between(catalog.pool.steps, query.first, query.last))


def arrange(catalog: Catalog, query: Query, labels: Mapping[str, Label], shown: Bools) -> tuple[Ints, int]:
    """The rows in order, and where the page starts among them.

    A page starts at a rollout rather than at a number, so that labelling never makes the next page skip any.
    """
    if query.label == "listed":  # a queue is shuffled on purpose
        order = np.array(catalog.rows_of(list(labels)), np.int64)
    else:
        order = catalog.order(query.sort)
    kept = shown[order]
    start = int(kept[: (order == catalog.row_of(query.at)).argmax()].sum()) if query.at and len(order) else 0
    return order[kept], min(start, max(int(kept.sum()) - 1, 0))
