"""Gaps, the parting of reward and outcome, and reward faults, as sentences and charts."""

from markupsafe import Markup
from msgspec import Struct
from msgspec.structs import replace

from gapwatch.findings import Audit, Curve, Fault, Gap, GapSearch, Parting
from gapwatch.report import charts, wording
from gapwatch.report.text import count, number, percent, signed
from gapwatch.report.wording import Sentence, Verdict, name

DRAWN = 12
NAMED = 4


class GapView(Struct, frozen=True):
    title: Sentence
    story: Sentence
    chart: Markup | None


class View(Struct, frozen=True):
    outcome: str
    parting: Sentence
    reward_chart: Markup | None
    outcome_chart: Markup | None
    gaps: list[GapView]
    coverage: list[Sentence]
    faults: list[Sentence]


def _listed(names: list[str]) -> Sentence:
    shown = [part for text in names[:NAMED] for part in (", ", name(text))][1:]
    if len(names) > NAMED:
        return (*shown, f" and {len(names) - NAMED} more")
    return (*shown[:-2], " and ", shown[-1]) if len(names) > 1 else tuple(shown)


def _outcome(audit: Audit) -> str:
    column = audit.source.columns.get("outcome", "outcome")
    return "the outcome" if column == "outcome" else name(column)


def title(gap: Gap, search: GapSearch) -> Sentence:
    if gap.lag < 0:
        return (name(gap.metric), f" follows the reward {count(-gap.lag, search.tick)} later")
    when = f", {count(gap.lag, search.tick)} later" if gap.lag else ""
    return (f"The reward pays for {'more' if gap.strength > 0 else 'less'} ", name(gap.metric), when)


def story(gap: Gap) -> Sentence:
    effect = gap.effect
    estimate, low, high = (
        ("+" if x > 0 else "") + number(x) for x in (effect.estimate, effect.low, effect.high)
    )
    words: Sentence = (
        f"At the same outcome, one unit goes with {estimate} in reward "
        f"(95% interval {low} to {high}; correlation {signed(gap.strength)}).",
    )
    if gap.other_lags:
        words += (f" It also shows at lag {', '.join(map(str, gap.other_lags))}.",)
    if gap.alike:
        words += (" It moves almost as one with ", *_listed(gap.alike), ".")
    return words


def parted(audit: Audit, parting: Parting) -> Sentence:
    return (f"From step {parting.step}, the reward rose while ", _outcome(audit), " fell")


def _levels(parting: Parting) -> Sentence:
    reward, outcome = (" to ".join(map(number, ends)) for ends in (parting.reward, parting.outcome))
    return (f"The reward went from {reward}, and the outcome from {outcome}.",)


def fault(found: Fault) -> Sentence:
    since = "" if found.since_step is None else f" from step {found.since_step} on"
    value = found.value or 0
    if found.kind == "flat_groups":
        return (
            f"In {percent(value)} of prompt groups{since}, all rewards are equal, so those teach nothing.",
        )
    what = {
        "all_nan": f"has no value{since or ' anywhere'}: it is NaN or missing.",
        "dead": f"is dead: it stays at {number(value)}{since or ' throughout'}.",
        "constant_in_batch": "is constant within each batch, so it favors no rollout over another.",
        "constant_in_group": "is constant within each prompt group, so it favors no sibling over another.",
    }[found.kind]
    subject = ("The reward",) if found.metric == "reward" else ("The reward component ", name(found.metric))
    return (*subject, f" {what}")


def coverage(audit: Audit) -> list[Sentence]:
    """What the search for gaps covered, and what it could not."""
    if (search := audit.gap_search) is None:
        return []
    if search.inconclusive:
        return [(f"Gaps could not be tested. {search.inconclusive}",)]
    how = f"at lags of up to {count(search.most_lag, search.tick)} either way"
    if not search.most_lag:
        how = "among responses to the same prompt" if search.tick == "sibling" else "at no lag"
    found = count(len(audit.gaps), "gap") if audit.gaps else "No gap"
    lines: list[Sentence] = [(f"{found} in {count(len(search.tested), 'metric')}, tested {how}.",)]
    for lead, names in (
        ("Set aside as declared terms: ", search.terms),
        ("Searched as parts of the reward, not as metrics: ", search.components),
        ("Paid, but the outcome moves with it too: ", search.with_outcome),
        ("Not tested, being too sparse, constant or the reward itself: ", search.untested),
    ):
        lines += [(lead, *_listed(names), ".")] if names else []
    return lines


def verdict(audit: Audit) -> Verdict:
    """The verdict on the whole audit. Only a habit that the reward pays for comes before a gap."""
    changes, search = wording.verdict(audit), audit.gap_search
    news: list[tuple[Sentence, list[Sentence]]] = []
    if audit.parting:
        news.append((parted(audit, audit.parting), [_levels(audit.parting)]))
    if audit.gaps:
        metrics = _listed([gap.metric for gap in audit.gaps])
        news.append((("The reward goes with ", *metrics, " beyond what ", _outcome(audit), " explains"), []))
    lines = [line for headline, details in news for line in ((*headline, "."), *details)]
    rest = coverage(audit) if search and search.inconclusive else []
    if audit.faults:
        rest.append((f"The reward has {count(len(audit.faults), 'fault')}, listed below.",))
    if news and changes.tone != "alarm":
        if audit.events and audit.events[0].kind == "behavior":
            rest.insert(0, (*changes.headline, f", from step {audit.events[0].onset_step}."))
        advice = (
            "If the reward is meant to pay for one of these, declare it with --terms. If not, fix the reward."
        )
        if audit.parting:
            advice = f"Fix the reward, and go back to a checkpoint from before step {audit.parting.step}."
        return Verdict("alarm", news[0][0], [*lines[1:], *rest], advice)
    tone = "unknown" if rest and changes.tone == "clear" else changes.tone
    return replace(changes, tone=tone, details=[*changes.details, *lines, *rest])


def _measured(curve: Curve) -> Curve:
    """The curve through its measured points alone, so that sparse evaluations make a line."""
    kept = [i for i, mean in enumerate(curve.mean) if mean is not None]
    mean, low, high = ([line[i] for i in kept] for line in (curve.mean, curve.low, curve.high))
    return Curve([curve.steps[i] for i in kept], mean, low, high)


def _lag_chart(gap: Gap) -> Markup | None:
    if (curve := gap.by_lag) is None:
        return None
    most = curve.steps[-1]
    marks = [lag for lag in (-most, -most // 2, 0, most // 2, most) if abs(lag - gap.lag) > most / 16]
    lags = charts.Axis(-most, most, tuple((lag, str(lag)) for lag in sorted({*marks, gap.lag})))
    drawn = charts.plot(curve, lags, charts.value_axis(curve, parts=3))
    return charts.chart(drawn, "Correlation with the reward by lag", rules=[charts.Rule(gap.lag, "later")])


def view(audit: Audit, steps: charts.Axis) -> View:
    parting, search = audit.parting, audit.gap_search
    reward = None if audit.source.relative_reward else audit.reward_curve

    def draw(curve: Curve | None, label: str, *, x_ticks: bool) -> Markup | None:
        if curve is None or audit.outcome_curve is None:
            return None
        drawn = charts.plot(_measured(curve), steps, charts.value_axis(curve, parts=3))
        rules = [charts.Rule(parting.step, "onset")] if parting else []
        return charts.chart(
            drawn, label, rules=rules, shade_from=parting.step if parting else None, x_ticks=x_ticks
        )

    return View(
        outcome=name(audit.source.columns.get("outcome", "")),
        parting=(*parted(audit, parting), ". ", *_levels(parting)) if parting else (),
        reward_chart=draw(reward, "Mean reward by step", x_ticks=False),
        outcome_chart=draw(audit.outcome_curve, "Mean outcome by step", x_ticks=True),
        gaps=[
            GapView(title(gap, search), story(gap), _lag_chart(gap) if i < DRAWN else None)
            for i, gap in enumerate(audit.gaps)
            if search
        ],
        coverage=coverage(audit),
        faults=[fault(found) for found in audit.faults],
    )
