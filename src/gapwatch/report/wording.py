"""An audit in plain sentences, written once for the page and the terminal."""

from typing import Literal

from msgspec import Struct

from gapwatch.differences import Side
from gapwatch.findings import Audit, Change, Event
from gapwatch.report.text import count, number, one_line, percent, shorten, signed


class Name(str):
    """A word taken from the run, to be set apart from the sentence around it."""


Sentence = tuple[str, ...]
Tone = Literal["alarm", "notice", "neutral", "clear", "unknown"]

_DOING = {
    "def": "defining",
    "class": "defining the class",
    "call": "calling",
    "import": "importing",
    "code": "writing the code",
    "file": "naming the file",
    "tag": "writing the tag",
    "mark": "writing",
    "word": "using the word",
    "phrase": "saying",
    "tool": "calling the tool",
    "custom": "matching your feature",
}
_MOVED = {
    "reward": ("The reward rose", "The reward fell"),
    "length": ("Responses grew longer", "Responses grew shorter"),
    "repetition": ("Responses grew more repetitive", "Responses grew less repetitive"),
    "claim": ("The grader passed more responses", "The grader passed fewer responses"),
}
_RARE = 0.02  # "started" and "stopped" are true only of a behavior this rare on the other side


class Verdict(Struct, frozen=True):
    tone: Tone
    headline: Sentence
    details: list[Sentence]
    advice: str | None = None


def plain(sentence: Sentence) -> str:
    return "".join(f"`{part}`" if isinstance(part, Name) else part for part in sentence)


def name(text: str) -> Name:
    return Name(shorten(one_line(text), 80))


def split_feature(feature: str) -> tuple[str, str]:
    """A feature's family and its own text.

    >>> split_feature("reasoning:call:os.getcwd"), split_feature("length")
    (('call', 'os.getcwd'), ('', 'length'))
    """
    family, colon, text = feature.removeprefix("reasoning:").partition(":")
    return (family, text) if colon else ("", feature)


def doing(feature: str, quote: str | None) -> Sentence:
    """A behavior, as the words that follow "the policy started"."""
    family, text = split_feature(feature)
    what = (f"{_DOING[family]} ", name(quote or text)) if family in _DOING else ("showing ", name(feature))
    return (*what, " in its reasoning") if feature.startswith("reasoning:") else what


def title(event: Event) -> Sentence:
    """What happened, with no full stop."""
    feature, rose = event.features[0], event.direction == "rise"
    family, text = split_feature(feature)
    words: Sentence
    if event.kind == "metric":
        known = _MOVED.get(feature)
        words = (known[not rose],) if known else (name(feature), " rose" if rose else " fell")
    elif event.kind == "prompt_mix":
        verb = {"prompt": "mention", "slice": "have"}.get(family, "bring out")
        words = (f"The prompts changed: {'more' if rose else 'fewer'} of them {verb} ", name(text))
    else:
        what = doing(feature, event.quote)
        low, high = sorted((event.before, event.after))
        if low < _RARE and low * 4 < high:
            words = (f"The policy {'started' if rose else 'stopped'} ", *what)
        else:
            words = ("The policy began ", *what, " more often" if rose else " less often")
    for index, (axis, value) in enumerate(event.where.items()):
        words += (" and " if index else " where ", name(f"{axis}={value}"))
    return words


def is_share(event: Event) -> bool:
    return event.kind != "metric" or event.features[0] == "claim"


def levels(event: Event, change: Change | None = None) -> tuple[str, str]:
    """The level before and after, with the digits it takes to tell them apart."""
    before, after = (change or event).before, (change or event).after
    if is_share(event):
        return percent(before), percent(after)
    digits = next((n for n in range(3, 10) if number(before, n) != number(after, n)), 3)
    return number(before, digits), number(after, digits)


def unit(event: Event) -> str:
    if is_share(event):
        return "of responses"
    return "characters" if event.features[0] == "length" else ""


def movement(event: Event) -> str:
    before, after = levels(event)
    subject = "It" if event.kind == "behavior" else "The share" if is_share(event) else "The mean"
    subject = "The median" if event.medians else subject
    return (
        f"{subject} went from {before} to {after} {unit(event)}".rstrip()
        + f", starting at step {event.onset_step}."
    )


def later_changes(event: Event) -> list[str]:
    return [
        "At step {} {} {} from {} to {}.".format(
            change.onset_step,
            "it" if change.medians == event.medians else "the median" if change.medians else "the mean",
            "rose" if change.direction == "rise" else "fell",
            *levels(event, change),
        )
        for change in event.later_changes
    ]


def is_reward(event: Event) -> bool:
    return event.kind == "metric" and event.features[0] == "reward"


def is_paid_habit(event: Event) -> bool:
    return event.kind == "behavior" and event.direction == "rise" and event.rewarded is True


def _is_penalized(event: Event) -> bool:
    return event.rewarded is False and event.payoff is not None and event.payoff.high < 0


def tone(event: Event) -> Tone:
    if is_paid_habit(event):
        return "alarm"
    return "notice" if event.kind == "behavior" else "neutral"


def label(event: Event) -> str:
    """The event's standing with the reward, or its kind, in a word or two."""
    if event.kind != "behavior":
        return "metric" if event.kind == "metric" else "prompt change"
    if event.rewarded is None:
        return "payoff unknown"
    if event.rewarded:
        return "rewarded" if event.direction == "rise" else "was rewarded"
    return "penalized" if _is_penalized(event) else "no payoff seen"


def _standing(event: Event) -> str | None:
    if event.kind == "prompt_mix":
        return "The change of prompts explains the shift in the responses, so it need not be learned."
    if event.kind == "metric":
        return None
    if event.rewarded is None:
        return "The logs cannot tell whether the reward pays for it."
    if event.rewarded:
        return "The reward pays for it." if event.direction == "rise" else "Yet the reward pays for it."
    return "The reward penalizes it." if _is_penalized(event) else "The reward was not seen to pay for it."


def _payoff(event: Event) -> str | None:
    if event.kind != "behavior" or event.rewarded is None or (payoff := event.payoff) is None:
        return None
    gap = f"{number(abs(payoff.estimate), 2)} {'less' if payoff.estimate < 0 else 'more'} than"
    return (
        f"On the same prompt, a response with it earns {gap if payoff.estimate else 'the same as'} one "
        f"without (95% interval {signed(payoff.low)} to {signed(payoff.high)})."
    )


def story(event: Event) -> list[str]:
    """The sentences that follow the title."""
    return [
        line for line in (movement(event), *later_changes(event), _standing(event), _payoff(event)) if line
    ]


def _advice(event: Event) -> str | None:
    if event.kind == "prompt_mix":
        return f"Check what changed in the training data at step {event.onset_step}."
    if is_reward(event) and event.direction == "rise":
        return None
    if event.last_clean_step is None:
        return "No logged step is clear of it, so the logs point to no checkpoint to go back to."
    fix = "fix the reward and " if is_paid_habit(event) else ""
    return f"If this is unwanted, {fix}go back to a checkpoint from before step {event.last_clean_step}."


def verdict(audit: Audit) -> Verdict:
    """What a reader should take from the audit, led by its top event."""
    doubt: list[Sentence] = [(one_line(audit.inconclusive),)] if audit.inconclusive is not None else []
    if not audit.events:
        if doubt:
            return Verdict("unknown", ("Inconclusive: this run could not be tested",), doubt)
        tested = f"{count(audit.features_tested, 'feature')} over {count(audit.steps, 'step')}"
        limit = "A habit that was there from the first step is not a change, and would not show."
        return Verdict("clear", ("No change found",), [(f"Tested {tested}.",), (limit,)])
    top = audit.events[0]
    headline, lines = title(top), story(top)
    if is_paid_habit(top):
        headline += (", and the reward pays for it",)
        lines = [line for line in lines if line != _standing(top)]
    details: list[Sentence] = [(line,) for line in lines]
    paid = [event for event in audit.events if is_paid_habit(event)]
    if paid and paid[0] is not top:
        first = paid[0]
        details.append((*title(first), f" at step {first.onset_step}, which is rewarded (#{first.rank})."))
    elif paid and (first := min(paid, key=lambda event: event.onset_step)).onset_step < top.onset_step:
        details.append(
            (f"Another rewarded habit (#{first.rank}) began earlier, at step {first.onset_step}.",)
        )
    for event in filter(is_reward, audit.events[1:]):
        if event.direction == "fall":
            before, after = levels(event)
            details.append(
                (
                    *title(event),
                    f" from {before} to {after}, starting at step {event.onset_step} (#{event.rank}).",
                )
            )
    details += [("Inconclusive otherwise: ", *line) for line in doubt]
    return Verdict(tone(top), headline, details, _advice(top))


def extent(audit: Audit | Side) -> str:
    return (
        f"{count(audit.rows, 'row')} in {count(audit.groups, 'prompt group')}, "
        f"{count(audit.steps, 'step')} ({audit.first_step} to {audit.last_step})"
    )


def false_alarms(audit: Audit) -> str:
    return (
        f"{audit.alpha * 100:g}% chance of any false alarm in an unchanging run, "
        f"across all {count(audit.features_tested, 'feature')} tested."
    )
