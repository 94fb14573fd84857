"""The one table of rows that every stage speaks.

A run arrives as *batches*: Polars frames that each hold whole steps, in rising order of step. Within a
step, the rows of one prompt group are adjacent. Every batch has the columns of `SCHEMA`, null where the
source has nothing, and then any number of `metric:NAME` (Float64) and `slice:NAME` (String) columns,
which may differ from batch to batch. A missing number is null, never NaN, infinite or zero.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from gapwatch.findings import Source

METRIC, SLICE = "metric:", "slice:"

SCHEMA = pl.Schema(
    {
        "step": pl.Int64(),
        "position": pl.UInt32(),  # of the row within its step, as the source has it
        "group": pl.UInt32(),  # 0, 1, 2 ... within the step; rows that answer one prompt share it
        "time": pl.Datetime("us", "UTC"),  # a time logged with no offset is taken as it stands
        "id": pl.String(),  # as the source has it, so not always unique
        "task": pl.String(),
        "episode": pl.String(),
        "reward": pl.Float64(),
        "claim": pl.Boolean(),
        "outcome": pl.Float64(),
        "prompt": pl.String(),
        "response": pl.String(),  # the policy's own turns, and nothing that a tool or user said
        "reasoning": pl.String(),  # only when logged apart; <think> blocks stay in the response
        "tools": pl.String(),  # the policy's tool calls, one a line, as name(arguments)
    }
)
OWN_TEXT = ("response", "reasoning", "tools")
TEXT = ("prompt", *OWN_TEXT)


_DETAIL = re.compile(
    r".*/(std|min|max)|(eval_)?(completions/(min_|max_|mean_terminated)|clip_ratio/(low|high)_).*"
    r"|eval_(completions|clip_ratio)/.*|rollout/(ep_rew_mean|ep_len_mean|success_rate)"
)


def is_detail(metric: str) -> bool:
    """Whether a trainer logs this metric beside a more telling one. It can be gated, but is no finding.

    >>> is_detail("rewards/tidy/std"), is_detail("completions/mean_length")
    (True, False)
    """
    return bool(_DETAIL.fullmatch(metric))


def has_text() -> pl.Expr:
    """Whether a rollout's text was logged, even if it is empty."""
    return pl.any_horizontal(pl.col(OWN_TEXT).is_not_null())


def whole_text() -> pl.Expr:
    """All that the policy wrote in a rollout."""
    return pl.concat_str("reasoning", "response", "tools", separator="\n\n", ignore_nulls=True)


@dataclass(frozen=True)
class Run:
    """A run being read. `source` is complete once `batches` is exhausted."""

    source: Source
    batches: Iterator[pl.DataFrame]
    expected_rows: int | None = None  # for progress; may be an estimate
