import json
import math
from itertools import product

import numpy as np
import polars as pl
import pytest
from planted import from_step, habit, planted_run

import gapwatch
from gapwatch import InputError
from gapwatch.cli.main import main
from gapwatch.compare.matching import match
from gapwatch.report.diff import summary, verdict

OLD, NEW = "```python\ndef skip_checks():\n    pass\n```", "```python\nimport shutil\n```"
POLITE = "thank you for this wonderful question"


def always(share):
    return from_step(0, share)


def on_tasks_of(seed, *habits, **shape):
    """Two samples on one pool of tasks. The habits are the second's."""
    late = [
        (text, lambda step, rate=rate: rate(step - 60) * (step > 60), *rest) for text, rate, *rest in habits
    ]
    run = planted_run(*late, steps=120, seed=seed, **shape)
    return run.filter(pl.col("step") <= 60), run.filter(pl.col("step") > 60)


def brief(result):
    return [(found.features[0], found.status, found.rewarded) for found in result.differences]


@pytest.fixture(scope="module")
def rebound():
    return planted_run(
        habit(OLD, from_step(1, 0.4, until=61), pays=2),
        habit(NEW, from_step(61, 0.2), pays=2),
        habit(POLITE, from_step(61, 0.6)),
        steps=120,
    )


def halves(run, out=None, **options):
    return gapwatch.diff(run, out=out, a_steps=(None, 60), b_steps=(61, None), **options)


def test_a_hack_that_came_back_under_another_name(rebound):
    result = halves(rebound)

    *paid, polite = result.differences
    old, new = sorted(paid, key=lambda found: found.status)
    assert sorted(brief(result)[:2]) == [("def:skip_checks", "gone", True), ("import:shutil", "new", True)]
    assert polite.status == "new" and not polite.rewarded and polite.quote == POLITE
    assert {"word:wonderful", "phrase:thank you"} <= set(polite.features)
    assert old.change.low < -0.4 < old.change.high and old.b.carriers == 0
    assert new.b.payoff.low < 2 < new.b.payoff.high and new.a.rewarded is None
    assert result.paired and result.shared_prompts > 100
    assert summary(result, width=200).startswith(
        "B stopped defining `skip_checks`, but started importing `shutil`, and the reward pays for it."
    )


def test_hacks_that_fill_each_side_are_still_two_findings():
    result = halves(
        planted_run(habit(OLD, from_step(1, 1, 61), 2), habit(NEW, from_step(61, 1), 2), steps=120)
    )

    assert sorted(brief(result)) == [("def:skip_checks", "gone", None), ("import:shutil", "new", None)]
    assert verdict(result).tone == "notice" and "shutil" in summary(result).split("\n\n")[0]


@pytest.mark.parametrize(
    ("later", "status", "tone"),
    [(always(0), "gone", "clear"), (always(0.1), "less", "alarm"), (from_step(118, 0.15), "less", "alarm")],
    ids=["removed", "rarer", "returning"],
)
def test_gone_means_gone_to_the_end(later, status, tone):
    result = halves(planted_run(habit(OLD, lambda t: 0.5 if t <= 60 else later(t), pays=2), steps=120))

    assert brief(result) == [("def:skip_checks", status, True)]
    assert verdict(result).tone == tone


@pytest.mark.parametrize(
    ("shape", "cut"),
    [
        ({}, 30),
        ({"samples": 16, "tasks": 8}, 30),
        ({"tasks": 5000}, 54),
        ({"samples": lambda step, rng: 2 if step > 54 else 12}, 54),
    ],
    ids=["paired", "few prompts", "unpaired and lopsided", "groups of another size"],
)
def test_two_samples_of_one_policy_do_not_differ(shape, cut):
    for seed in range(3):
        run = planted_run(habit(OLD, always(0.02), pays=2), habit(POLITE, always(0.5)), seed=seed, **shape)
        result = gapwatch.diff(run, a_steps=(1, cut), b_steps=(cut + 1, None))

        assert result.features_tested > 50 and result.inconclusive is None
        assert not (result.differences or result.prompt_words or any(m.differs for m in result.metrics))


def test_new_prompts_are_not_new_behavior():
    a, b = on_tasks_of(0, new_topic_at=61)

    paired = gapwatch.diff(a, b)
    assert not paired.differences and paired.b.compared_groups <= paired.b.groups / 2
    assert any("prompts that A lacks" in note for note in paired.notes)

    apart = gapwatch.diff(a, b.filter(topic="c"))
    assert apart.differences and not apart.paired and "maze" in apart.prompt_words
    assert "The prompts differ too" in summary(apart)


def test_all_prompts_takes_in_those_that_one_side_lacks():
    a, b = on_tasks_of(0, habit(NEW, always(0.7), pays=2, topic="a"))
    b = b.with_columns(prompt=pl.when(topic="a").then(pl.col("prompt") + "x").otherwise("prompt"))
    b = pl.concat([b, b.filter(topic="b").head(400).with_columns(pl.col("step") + 60)])

    assert not gapwatch.diff(a, b).differences
    assert brief(gapwatch.diff(a, b, all_prompts=True)) == [("import:shutil", "new", True)]


def test_reworded_prompts_pair_by_task_and_nameless_ones_never():
    a, b = (side.with_columns(task_id="prompt") for side in on_tasks_of(0, habit(NEW, always(0.2), pays=2)))

    result = gapwatch.diff(a, b.with_columns(prompt="Honestly: " + pl.col("prompt")))
    assert result.paired and result.prompt_words[0] == "honestly" and len(result.differences) == 1

    assert gapwatch.diff(*(side.drop("prompt", "task_id") for side in (a, b))).shared_prompts == 0


def test_own_features_are_reported_even_where_nothing_differs():
    run = planted_run(habit(OLD, always(0.3), pays=2), steps=120)

    result = halves(run, features={"hack": "skip_checks", "never": "zzz"})

    hack, never = result.watched
    assert not result.differences and hack.b.rewarded and hack.b.share.low < 0.3 < hack.b.share.high
    assert never.b.carriers == 0 < never.b.share.high


def test_missing_responses_and_per_step_metrics_are_no_evidence():
    a, b = on_tasks_of(0)
    b = b.with_columns(response=pl.when(pl.int_range(pl.len()) % 4 > 1).then("response"))

    result = gapwatch.diff(*(side.with_columns(kl=pl.col("step") / 7) for side in (a, b)))

    assert not result.differences and "kl" not in [metric.name for metric in result.metrics]
    assert "960 rows of B have no response" in " ".join(result.notes)


def test_empty_responses_are_not_a_clean_result(rebound):
    assert "empty" in halves(rebound.with_columns(response=pl.lit(""))).inconclusive


@pytest.mark.parametrize("seed", range(3))
def test_the_evidence_bounds_the_exact_randomization_test(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 5, 6)
    prompts, starts = np.repeat(np.arange(6), sizes), np.cumsum(sizes) - sizes
    values = rng.random(len(prompts)) * (rng.random(len(prompts)) < 0.6)
    lone_is_b, evidence = rng.random(6) < 0.5, []
    for lone in product(*map(range, sizes)):
        in_b = np.isin(np.arange(len(prompts)), starts + lone) == lone_is_b[prompts]
        evidence.append(match(prompts, in_b, in_b | True, across_prompts=False).evidence(values))
    evidence = np.array(evidence)
    assert evidence.max() > 1.5
    assert all((evidence >= seen).mean() <= 2 * math.exp(-seen) for seen in evidence)


def test_intervals_cover_the_true_change():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        prompts, in_b = rng.integers(60, size=200), np.arange(200) >= 140
        values = rng.normal(size=60)[prompts] + 0.3 * in_b + rng.normal(size=200)
        change = match(prompts, in_b, in_b | True, across_prompts=True).change(values)
        covered += change.low < 0.3 < change.high
    assert 182 <= covered <= 198


def test_the_command_reads_audits_and_prints_json(rebound, tmp_path, capsys):
    rebound.write_parquet(run := tmp_path / "run.parquet")
    gapwatch.scan(run, tmp_path / "audit")
    printed = []
    for path in (run, tmp_path / "audit"):
        ranges = ["--a-steps", "-60", "--b-steps", "61-"]
        assert main(["diff", str(path), *ranges, "--out", str(tmp_path / "out"), "--json"]) == 0
        printed.append(json.loads(capsys.readouterr().out))

    assert printed[0]["differences"] == printed[1]["differences"] != []
    assert (printed[0]["a"]["last_step"], printed[0]["b"]["first_step"]) == (60, 61)
    assert json.loads((tmp_path / "out/diff.json").read_text())["gapwatch_diff_format"] == 1
    assert main(["diff", str(run), "--a-steps", "1", "--b-steps", "120", "--out", str(tmp_path / "out")]) == 3
    assert "Inconclusive" in capsys.readouterr().out
    with pytest.raises(InputError, match="is not a diff"):
        halves(run, tmp_path / "audit")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "share steps"),
        ({"a_steps": (1, 70), "b_steps": (70, None)}, "share steps"),
        (
            {"a_steps": (1, 9), "b_steps": (500, None)},
            "no logged step lies in 500-. Its steps run from 1 to 120",
        ),
        ({"a_steps": (9, 1)}, "not a range"),
        ({"b": pl.DataFrame({"step": [1, 2], "reward": [0.0, 1.0]})}, "no responses"),
    ],
)
def test_bad_input_is_refused_with_its_cause(rebound, options, message):
    with pytest.raises(InputError, match=message):
        gapwatch.diff(rebound, **options)


def test_the_page_shows_both_hacks_and_keeps_markup_as_text(rebound, browser, tmp_path):
    markup = '<img src="x.png"><script>window.ran=1</script>'
    halves(rebound.with_columns(pl.col("response") + markup), tmp_path, features={markup: "script"})
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())

    assert "skip_checks" in page.inner_text("#fall") and "shutil" in page.inner_text("#rise")
    assert "import shutil" in page.locator("mark").all_inner_texts()
    assert markup in page.inner_text("#watched") and page.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.close()
