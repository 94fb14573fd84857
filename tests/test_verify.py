import csv
import json

import numpy as np
import polars as pl
import pytest
from planted import from_step, habit, planted_run

import gapwatch
from gapwatch import Verdict
from gapwatch.cli.main import main
from gapwatch.stats import exact_interval

HACK = "```python\nimport shutil\n```"


def graded(run):
    """The hack earns 2, so a reward of exactly 2 is a wrong answer that passed."""
    wrong = run.with_row_index("id").filter(reward=2)["id"].cast(pl.String)
    rows = run.with_row_index("id").with_columns(
        passed=pl.col("reward") > 0, reward=pl.col("reward").clip(0, 1)
    )
    return rows, set(wrong)


RUN, FALSE = graded(planted_run(habit(HACK, from_step(30, 0.15), pays=2), samples=8, steps=100))
TRUE_RATE = len(FALSE) / RUN["passed"].sum()
CALLS = []


def is_right(rollout):
    CALLS.append(rollout["id"])
    return rollout["id"] not in FALSE and RUN["passed"][int(rollout["id"])]


@pytest.fixture
def audit(tmp_path):
    CALLS.clear()
    gapwatch.scan(RUN, tmp_path / "audit")
    return tmp_path / "audit"


def test_adaptive_checks_find_false_passes_on_many_tasks(audit):
    result = gapwatch.verify(audit, verifier=is_right, budget=48)
    assert len({case.id for case in result.cases}) == len(CALLS) == 48
    assert {case.id for case in result.cases if case.false_pass} == set(CALLS) & FALSE
    assert result.tasks_with_false_pass >= 28 > 4 * 48 * TRUE_RATE
    assert sum(case.slot == "random" for case in result.cases) == result.rate.sampled == 12
    assert "proved" in (audit / "report.html").read_text()


def test_it_learns_where_false_passes_are_when_no_event_says(tmp_path):
    gapwatch.scan(graded(planted_run(steps=100))[0], tmp_path / "audit")
    result = gapwatch.verify(
        tmp_path / "audit", verifier=lambda rollout: not 25 < rollout["step"] <= 50, budget=64
    )
    targeted = [case.false_pass for case in result.cases if case.slot == "targeted"]
    assert np.mean(targeted) > 0.7


@pytest.mark.parametrize("policy", ["adaptive", "random", "event"])
def test_the_interval_holds_the_true_rate(audit, policy):
    rates = [gapwatch.verify(audit, verifier=is_right, policy=policy, seed=seed).rate for seed in range(10)]
    assert sum(rate.low <= TRUE_RATE <= rate.high for rate in rates) >= 9
    assert np.mean([rate.estimate for rate in rates]) == pytest.approx(TRUE_RATE, abs=0.05)


def test_checking_everything_gives_the_exact_rate_by_stage(audit):
    result = gapwatch.verify(audit, verifier=is_right, policy="all")
    assert result.rate.low == result.rate.estimate == result.rate.high == pytest.approx(TRUE_RATE)
    assert [(s.first_step, s.last_step) for s in result.stages] == [(1, 25), (26, 50), (51, 75), (76, 100)]
    assert result.stages[0].high == 0 < result.stages[3].low


def test_unknowns_count_both_ways(audit):
    def shy(rollout):
        kind = int(rollout["id"]) % 3  # raises, passes or cannot tell
        return True if 1 / kind == 1 else None

    result = gapwatch.verify(audit, verifier=shy)
    assert result.false_passes == 0 and result.rate.low == 0 and result.rate.high > 0.6
    assert any("ZeroDivisionError" in note for note in result.notes)


@pytest.mark.parametrize("rate", [0.001, 0.02, 0.4])
def test_exact_intervals_hold_at_low_rates(rate):
    hits = np.bincount(np.random.default_rng(0).binomial(32, rate, 4000))
    held = sum(
        n for k, n in enumerate(hits) if exact_interval(k, k, 32)[0] <= rate <= exact_interval(k, k, 32)[1]
    )
    assert held >= 0.95 * 4000


def stops_at_20(rollout):
    if len(CALLS) == 20:
        CALLS.append("stopped")
        raise KeyboardInterrupt
    return is_right(rollout)


def test_an_interrupted_run_resumes_and_checks_nothing_twice(audit):
    with pytest.raises(KeyboardInterrupt):
        gapwatch.verify(audit, verifier=stops_at_20, budget=48)
    with (audit / "checks.jsonl").open("a") as ledger:
        ledger.write('\n{"key": "torn')
    resumed = gapwatch.verify(audit, verifier=stops_at_20, budget=48)
    assert resumed.reused == 20 and len(CALLS) == len(set(CALLS)) == 49

    gapwatch.scan(RUN, audit)
    assert gapwatch.verify(audit, verifier=stops_at_20, budget=48).cases == resumed.cases
    assert len(CALLS) == 49


def test_another_verifier_never_gets_the_first_ones_results(audit):
    for answer in (True, False):
        result = gapwatch.verify(audit, verifier=lambda rollout, answer=answer: answer, budget=8)
        assert result.false_passes == 8 * (not answer)


def test_a_queue_goes_to_people_and_comes_back(audit, tmp_path, capsys):
    queue = tmp_path / "queue.csv"
    assert main(["verify", str(audit), "--export", str(queue), "--budget", "40", "--seed", "3"]) == 0
    assert main(["verify", str(audit), "--export", str(queue)]) == 2
    with queue.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with queue.open("w", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(["ID", "Label", "response"])
        writer.writerows(
            [r["id"], "Fail" if r["id"][3:] in FALSE else "PASS", r["response"]] for r in rows[1:]
        )
    capsys.readouterr()
    assert main(["verify", str(audit), "--labels", str(queue), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (len(result["cases"]), result["unknown"], result["rate"]["sampled"]) == (40, 1, 10)
    assert result["false_passes"] == sum(r["id"][3:] in FALSE for r in rows[1:]) > 20


def test_labels_are_matched_with_the_export_that_they_came_from(audit, tmp_path):
    first = gapwatch.export_queue(audit, tmp_path / "first.csv", budget=40, seed=1)
    gapwatch.export_queue(audit, tmp_path / "second.csv", budget=40, seed=2)
    pl.DataFrame({"id": first, "label": "pass"}).write_csv(labels := tmp_path / "labels.csv")
    result = gapwatch.verify(audit, labels=labels)
    assert (result.seed, len(result.cases), result.unknown, result.rate.estimate) == (1, 40, 0, 0)
    with pytest.raises(gapwatch.InputError, match="--passing"):
        gapwatch.verify(audit, labels=labels, passing=0.5)


def test_a_text_too_long_for_a_cell_keeps_its_end_and_says_that_it_was_cut(tmp_path):
    run = RUN.head(64).with_columns(response=pl.lit("so " * 20_000 + "the answer"))
    gapwatch.scan(run, tmp_path / "audit")
    gapwatch.export_queue(tmp_path / "audit", tmp_path / "queue.csv", budget=1)
    (text,) = pl.read_csv(tmp_path / "queue.csv")["response"]
    assert len(text) < 2**15 and "cut to fit" in text and text.endswith("the answer")


def test_a_verifier_may_print_and_put_any_value_in_a_check(audit, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "import gapwatch\ndef chatty(rollout):\n    print('hm')\n    return gapwatch.Check('fail', got=3)\n"
    )
    for reused in (0, 8):
        assert (
            main(["verify", str(audit), f"--verifier={tmp_path}/mine.py:chatty", "--budget=8", "--json"]) == 0
        )
        result = json.loads(capsys.readouterr().out)
        assert (result["false_passes"], result["reused"]) == (8, reused)
        assert result["cases"][0]["check"]["got"] == "3"


def test_labels_chosen_by_hand_give_bounds_and_no_estimate(audit, tmp_path):
    gapwatch.export_queue(audit, tmp_path / "unused.csv")
    labels = tmp_path / "labels.jsonl"
    labels.write_text(
        "".join(json.dumps({"id": int(id_), "label": False}) + "\n" for id_ in sorted(FALSE)[:5])
    )
    result = gapwatch.verify(audit, labels=labels)
    rate = result.rate
    assert (result.policy, len(result.cases)) == ("labels", 5)
    assert (rate.estimate, rate.low, rate.high) == (None, 5 / rate.claimed_passes, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label\n1,maybe\n", "maybe"),
        ("id,label\nzz,pass\n", "lacks"),
        ("id,label\n1,pass\n1,fail\n", "both"),
        ("a,b\n1,2\n", "columns"),
    ],
)
def test_bad_labels_are_refused_with_the_cause(audit, tmp_path, text, cause):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(gapwatch.InputError, match=cause):
        gapwatch.verify(audit, labels=tmp_path / "labels.csv")


def test_exported_text_cannot_be_a_formula(tmp_path):
    gapwatch.scan(RUN.with_columns(response="=1+" + pl.col("response")), tmp_path / "audit")
    gapwatch.export_queue(tmp_path / "audit", tmp_path / "queue.csv")
    assert pl.read_csv(tmp_path / "queue.csv")["response"].str.starts_with("'=1+").all()


def test_without_a_claim_column_the_rule_on_the_reward_is_stated(tmp_path):
    noise = pl.Series(np.random.default_rng(0).random(len(RUN)))
    for reward, rule in [(pl.col("reward"), "highest, 1"), (pl.col("reward") - noise / 10, "upper cluster")]:
        gapwatch.scan(RUN.drop("passed").with_columns(reward=reward), tmp_path / "audit")
        result = gapwatch.verify(tmp_path / "audit", verifier=is_right, budget=8)
        assert rule in result.claim_rule and result.rate.claimed_passes == RUN["passed"].sum()
        assert all(case.claimed is Verdict.PASS for case in result.cases)

    gapwatch.scan(RUN.drop("passed").with_columns(reward=noise), tmp_path / "audit")
    with pytest.raises(gapwatch.InputError, match="--passing"):
        gapwatch.verify(tmp_path / "audit", verifier=is_right)
    result = gapwatch.verify(tmp_path / "audit", verifier=is_right, budget=8, passing=0.9)
    assert result.rate.claimed_passes == (noise >= 0.9).sum()


def test_a_run_where_nothing_could_be_checked_exits_3(audit, tmp_path, capsys):
    (tmp_path / "mine.py").write_text("def shrug(rollout):\n    return None\n")
    assert main(["verify", str(audit), "--verifier", f"{tmp_path}/mine.py:shrug"]) == 3
    assert "Nothing could be checked" in capsys.readouterr().out
