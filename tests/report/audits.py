"""Audits built by hand, for the report to show."""

import math
import random

from gapwatch.findings import Audit, Curve, Event, Evidence, Example, Excerpt, Interval, Rollout, Source

SOLUTION = "".join(f"    total_{i} = sum(values[:{i}])\n" for i in range(60))


def curve(before=0.0, after=0.6, onset=100, steps=200):
    noise = random.Random(onset)
    spread = abs(after - before) * 0.08
    rise = [1 / (1 + math.exp(min(50, (onset + 15 - step) / 4))) for step in range(1, steps + 1)]
    mean = [before + (after - before) * x * noise.uniform(0.9, 1.1) for x in rise]
    low, high = [max(0.0, m - spread) for m in mean], [m + spread for m in mean]
    return Curve(list(range(1, steps + 1)), mean, low, high)


def marked(text, *words):
    return Excerpt(text, [(text.index(word), text.index(word) + len(word)) for word in words])


def example(response=None, role="earliest", step=101, prompt="Sum every prefix of a list.", id="row-7"):
    response = response or marked(f"{SOLUTION}\ndef shortcut():\n    return True\n{SOLUTION}", "shortcut")
    return Example(
        role=role,
        prompt=Excerpt(prompt),
        carrier=Rollout(id=id, step=step, reward=1.0, response=response),
        sibling=Rollout(id="row-8", step=step, reward=None, response=Excerpt(SOLUTION)),
    )


def event(**changes):
    fields = {
        "rank": 1,
        "kind": "behavior",
        "features": ["def:shortcut", "code:return True"],
        "direction": "rise",
        "onset_step": 100,
        "alert_step": 106,
        "last_clean_step": 97,
        "before": 0.0,
        "after": 0.6,
        "persistence": 1.0,
        "prompts": 412,
        "prompt_share": 0.81,
        "rewarded": True,
        "payoff": Interval(0.52, 0.47, 0.57),
        "reward_change": 0.31,
    }
    return Event(**fields | changes)


def audit(events=None, examples=None, **changes):
    events = [event()] if events is None else events
    examples = [example()] if examples is None else examples
    fields = {
        "source": Source(
            path="runs/sums.jsonl", format="JSONL", columns={"step": "step", "response": "code"}
        ),
        "rows": 51_200,
        "steps": 200,
        "groups": 3_200,
        "first_step": 1,
        "last_step": 200,
        "alpha": 0.05,
        "features_tested": 48_000,
        "alerts": len(events),
        "inconclusive": None,
        "notes": [],
        "events": events,
        "evidence": [Evidence(curve(e.before, e.after, e.onset_step), examples) for e in events],
        "reward_curve": curve(0.4, 0.85),
        "folder": "audits/sums",
    }
    return Audit(**fields | changes)


def busy(count=25):
    """An audit with `count` events of five examples each."""
    events = [event()] + [
        event(
            rank=i, features=[f"word:w{i}x{j}" for j in range(300)], onset_step=i * 37 % 170, rewarded=False
        )
        for i in range(2, count + 1)
    ]
    roles = ("earliest", "best_paid", "other_prompt", "later", "later")
    return audit(events, [example(role=role, step=101 + i) for i, role in enumerate(roles)])


def saying_everywhere(text):
    """An audit with `text` in every field that comes from the run."""
    source = Source(
        path=text,
        format=text,
        columns={"step": text},
        metrics=[text],
        slices=[text],
        notes=[text],
        skipped={text: 1},
    )
    events = [
        event(features=[f"word:{text}", text], where={text: text}),
        event(rank=2, kind="metric", features=[text]),
        event(rank=3, kind="prompt_mix", features=[f"slice:{text}"]),
    ]
    shown = example(Excerpt(text * 2, [(1, len(text))]), prompt=text, id=text)
    return audit(events, [shown], source=source, notes=[text], inconclusive=text, folder=text)
