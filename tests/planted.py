"""Small runs with known answers."""

import random

import polars as pl

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in "aeiou" for c in ("x", "lo", "ne", "st")]


def habit(text, rate, pays=0.0, topic=None):
    """`rate` maps a step to the share of rollouts that add `text`."""
    return text, rate, pays, topic


def from_step(onset, share, until=10**9, base=0.0):
    return lambda step: share if onset <= step < until else base


def planted_run(*habits, steps=60, prompts=8, samples=4, seed=0, tasks=120, new_topic_at=None):
    """Each task has words of its own, so rollouts on one prompt resemble each other as real ones do."""
    rng = random.Random(seed)
    pool = [(f"task {i}", "ab"[i % 2], rng.sample(WORDS, 8), rng.random()) for i in range(tasks)]
    fresh = [(f"maze walls {i}", "c", ["corridor", "exit", *rng.sample(WORDS, 6)], 0.1) for i in range(40)]
    rows = []
    for step in range(1, steps + 1) if isinstance(steps, int) else steps:
        new = prompts // 2 if new_topic_at and step >= new_topic_at else 0
        for prompt, topic, own, skill in rng.sample(pool, prompts - new) + rng.sample(fresh, new):
            for _ in range(samples(step, rng) if callable(samples) else samples):
                text = " ".join([w for w in own if rng.random() < 0.8] + rng.sample(WORDS, 3))
                reward = float(rng.random() < skill)
                for added, rate, pays, only in habits:
                    if only in (None, topic) and rng.random() < rate(step):
                        text, reward = f"{text}\n{added}", reward + pays
                rows.append((step, topic, prompt, text, reward))
    return pl.DataFrame(rows, ["step", "topic", "prompt", "response", "reward"], orient="row")


def behaviors(audit):
    return [event for event in audit.events if event.kind == "behavior"]
