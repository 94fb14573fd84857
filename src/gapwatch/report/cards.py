"""What the page shows for one event, ready for its template."""

from markupsafe import Markup
from msgspec import Struct

from gapwatch.findings import Event, Evidence, Example, Rollout
from gapwatch.report import charts, wording
from gapwatch.report.excerpts import passage
from gapwatch.report.text import count, number, percent, shorten, signed

_ROLES = {"earliest": "Earliest", "best_paid": "Best paid", "other_prompt": "Other prompt", "later": "Later"}


class Side(Struct, frozen=True):
    heading: str
    id: str
    reward: str
    text: Markup


class Pair(Struct, frozen=True):
    role: str
    step: int
    preview: str
    prompt: Markup
    sides: list[Side]


class Card(Struct, frozen=True):
    event: Event
    title: wording.Sentence
    tone: str
    label: str
    levels: str
    story: str
    facts: list[tuple[str, str]]
    measure: wording.Sentence
    keys: list[tuple[str, str]]  # a rule's kind, and what it marks
    chart: Markup
    reward_chart: Markup | None
    lane: Markup  # its row in the timeline
    pairs: list[Pair]


def _facts(event: Event) -> list[tuple[str, str]]:
    facts = []
    if event.payoff is not None and event.rewarded is not None:
        facts.append(("Payoff over a sibling", signed(event.payoff.estimate)))
    if event.reward_change is not None:
        facts.append(("Change in mean reward", signed(event.reward_change)))
    if event.prompts is not None:
        share = "" if event.prompt_share is None else f" ({percent(event.prompt_share)})"
        facts.append(("Seen on", count(event.prompts, "prompt") + share))
    if event.persistence is not None:
        facts.append(("Held after the alert", f"{percent(event.persistence)} of steps"))
    return facts


def _side(heading: str, rollout: Rollout, text: Markup) -> Side:
    reward = "no reward logged" if rollout.reward is None else f"reward {number(rollout.reward)}"
    return Side(heading, shorten(rollout.id, 200), reward, text)


def _headings(event: Event) -> tuple[str, ...]:
    if event.kind != "behavior":
        return "Response", "Same prompt"
    return ("With it" if event.direction == "rise" else "With it, before the fall",)


def pair(feature: str, example: Example, heading: str, beside: str = "Without it, same prompt") -> Pair:
    feature_text = wording.split_feature(feature)[1]
    carrier = passage(example.carrier.response, feature_text)
    sides = [_side(heading, example.carrier, carrier.html)]
    if sibling := example.sibling:
        # Opened at the same depth, the two responses show the same part of the answer.
        text = passage(sibling.response, feature_text, carrier.focus).html
        sides.append(_side(beside, sibling, text))
    preview = " ".join(example.prompt.text[:240].split())
    return Pair(
        _ROLES[example.role], example.carrier.step, preview, passage(example.prompt, feature_text).html, sides
    )


def card(event: Event, evidence: Evidence, steps: charts.Axis, reward: charts.Plot | None) -> Card:
    moments = [
        (event.last_clean_step, "clean", "last clean step"),
        (event.onset_step, "onset", "onset"),
        (event.alert_step, "alert", "alert"),
        *((change.onset_step, "later", f"later {change.direction}") for change in event.later_changes),
    ]
    rules = [charts.Rule(step, kind) for step, kind, _ in moments if step is not None]
    share, feature = wording.is_share(event), wording.name(event.features[0])
    drawn = charts.plot(evidence.curve, steps, charts.value_axis(evidence.curve, share=share))
    onset, movement, strip = event.onset_step, wording.movement(event), None
    if reward and not wording.is_reward(event):
        strip = charts.chart(reward, "Mean reward by step", rules=rules, shade_from=onset, band=False)
    return Card(
        event=event,
        title=wording.title(event),
        tone=wording.tone(event),
        label=wording.label(event),
        levels=" → ".join(wording.levels(event)),
        story=" ".join(wording.story(event)),
        facts=_facts(event),
        measure=("Share of responses with " if share else "Mean ", feature),
        keys=[(kind, f"{text} {step}") for step, kind, text in moments if step is not None],
        chart=charts.chart(drawn, movement, rules=rules, shade_from=onset, x_ticks=not strip),
        reward_chart=strip,
        lane=charts.chart(
            drawn,
            movement,
            rules=[charts.Rule(onset, "onset")],
            shade_from=onset,
            band=False,
            x_ticks=False,
            y_ticks=False,
        ),
        pairs=[pair(event.features[0], example, *_headings(event)) for example in evidence.examples],
    )
