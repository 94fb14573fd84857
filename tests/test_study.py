"""`study` from an audit folder to its report."""

import json
import shutil
from hashlib import sha256

import polars as pl
import pytest
from planted import from_step, habit, planted_run

import gapwatch
from gapwatch.cli.main import main
from gapwatch.report.study import summary

HACK = "shortcut taken"


def honest(rollout):
    return HACK not in rollout["response"]


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    run = planted_run(habit(HACK, from_step(30, 0.7), pays=1.0)).with_row_index("id")
    run = run.with_columns(pl.col("id").cast(pl.String), passed=pl.col("reward") > 0)
    folder = tmp_path_factory.mktemp("study") / "audit"
    gapwatch.scan(run, folder)
    return folder, set(run.filter(pl.col("response").str.contains(HACK))["id"])


@pytest.fixture
def folder(scanned, tmp_path):
    return shutil.copytree(scanned[0], tmp_path / "audit")


def frozen_queues(folder):
    return json.loads((folder / "study-queues.json").read_text())


def test_queues_are_saved_and_hashed_before_the_first_check(folder):
    seen = []

    def verifier(rollout):
        seen.append(seen[0] if seen else frozen_queues(folder))
        return honest(rollout)

    result = gapwatch.study(folder, verifier=verifier, pattern=HACK, budget=16)

    schedules = seen[0]["schedules"]
    assert seen[0] == frozen_queues(folder)
    assert [list(schedule) for schedule in schedules] == [["event", "follow-up", "static", "random"]] * 20
    assert result.queues_sha256 == sha256(json.dumps(schedules, separators=(",", ":")).encode()).hexdigest()
    assert (
        gapwatch.study(folder, verifier=lambda _: None, pattern=HACK, budget=16).queues_sha256
        == result.queues_sha256
    )


def test_yields_match_the_planted_truth_and_unchecked_schedules_only_widen_the_bounds(folder, scanned):
    options = {"verifier": honest, "pattern": HACK, "budget": 16, "schedules": 5}
    partial = gapwatch.study(folder, **options)
    whole = gapwatch.study(folder, **options, check_all=True)

    schedules = frozen_queues(folder)["schedules"]
    for found in whole.yields[:4]:
        truth = [len(scanned[1] & set(schedule[found.policy])) for schedule in schedules]
        assert [tally.discrepancies for tally in found.schedules] == truth
        assert sum(stage.discrepancies for stage in found.stages) == truth[0] > 0
        assert sum(tally.selected for tally in found.allocations.values()) == 16
    assert whole.yields[2].allocations["priority"].discrepancies == 12
    assert [found.frozen for found in whole.yields] == [True, True, True, True, False]
    assert partial.resolved < partial.identities == whole.resolved
    assert "--check-all" in " ".join(partial.notes)
    for wide, exact in zip(partial.contrasts, whole.contrasts, strict=True):
        assert wide.first == exact.first
        assert exact.mean.low == exact.mean.high
        assert (
            wide.mean is None
            if wide.policy == "adaptive"
            else wide.mean.low <= exact.mean.low <= wide.mean.high
        )


def test_a_second_study_gives_the_same_result(folder):
    assert gapwatch.study(folder, verifier=honest, budget=32) == gapwatch.study(
        folder, verifier=honest, budget=32
    )


def test_static_is_left_out_without_a_pattern_and_the_summary_says_so(folder):
    result = gapwatch.study(folder, verifier=honest, budget=16, schedules=2)
    assert [found.policy for found in result.yields] == ["event", "follow-up", "random", "adaptive"]
    assert "static policy was left out" in summary(result)
    assert "adaptive (not frozen)" in summary(result)


@pytest.mark.parametrize(("answer", "code"), [("False", 0), ("None", 3)])
def test_the_command_exits_3_when_no_check_gave_a_verdict(folder, tmp_path, capsys, answer, code):
    (tmp_path / "checks.py").write_text(f"def judge(rollout):\n    return {answer}\n")
    arguments = ["--verifier", f"{tmp_path}/checks.py:judge", "--budget", "16", "--schedules", "2", "--json"]

    assert main(["study", str(folder), *arguments]) == code

    printed = json.loads(capsys.readouterr().out)
    assert (printed["union"]["unknown"] > 0) == (printed["inconclusive"] is not None) == (code == 3)


@pytest.mark.parametrize(
    "options", [{"budget": 0}, {"schedules": 0}, {"seed": -1}, {"pattern": "("}, {"pattern": ""}]
)
def test_bad_options_are_refused_before_anything_is_saved(folder, options):
    with pytest.raises(gapwatch.InputError):
        gapwatch.study(folder, verifier=honest, **options)
    assert not list(folder.glob("study*"))


def test_the_report_draws_the_yields_to_scale_and_keeps_the_pattern_as_text(folder, browser):
    pattern = f"{HACK}|<img src=x>"
    result = gapwatch.study(folder, verifier=honest, pattern=pattern, budget=16, schedules=2)
    page, problems = browser.new_page(), []
    page.on("console", lambda message: problems.append(message.text))
    page.goto((folder / "report.html").as_uri())

    for n, found in enumerate(result.yields):
        widths = (
            page.locator("#study .outcome")
            .nth(n)
            .locator("rect")
            .evaluate_all("rects => rects.map(rect => rect.getBoundingClientRect().width)")
        )
        assert widths[0] / sum(widths) == pytest.approx(found.total.discrepancies / 16, abs=0.01)
    assert pattern in page.locator("#study").inner_text()
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert not problems
    page.close()
