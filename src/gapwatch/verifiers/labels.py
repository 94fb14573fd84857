"""A queue for people to label, and the labels read back."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import columns, values
from gapwatch.readers.files import KINDS, read_file, suffix
from gapwatch.verdicts import Check, Verdict
from gapwatch.verifiers.base import Rollout

ID_PREFIX = "id "
"""Keeps a spreadsheet from turning an id such as 12:30 or 1e5 into a time or a number."""
CELL = 32_000  # characters that a spreadsheet's cell holds

_SPELLINGS = {
    Verdict.PASS: [*values.TRUE, "y", "1", "1.0", "1.00", "correct", "right", "ok", "✓", "✔", "✅"],
    Verdict.FAIL: [*values.FALSE, "n", "0", "0.0", "0.00", "incorrect", "wrong", "✗", "✘", "❌"],
    Verdict.UNKNOWN: ["unknown", "unsure", "none", "null", "nan", "na", "n/a", "#n/a", "-", "?"],
}
_VERDICTS = {word: verdict for verdict, words in _SPELLINGS.items() for word in words}


def verdict_of(value: object) -> Verdict | None:
    """
    >>> [str(verdict_of(value)) for value in (True, " FAIL", None, "", 0.7)]
    ['pass', 'fail', 'unknown', 'unknown', 'None']
    """
    word = unicodedata.normalize("NFKC", str(value)).strip().lower().rstrip(".!\ufe0f").strip("\"'“”‘’")
    return _VERDICTS.get(word or "unknown")


def label_columns(names: Sequence[str]) -> tuple[str, str, str]:
    """What a table calls its ids, labels and notes, or the usual name for one that it lacks."""
    usual = (("id", "rollout_id"), ("label", "labels", "verified", "verdict"), ("note", "notes"))
    id_, label, note = (next(filter(None, (columns.find(n, names) for n in some)), some[0]) for some in usual)
    return id_, label, note


def bare_ids(column: pl.Series) -> pl.Series:
    return values.ids(column).str.replace(f"(?i)^{ID_PREFIX.strip()}\\s+", "")


def export_queue(path: Path, rollouts: Iterable[Rollout]) -> None:
    """Write a CSV with an empty `label` column. It shows no reward, so labels are blind to the grader."""
    if suffix(path) != ".csv" or path.suffix.lower() == ".gz":
        raise InputError(f"{path}: a queue is exported as CSV. End its name with .csv.")
    if path.exists():
        raise InputError(f"{path} exists and may hold labels, so it was left alone. Name another file.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: its folder does not exist. Make it, or name another file.")
    texts = ["task", "prompt", "reasoning", "response", "tools"]
    table = pl.DataFrame(list(rollouts), dict.fromkeys(["id", *texts], pl.String))
    # A leading apostrophe keeps a spreadsheet from running model text as a formula.
    shown = [
        _fitted(pl.col(name)).str.replace(r"^(\s*[=+\-@])", "'$1").alias(name)
        for name in texts
        if table[name].count()
    ]
    empty = pl.lit(None, pl.String)
    queue = table.select(
        (ID_PREFIX + pl.col("id")).alias("id"), empty.alias("label"), empty.alias("note"), *shown
    )
    queue.write_csv(path, include_bom=True)


def _fitted(text: pl.Expr) -> pl.Expr:
    """A text that is too long for a cell loses its middle, since the answer is at its end."""
    cut = text.str.head(CELL // 2) + "\n[... cut to fit the cell ...]\n" + text.str.tail(CELL // 2)
    return pl.when(text.str.len_chars() > CELL).then(cut).otherwise(text)


class LabelVerifier:
    threads = 1

    def __init__(self, path: Path) -> None:
        if suffix(path) not in KINDS:
            raise InputError(
                f"{path}: labels are read from CSV, JSONL or Parquet. Save the file as one of those."
            )
        self.name = f"the labels in {path.name}"
        self.labels: dict[str, Check] = {}
        self.listed: set[str] = set()  # with a label or without
        source = Source(path=str(path), format="labels")
        for frame in read_file(path.expanduser(), source):
            id_column, label, note = label_columns(frame.columns)
            if id_column not in frame or label not in frame:
                raise InputError(
                    f"{path}: needs the columns id and label, but has {columns.listing(frame.columns)}. "
                    "Name them in its first row."
                )
            for id_, row in zip(bare_ids(frame[id_column]), frame.iter_rows(named=True), strict=True):
                self._add(path, id_, row[label], row.get(note))
        if source.skipped:
            raise InputError(f"{path}: has {', '.join(source.skipped)}. Mend them, so that no label is lost.")

    def _add(self, path: Path, id_: str | None, label: object, note: object) -> None:
        verdict = verdict_of(label)
        if id_ is None:
            if verdict in (Verdict.PASS, Verdict.FAIL):
                raise InputError(
                    f"{path}: a row has the label {label!r} and no id. Fill it in, or delete it."
                )
            return
        values.refuse_rounded(id_, path)
        if verdict is None:
            raise InputError(
                f"{path}: {id_} has the label {label!r}. Write pass, fail or unknown, or leave it empty."
            )
        self.listed.add(id_)
        if label is None or not str(label).strip():
            return
        if id_ in self.labels and self.labels[id_].verdict is not verdict:
            raise InputError(
                f"{path}: {id_} is labelled both {self.labels[id_].verdict} and {verdict}. Keep one."
            )
        self.labels[id_] = Check(verdict, str(note or f"labelled {verdict}")[:300])

    def key(self, rollout: Rollout) -> object | None:
        return None

    def check(self, rollout: Rollout) -> Check:
        return self.labels.get(rollout["id"], Check(Verdict.UNKNOWN, "not labelled"))
