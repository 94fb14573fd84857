"""What the readers' tests share."""

import json
from itertools import pairwise

import polars as pl

from gapwatch.readers import read
from gapwatch.run import SCHEMA


def load(data, columns=None, **options):
    run = read(data, columns, **options)
    batches = list(run.batches)
    for before, after in pairwise(batches):
        assert before["step"][-1] < after["step"][0]
    table = pl.concat(batches, how="diagonal")
    assert list(table.schema.items())[: len(SCHEMA)] == list(SCHEMA.items())
    return table, run.source


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path
