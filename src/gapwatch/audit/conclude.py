"""Turn what a pipeline has seen so far into an audit and its tables."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
from msgspec.structs import replace

from gapwatch import stats
from gapwatch.arrays import Ints
from gapwatch.audit.examples import examples_of, quote
from gapwatch.audit.gaps import with_gaps
from gapwatch.audit.outcomes import Outcomes
from gapwatch.audit.pipeline import Pipeline
from gapwatch.detect.alerts import Alert
from gapwatch.events.build import Finding, find_events
from gapwatch.events.grouping import Candidate
from gapwatch.events.history import History
from gapwatch.findings import Audit, Curve, Evidence, Source
from gapwatch.parallel import cores, ordered_map, result_of

EVENTS_WITH_EXAMPLES = 25
FEWEST_GROUPS = 32
"""With fewer, not even a change from never to always could reach the evidence that an alert needs."""
FEWEST_EPISODES = 16


def conclude(
    pipeline: Pipeline,
    source: Source,
    terms: Sequence[str] = (),
    outcomes: Outcomes | None = None,
    gap_alpha: float | None = None,
) -> tuple[Audit, dict[str, pl.DataFrame]]:
    history = dataclasses.replace(pipeline.history(), relative_reward=source.relative_reward)
    alerts = [a for a in pipeline.alerts if not (history.relative_reward and a.name == "reward")]
    layout, ids = history.layout, history.rows["id"]
    has_reward = not np.isnan(history.group_reward).all()
    audit = Audit(
        source=replace(source, slices=history.slicer.axes),
        rows=len(history.rows),
        steps=len(layout.steps),
        groups=len(layout.row_of_group) - 1,
        first_step=int(layout.steps[0]),
        last_step=int(layout.steps[-1]),
        alpha=pipeline.alpha,
        features_tested=pipeline.features_tested,
        alerts=len(alerts),
        inconclusive=None if alerts else _why_untestable(pipeline, history, source),
        notes=[],
        events=[],
        evidence=[],
        reward_curve=stats.curve(layout, history.group_reward, share=False) if has_reward else None,
    )

    def curve_of(finding: Finding) -> Curve:
        return stats.curve(layout, finding.values, share=finding.event.kind != "metric")

    with ThreadPoolExecutor(1) as beside:
        searched = beside.submit(with_gaps, audit, history, terms, outcomes, gap_alpha or audit.alpha)
        findings, ungrouped = find_events(alerts, history, pipeline.postings.carriers)
        chosen = [(f.habit, f.choices) for f in findings[:EVENTS_WITH_EXAMPLES]]
        examples = examples_of(chosen, history, pipeline.folder / "text", pipeline.custom)
        examples += [[] for _ in findings[EVENTS_WITH_EXAMPLES:]]
        curves = list(ordered_map(curve_of, findings, cores()))
        audit = result_of(searched)
    audit = replace(
        audit,
        notes=_notes(pipeline, history, alerts, ungrouped) + audit.notes,
        events=[
            replace(
                f.event,
                rank=rank,
                exemplars=[ids[c.row] for c in f.choices],
                quote=quote(f.event.features[0], shown),
            )
            for rank, (f, shown) in enumerate(zip(findings, examples, strict=True), 1)
        ],
        evidence=[Evidence(curve, shown) for curve, shown in zip(curves, examples, strict=True)],
    )
    tables = {
        "rows": history.rows.with_row_index("row"),
        "alerts": _alerts_table(alerts, history),
        "series": _series_table(findings, history),
        "members": _members_table(findings, history),
    }
    return audit, tables


def _why_untestable(pipeline: Pipeline, history: History, source: Source) -> str | None:
    groups = len(history.layout.row_of_group) - 1
    if not pipeline.features_tested:
        return "The rows hold no text and no numbers to test."
    if "response" in source.columns and not history.has_text.any():
        return "Every response is missing, so no behavior could be tested."
    if len(history.layout.steps) < 2:
        return "The run has one logged step, so there is nothing to compare it with."
    if groups < FEWEST_GROUPS:
        return (
            f"The run has {groups} prompt groups, and no change can be shown with fewer than {FEWEST_GROUPS}."
        )
    steps = len(history.layout.steps)
    if pipeline.metrics.series_only and not history.has_text.any() and steps < FEWEST_GROUPS:
        return (
            f"The run has {steps} logged steps, and a change in a series takes about {FEWEST_GROUPS} to show."
        )
    return _why_text_untestable(history) or _why_lopsided(history.layout.step_holding_group)


def _why_lopsided(step_of_group: Ints) -> str | None:
    if (others := len(step_of_group) - np.bincount(step_of_group).max()) >= FEWEST_GROUPS / 2:
        return None
    return f"One step holds all but {others} of the prompt groups, which leaves too few to compare it with."


def _why_text_untestable(history: History) -> str | None:
    if not history.has_text.any():
        return None
    layout = history.layout
    written = layout.group_sums(history.length > 0) > 0
    if not written.any():
        return "Every response is empty, so no behavior could be tested."
    if np.ptp(layout.step_holding_group[written]) == 0:
        return "Only one step has responses, so there is nothing to compare them with."
    if written.sum() < FEWEST_GROUPS:
        return (
            f"Only {written.sum()} prompt groups have responses, "
            f"and no change in them can be shown with fewer than {FEWEST_GROUPS}."
        )
    return _why_lopsided(layout.step_holding_group[written])


def _notes(pipeline: Pipeline, history: History, alerts: list[Alert], ungrouped: int) -> list[str]:
    rows, notes = len(history.rows), []
    with_text, scored = int(history.has_text.sum()), int((~np.isnan(history.reward)).sum())
    if not with_text:
        notes.append("The rows have no response text, so only their numbers were tested.")
    elif with_text < rows:
        notes.append(f"{rows - with_text:,} rows have no response and were left out of the text features.")
    if pipeline.metrics.series_only and 1 < (episodes := pipeline.metrics.episodes_in_turn) < FEWEST_EPISODES:
        notes.append(
            f"The run passes through {episodes} episodes. With fewer than about {FEWEST_EPISODES}, a change "
            "can seldom be told from a difference between episodes, so one may have gone unreported."
        )
    if alerts and (reason := _why_text_untestable(history)):
        notes.append(reason)
    if with_text and scored and rows == len(history.layout.row_of_group) - 1:
        notes.append("No rollout has a sibling on the same prompt, so what the reward pays for is unknown.")
    if ungrouped:
        notes.append(f"{ungrouped:,} weaker alerts belong to no event. They are in alerts.parquet.")
    return notes


def _alerts_table(alerts: list[Alert], history: History) -> pl.DataFrame:
    steps, slices = history.layout.steps, history.slicer.slices
    schema = {"feature": pl.String, "axis": pl.String, "value": pl.String, "direction": pl.String}
    return pl.DataFrame(
        [
            (
                a.name,
                *(slices[a.slice] if a.slice else (None, None)),
                a.direction,
                steps[a.since],
                steps[a.at],
                a.log_evidence,
            )
            for a in alerts
        ],
        schema | {"since_step": pl.Int64, "step": pl.Int64, "log_evidence": pl.Float64},
        orient="row",
    )


def _series_table(findings: list[Finding], history: History) -> pl.DataFrame:
    """Each behavior's and prompt change's share at every logged step. Metrics are in the rows."""
    schema = {"event": pl.Int64, "step": pl.Int64, "share": pl.Float64, "low": pl.Float64, "high": pl.Float64}
    steps = history.layout.steps
    frames = [
        pl.DataFrame(
            [np.full(len(steps), rank), steps, *stats.means(history.layout, f.values, share=True)],
            schema,
            orient="col",
        )
        for rank, f in enumerate(findings, 1)
        if f.event.kind != "metric"
    ]
    return pl.concat([pl.DataFrame(schema=schema), *frames]).fill_nan(None)


def _members_table(findings: list[Finding], history: History) -> pl.DataFrame:
    """Each behavior's features, the most telling first, with their first shift and their carriers."""
    steps, members = history.layout.steps, []
    for rank, finding in enumerate(findings, 1):
        first: dict[int, Candidate] = {}
        for member in finding.habit.members if finding.habit else []:
            if member.key not in first or member.shift.alert.at < first[member.key].shift.alert.at:
                first[member.key] = member
        for member in first.values():
            alert = member.shift.alert
            carriers = member.carriers.tobytes()[: -(-len(history.rows) // 8)]
            members.append(
                (rank, alert.name, alert.direction, steps[member.shift.onset], steps[alert.at], carriers)
            )
    schema = {"event": pl.Int64, "feature": pl.String, "direction": pl.String}
    return pl.DataFrame(
        members,
        schema | {"onset_step": pl.Int64, "alert_step": pl.Int64, "carriers": pl.Binary},
        orient="row",
    )
