"""Time what the page of `gapwatch view` asks for, over HTTP, on audits that `scan` saved.

python benchmarks/view.py gapwatch-audit
python benchmarks/view.py --long 5000      # makes a run of that many 100 KB responses
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import polars as pl

import gapwatch

WORDS = ["return", "def solve", "the answer", "import sys", "no such text"]
PATTERNS = [r"def \w+\(", r"\bassert\b.*==", r"^\s*(import|from) \w+", r"(\w+ ){3}\d+", r"[A-Z]\w+Error"]
fetch = build_opener(ProxyHandler({})).open


def long_run(rows):
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(3000)] + WORDS[:4]
    lines = [" ".join(rng.choices(words, k=15)) for _ in range(5000)]
    return pl.DataFrame(
        {
            "step": [row // 64 for row in range(rows)],
            "prompt": [f"task {row // 8 % 100}" for row in range(rows)],
            "response": ["\n".join(rng.choices(lines, k=1030)) for _ in range(rows)],
            "reward": [rng.randint(0, 1) for _ in range(rows)],
        }
    )


def wait_for(url, route, **query):
    start = time.perf_counter()
    while "progress" in json.load(fetch(f"{url}{route}?{urlencode(query)}")):
        pass
    return 1000 * (time.perf_counter() - start)


def cpu_ms(pid):
    """Of the server and its worker, as Linux counts it."""
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob(f"{pid}/children"))
    stats = [Path(f"/proc/{each}/stat").read_text().split() for each in (pid, *children.split())]
    return 1000 * sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def measure(folder):
    ids = pl.read_parquet(Path(folder, "rows.parquet"))["id"]
    some = ids.sample(20, seed=0).to_list()
    start = time.perf_counter()
    command = [sys.executable, "-m", "gapwatch", "view", folder, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            print(f"{folder}: {len(ids):,} rows, ready in {time.perf_counter() - start:.1f} s")
            for name, route, queries in (
                ("first page", "results", [{}]),
                ("page, by step", "results", [{"at": id_} for id_ in some]),
                ("page, in random order", "results", [{"at": id_, "sort": "random"} for id_ in some]),
                ("one prompt", "results", [{"prompt": id_} for id_ in some]),
                ("one rollout", "rollout", [{"id": id_} for id_ in some]),
                ("new search, words", "results", [{"q": q} for q in WORDS]),
                ("new search, pattern", "results", [{"q": q, "regex": 1} for q in PATTERNS]),
                ("page of a search", "results", [{"q": WORDS[0], "at": id_} for id_ in some]),
            ):
                before = cpu_ms(server.pid)
                times = [wait_for(url, route, **query) for query in queries]
                cpu = (cpu_ms(server.pid) - before) / len(times)
                print(f"  {name:22} ms: median {median(times):.0f}, slowest {max(times):.0f}, CPU {cpu:.0f}")
        finally:
            server.send_signal(signal.SIGINT)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("audits", nargs="*")
parser.add_argument("--long", type=int, metavar="ROWS")
args = parser.parse_args()
for audit in args.audits:
    measure(audit)
if args.long:
    with tempfile.TemporaryDirectory() as work:
        measure(gapwatch.scan(long_run(args.long), Path(work, "long")).folder)
