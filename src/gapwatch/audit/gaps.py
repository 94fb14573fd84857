"""Add to an audit what the reward pays for beyond the outcome, and what is wrong with it."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from gapwatch import stats
from gapwatch.audit.outcomes import Outcomes, join
from gapwatch.errors import InputError
from gapwatch.events.history import History, metric_columns
from gapwatch.findings import Audit
from gapwatch.gaps.faults import find_faults
from gapwatch.gaps.parting import find_parting
from gapwatch.gaps.search import find_gaps
from gapwatch.readers.columns import find, no_such_column, plain
from gapwatch.run import METRIC, is_detail

_COMPONENT = re.compile(r"(?!.*_(std|var|min|max|scale|weight|coef)(_|$))((r|rew|rewards?)_.+|.+_reward)")
"""How tables name the parts of a reward."""


def with_gaps(
    audit: Audit, history: History, terms: Sequence[str], outcomes: Outcomes | None, alpha: float
) -> Audit:
    rows, layout, source = history.rows, history.layout, audit.source
    if outcomes is not None:
        rows, name = join(rows, outcomes)
        note = f"The outcome comes from {outcomes.path}, joined by step."
        source = replace(source, columns=source.columns | {"outcome": name}, notes=[*source.notes, note])
    metrics = [name.removeprefix(METRIC) for name in rows.columns if name.startswith(METRIC)]
    declared = _declared(terms, list(dict.fromkeys([*metrics, *source.components])), audit)
    columns = metric_columns(rows)
    components = [*source.components, *(name for name in metrics if _COMPONENT.fullmatch(plain(name)))]
    parts = [*components, *declared]
    checked = ["reward", *parts] if "reward" in source.columns else parts
    audit = replace(
        audit, source=source, faults=find_faults(layout, columns, checked, means=source.logged_means)
    )
    if "outcome" not in source.columns:
        if declared:
            note = "No outcome is named, so gaps were not looked for. Name one with --column outcome=NAME."
            return replace(audit, notes=[*audit.notes, note])
        return audit

    # A component is the reward's own doing, and so is the grader's claim: neither is news. But unless
    # declared they stay in the reward, so that what they pay for shows.
    known = {*components, "claim"} - {*declared, "reward", "outcome"}
    details = set(filter(is_detail, columns)) - {*declared}  # such as the reward's own maximum
    candidates = {name: values for name, values in columns.items() if name not in known | details}
    gaps, search = find_gaps(rows, layout, candidates, declared, alpha)
    search = replace(search, components=[name for name in columns if name in known])
    audit = replace(audit, gaps=gaps, gap_search=search)
    if "outcome" not in columns:
        return audit
    outcome = layout.group_means(columns["outcome"])
    return replace(
        audit,
        outcome_curve=stats.curve(layout, outcome, share=False),
        parting=find_parting(layout, history.reward_level, outcome),
    )


def _declared(terms: Sequence[str], metrics: list[str], audit: Audit) -> list[str]:
    """The terms as the run spells them. The outcome is always set aside, so naming it changes nothing."""
    found = []
    for term in [terms] if isinstance(terms, str) else terms:
        if (name := find(term, metrics)) is not None:
            found.append(name)
        elif find(term, [audit.source.columns.get("reward", "")]):
            raise InputError(f"--terms: {term!r} is the reward itself. Name the metrics that it is made of.")
        elif not find(term, [audit.source.columns.get("outcome", "")]):
            raise no_such_column(audit.source.path, "reward's term", term, metrics)
    return list(dict.fromkeys(found))
