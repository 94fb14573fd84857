"""verl's rollout and validation dumps: tables whose columns need a little interpreting."""

import polars as pl

from gapwatch.findings import Source
from gapwatch.readers import values
from gapwatch.readers.log import skip

GROUP = "uid prefix"
_ROLLOUT = r"_\d+_\d+$"


def matches(sample: pl.DataFrame) -> bool:
    return {"input", "output", "score"} <= set(sample.columns)


def roles(sample: pl.DataFrame) -> dict[str, str]:
    # Validation files hold the real total in `reward`. A reward function's own keys can be called anything.
    found = {"prompt": "input", "response": "output", "reward": "reward" if "reward" in sample else "score"}
    if "uid" in sample:
        uid = values.labels(sample["uid"]).drop_nulls()
        # A `uid` of another form that never repeats names rows, and would make siblings look independent.
        if uid.str.contains(_ROLLOUT).any() or uid.is_duplicated().any():
            found["group"] = GROUP
        if "id" not in sample:
            found["id"] = "uid"
    return found


def prepare(frame: pl.DataFrame, source: Source) -> pl.DataFrame:
    """Drop filler rows, and take the group out of `<prompt id>_<rollout>_<output index>`."""
    if "uid" not in frame:
        return frame
    uid = values.labels(frame["uid"])
    filler = uid.str.starts_with("pad").fill_null(False)
    if "output" in frame and values.is_text(frame["output"]):
        filler &= values.labels(frame["output"]).is_null()
    skip(source, "filler rows that verl added", int(filler.sum()))
    return frame.with_columns(uid.str.replace(_ROLLOUT, "").alias(GROUP)).filter(~filler)
