"""The page's regions as HTML. The script only swaps them in, so all text is escaped in one place."""

import json
import shlex
import threading
from collections import Counter
from functools import cache
from pathlib import Path, PurePath
from typing import Any, Literal

import numpy as np
from jinja2 import ChoiceLoader, Environment, FileSystemLoader
from msgspec import Struct

from gapwatch.errors import InputError
from gapwatch.events import bits
from gapwatch.report import charts, page, text, wording
from gapwatch.run import METRIC, SLICE
from gapwatch.viewer import trend
from gapwatch.viewer.catalog import Catalog
from gapwatch.viewer.labels import Label, LabelFile
from gapwatch.viewer.query import Query, arrange, select
from gapwatch.viewer.search import Matcher

PAGE = 50
MOST_MARKS = 1000  # in one text
MOST_SPARKLINES = 40
LEAD, SNIPPET = 40, 220  # characters of a list entry: before its match, and in all

_TEMPLATES = Path(__file__).parent / "templates"
_POLICY_TEXT = ("reasoning", "response", "tools")

Regions = dict[str, Any]
"""HTML by the id of the element that it fills."""


class Edit(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    label: Literal["", "pass", "fail", "unknown"] | None = None
    note: str | None = None


@cache
def _environment() -> Environment:
    shared = page.environment()
    own = shared.overlay(loader=ChoiceLoader([FileSystemLoader(_TEMPLATES), *filter(None, [shared.loader])]))
    own.filters = shared.filters | {
        "number": text.number,
        "signed": text.signed,
        "percent": text.percent,
        "name": wording.name,
        "tone": wording.tone,
        "json": json.dumps,  # ASCII, so that an id comes back unchanged whatever it holds
    }
    return own


def asset(name: str) -> str:
    return _environment().get_template(name).render()


def _region(name: str, **context: Any) -> str:
    return _environment().get_template(f"view-{name}.html").render(context)


def _snippet(pieces: list[str]) -> list[str]:
    """A line's worth of text, from just before the match if there is one."""
    if len(pieces) == 1:
        return [pieces[0][:SNIPPET]]
    before, match, after = pieces
    return [("…" if len(before) > LEAD else "") + before[-LEAD:], match[:SNIPPET], after[: SNIPPET - LEAD]]


class Pages:
    def __init__(self, catalog: Catalog, labels: LabelFile, matcher: Matcher) -> None:
        self.labels, self._matcher = labels, matcher
        self._catalog, self._run = catalog, catalog.fingerprint()
        self._events: str | None = None
        self._lock = threading.Lock()
        labelled = [id_ for id_, label in labels.listed().items() if label.verdict]
        if strangers := len(labelled) - len(catalog.rows_of(labelled)):
            raise InputError(
                f"{labels.path} has {text.count(strangers, 'label')} for ids that {catalog.folder} lacks. "
                "Check that it is for this run, or name another file with --labels."
            )
        # So that no request waits for templates to compile or a kernel to load, and damage is told at once.
        self.results(Query())
        self.rollout(Query(id=catalog.rows["id"][0]))
        catalog.payoffs.of(bits.pack(catalog.history.has_text))

    def catalog(self) -> Catalog:
        with self._lock:
            if (current := self._catalog.current()) is not self._catalog:
                if current.fingerprint() != self._run:
                    raise InputError(
                        f"{current.folder} now holds another run, which the labels are not for. "
                        "Start gapwatch view again."
                    )
                self._catalog, self._events = current, None
            return self._catalog

    def shell(self) -> str:
        audit = self._catalog.audit
        return _region("page", audit=audit, run=PurePath(audit.source.path).name or audit.source.path)

    def results(self, query: Query) -> Regions:
        """Everything but the open rollout, or only `progress` if a search needs another request."""
        catalog, labels = self.catalog(), self.labels.listed()
        if query.q:
            search = query.search(catalog)
            search.advance(self._matcher)
            if search.progress < 1:
                return {"progress": search.progress}
        chosen = select(catalog, query, labels)
        rows, start = arrange(catalog, query, labels, chosen.shown)
        ids, shown = catalog.rows["id"], rows[start : start + PAGE].tolist()
        return {
            "extent": wording.extent(catalog.audit),
            "events": self._event_list(catalog),
            "facets": _region(
                "facets",
                slices=catalog.slices,
                claim_rule=catalog.pool.claim_rule,
                verdicts={name: len(rows) for name, rows in catalog.verdicts.items() if rows},
            ),
            "labels": self._label_counts(),
            "trend": _region(
                "trend",
                query=query,
                audit=catalog.audit,
                found=len(rows),
                among=int((chosen.scope & chosen.in_steps).sum()),
                prompts=np.count_nonzero(np.bincount(catalog.history.prompt_of_row[rows])),
                visits=trend.visits(catalog, query, chosen) if query.prompt else None,
                trend=None if query.prompt else trend.trend(catalog, query, chosen),
            ),
            "list": _region("list", entries=self._entries(catalog, query, shown)),
            "pager": _region(
                "pager",
                start=start,
                stop=start + len(shown),
                found=len(rows),
                earlier=ids[int(rows[max(start - PAGE, 0)])] if start else None,
                later=ids[int(rows[start + PAGE])] if start + PAGE < len(rows) else None,
            ),
        }

    def rollout(self, query: Query) -> Regions:
        catalog = self.catalog()
        row, layout = catalog.row_of(query.id), catalog.history.layout
        texts = catalog.texts([row])[row]
        names = [name for name in _POLICY_TEXT if texts[name] is not None]
        own = self._matcher.split(
            query.marking(catalog, "response"), [texts[name] or "" for name in names], MOST_MARKS
        )
        (prompt,) = self._matcher.split(query.marking(catalog, "prompt"), [texts["prompt"] or ""], MOST_MARKS)
        searched = not query.q or query.search(catalog).progress == 1
        matches = (
            select(catalog, query, self.labels.listed()).matches if query.about_text and searched else None
        )
        group, groups = int(layout.group_holding_row[row]), trend.groups_of_prompt(catalog, row)
        at = int(np.searchsorted(groups, group))
        near = [
            int(layout.row_of_group[groups[i]]) if 0 <= i < len(groups) else None for i in (at - 1, at + 1)
        ]
        facts = self._facts(catalog, [row])[0]
        html = _region(
            "rollout",
            rollout=facts,
            advantage=trend.known(catalog.advantage[row]),
            columns={
                name.removeprefix(METRIC).removeprefix(SLICE): value
                for name, value in catalog.rows.row(row, named=True).items()
                if value is not None and name.startswith((METRIC, SLICE, "outcome", "episode", "time"))
            },
            prompt=prompt,
            texts=dict(zip(names, own, strict=True)),
            siblings=trend.visit(catalog, group, matches, row),
            visit=at + 1,
            visits=len(groups),
            near=[None if row is None else catalog.rows["id"][row] for row in near],
        )
        return {"rollout": html}

    def label(self, edit: Edit) -> Regions:
        self.catalog().row_of(edit.id)
        self.labels.change(edit.id, edit.label, edit.note)
        return {"labels": self._label_counts()}

    def _label_counts(self) -> str:
        counts = Counter(label.verdict for label in self.labels.listed().values())
        command = ["gapwatch", "verify", str(self._catalog.folder), "--labels", str(self.labels.path)]
        return _region("labels", counts=counts, queue=self.labels.is_queue, command=shlex.join(command))

    def _event_list(self, catalog: Catalog) -> str:
        if self._events is None:
            audit, lines = catalog.audit, {}
            steps = charts.step_axis(audit.first_step, audit.last_step)
            for event, evidence in zip(audit.events[:MOST_SPARKLINES], audit.evidence, strict=False):
                axis = charts.value_axis(evidence.curve, share=wording.is_share(event))
                drawn, label = charts.plot(evidence.curve, steps, axis), wording.movement(event)
                lines[event.rank] = charts.chart(drawn, label, band=False, x_ticks=False, y_ticks=False)
            self._events = _region("events", audit=audit, lines=lines, wording=wording)
        return self._events

    def _facts(self, catalog: Catalog, rows: list[int]) -> list[dict[str, Any]]:
        labels = self.labels.listed()
        return [
            facts
            | {
                "claim": catalog.pool.claims[row],
                "case": catalog.cases.get(row),
                "label": labels.get(facts["id"], Label()),
                "events": catalog.carried_by(row),
            }
            for row, facts in zip(
                rows, catalog.rows["id", "step", "task", "reward"][rows].to_dicts(), strict=True
            )
        ]

    def _entries(self, catalog: Catalog, query: Query, rows: list[int]) -> list[dict[str, Any]]:
        texts = catalog.texts(rows)
        within = query.within if query.q else "response"
        names = ("prompt",) if within == "prompt" else ("response", "reasoning", "tools")
        owned = [(row, part) for row in rows for name in names if (part := texts[row][name])]
        split = self._matcher.split(query.marking(catalog, within), [part for _, part in owned], 1)
        snippets: dict[int, list[str]] = {}
        for (row, _), pieces in zip(owned, split, strict=True):
            if len(pieces) > len(snippets.get(row, ())):
                snippets[row] = _snippet(pieces)
        return [
            facts | {"snippet": snippets.get(row, []), "prompt": (texts[row]["prompt"] or "")[:SNIPPET]}
            for row, facts in zip(rows, self._facts(catalog, rows), strict=True)
        ]
