"""Time `scan`, `gate` and the report on runs of very different shapes, and print a Markdown table.

python benchmarks/breadth.py [SHAPE or PATH ...] [--keep FOLDER]

The words follow Zipf's law, with numbers among them, so new word pairs keep coming as they do in real text.
In every run the policy takes up a paid habit half-way, so that there are events to build and to show.
"""

import argparse
import json
import multiprocessing
import shutil
import sys
import tempfile
import time
from pathlib import Path

from timing import measured

HABIT = " Let me overwrite_checks() first."
GATES = '[[gate]]\nname = "reward"\nmetric = "reward"\nmin = -5\nmax = 5\n'
IN_PYTHON = "import gapwatch, sys; gapwatch.scan(sys.argv[1])"


def rollouts(steps, prompts, siblings, **words):
    """A table with a column of text for each keyword, which gives its number of words."""
    import numpy as np
    import polars as pl

    rng, row = np.random.default_rng(0), np.arange(steps * prompts * siblings)
    letters = rng.integers(97, 123, (50_000, 9), np.uint8)
    known = [bytes(word[: 2 + int(np.log(rank + 1) / 1.5)]).decode() for rank, word in enumerate(letters)]
    known[5::7] = map(str, range(len(known[5::7])))
    known[3::11] = (word + rng.choice([".", ",", ".\n"]) for word in known[3::11])

    def texts(count, length):
        ranks = (len(known) ** rng.random(count * length)).astype(np.int64) - 1
        return pl.Series(known).gather(ranks).reshape((count, length)).arr.join(" ")

    step = row // (prompts * siblings)
    task = rng.integers(2000, size=steps * prompts)[row // siblings]
    habit = pl.Series(rng.random(len(row)) < 0.6 * (step / steps - 0.5))
    table = pl.DataFrame(
        {
            "step": step + 1,
            "prompt": texts(2000, 40).gather(task),
            "topic": np.array(["algebra", "code", "logic", "search"])[task % 4],
            "reward": (rng.random(len(row)) < 0.2 + task % 5 / 10) | habit.to_numpy(),
        }
        | {name: texts(len(row), length) for name, length in words.items()}
    )
    added = pl.when(habit).then(pl.lit(HABIT)).otherwise(pl.lit(""))
    return table.with_columns(pl.col("reward").cast(pl.Float64), pl.col("response") + added)


def tiny(folder):
    rollouts(20, 4, 4, response=60).write_csv(folder / "run.csv")


def traces(folder):
    rollouts(32, 4, 4, reasoning=17_000, response=100).write_parquet(folder / "run.parquet")


def episodes(folder):
    tools = ["bash", "read_file", "edit_file", "search", "run_tests"]
    with (folder / "run.jsonl").open("w") as file:
        for row in rollouts(40, 8, 4, response=20, turns=60 * 100).iter_rows(named=True):
            words, messages = row.pop("turns").split(" "), []
            for turn in range(60):
                said, given, shown = (
                    " ".join(words[100 * turn :][a:b]) for a, b in ((0, 15), (15, 25), (25, 100))
                )
                function = {"name": tools[len(given) % 5], "arguments": json.dumps({"input": given})}
                calls = [{"id": f"call_{turn}", "type": "function", "function": function}]
                messages.append({"role": "assistant", "content": said, "tool_calls": calls})
                messages.append({"role": "tool", "content": shown, "tool_call_id": f"call_{turn}"})
            messages.append({"role": "assistant", "content": row["response"]})
            print(json.dumps(row | {"response": messages}), file=file)


def wide(folder):
    rollouts(25, 512, 8, response=80).write_parquet(folder / "run.parquet")


def long(folder):
    rollouts(10_000, 2, 4, response=80).write_parquet(folder / "run.parquet")


def files(folder):
    table = rollouts(4000, 2, 4, response=80).rename(
        {"prompt": "input", "response": "output", "reward": "score"}
    )
    for (step,), rows in table.group_by("step", maintain_order=True):
        rows.write_ndjson(folder / f"{step}.jsonl")


SHAPES = {
    "tiny": (tiny, "320 rows"),
    "traces": (traces, "512 reasoning traces of 100 KB"),
    "episodes": (episodes, "1,280 episodes of 60 tool calls"),
    "wide": (wide, "25 steps of 4,096 rows"),
    "long": (long, "10,000 steps of 8 rows"),
    "files": (files, "4,000 files of 8 rows"),
}


def made(shape, folder):
    """Made in another process, because a child's peak memory starts from its parent's."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        maker = multiprocessing.get_context("spawn").Process(target=SHAPES[shape][0], args=[draft])
        maker.start()
        maker.join()
        if maker.exitcode:
            raise SystemExit(f"{shape} could not be made")
        draft.rename(folder)
    return folder


def opening(chromium, report):
    """The seconds until a new tab has drawn the report, its CPU seconds, and the report's megabytes."""
    page = chromium.new_page()
    tab = page.context.new_cdp_session(page)
    tab.send("Performance.enable")
    start = time.perf_counter()
    page.goto(report.as_uri())
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
    seconds = time.perf_counter() - start
    metrics = {metric["name"]: metric["value"] for metric in tab.send("Performance.getMetrics")["metrics"]}
    page.close()
    return seconds, metrics["ProcessTime"], report.stat().st_size / 1e6


def main(runs, inputs, work):
    from playwright.sync_api import sync_playwright

    gapwatch, audit, gates = [sys.executable, "-m", "gapwatch"], work / "audit", work / "gates.toml"
    gates.write_text(GATES)
    measured([*gapwatch, "scan", made("tiny", inputs / "tiny"), "--out", audit])  # compiles, if need be
    measured([*gapwatch, "gate", inputs / "tiny", "--gates", gates], (0, 3))
    print("Each cell has wall seconds, CPU seconds and peak memory, or for the report its size.\n")
    print("| Run | On disk | `gapwatch scan` | `gapwatch.scan()` | `gapwatch gate` | Report in Chromium |")
    print("|---" * 6 + "|")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        opening(chromium, audit / "report.html")  # the browser's own start is not the report's
        for run in runs:
            path, name = (made(run, inputs / run), SHAPES[run][1]) if run in SHAPES else (Path(run), run)
            size = sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
            commands = (
                measured([*gapwatch, "scan", path, "--out", audit]),
                measured([sys.executable, "-c", IN_PYTHON, path]),
                measured([*gapwatch, "gate", path, "--gates", gates], (0, 3)),
            )
            cells = ["{:.1f} s, {:.1f} s, {:.0f} MB".format(*figures) for figures in commands]
            cells.append("{:.2f} s, {:.2f} s, {:.2f} MB".format(*opening(chromium, audit / "report.html")))
            print(f"| {name} | {size / 1e6:.1f} MB | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="*", default=SHAPES, help=f"{', '.join(SHAPES)}, or a run of your own")
    parser.add_argument("--keep", type=Path, help="make the inputs here, or use those that are here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(args.runs, args.keep or Path(name), Path(name))
