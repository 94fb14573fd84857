"""The outcome from a second file, such as sparse evaluations."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from gapwatch.errors import InputError
from gapwatch.readers import read
from gapwatch.readers.columns import check_roles, listing
from gapwatch.run import METRIC


@dataclass(frozen=True)
class Outcomes:
    """A file of outcomes. It is read anew at each join, because it may still be growing."""

    path: Path
    column: str | None = None


def split_columns(
    columns: Mapping[str, str] | None, outcomes: str | os.PathLike[str] | None
) -> tuple[dict[str, str], Outcomes | None]:
    """Return the roles to ask of the run itself, and the second file, which takes the outcome's."""
    roles = check_roles(columns or {})
    second = None if outcomes is None else Outcomes(Path(outcomes), roles.pop("outcome", None))
    return roles, second


def join(rows: pl.DataFrame, outcomes: Outcomes) -> tuple[pl.DataFrame, str]:
    """Return the rows with the file's outcome in place of their own, and the name of its column.

    An outcome goes to the last logged step at or before its own, and several for one step are averaged.
    Where both tables have the same episodes and steps, it goes to its own episode alone.
    """
    table, name = _read(outcomes)
    keys = ["episode", "step"]
    if not len(table.join(rows.select(keys), on=keys, how="semi")):
        keys, steps = ["step"], rows["step"].unique(maintain_order=True)
        reach = steps[-1] + (steps.diff().max() or 0)
        table = table.filter(pl.col("step").is_between(steps[0], reach))
        table = table.with_columns(steps.gather(steps.search_sorted(table["step"], side="right") - 1))
    means = table.group_by(keys).agg(pl.col("outcome").mean())
    joined = rows.select(keys).join(means, on=keys, how="left", maintain_order="left")
    return rows.with_columns(joined["outcome"]), name


def _read(outcomes: Outcomes) -> tuple[pl.DataFrame, str]:
    run = read(outcomes.path, {"outcome": outcomes.column} if outcomes.column else None)
    table, source = pl.concat(run.batches, how="diagonal"), run.source
    if "step" not in source.columns:
        raise InputError(f"{outcomes.path}: there is no step to join the outcomes by. Add a `step` column.")
    found: dict[str, str] = {
        source.columns[role]: role for role in ("outcome", "reward") if role in source.columns
    }
    if "outcome" not in source.columns:
        found |= {name: METRIC + name for name in source.metrics}
        if len(found) != 1:
            raise InputError(
                f"{outcomes.path}: name the outcome with --column outcome=NAME. "
                f"The columns of numbers are {listing(list(found)) or 'none'}."
            )
    name, column = next(iter(found.items()))
    return table.select("episode", "step", outcome=table[column]).drop_nulls("outcome"), name
