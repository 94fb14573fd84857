"""The CSV file of labels that `verify --labels` reads. It may be a queue that `verify` exported."""

import re
import threading
from pathlib import Path

import polars as pl
from msgspec import Struct

from gapwatch.audit.folder import write_file
from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers.files import read_file
from gapwatch.readers.log import NOT_UTF8
from gapwatch.verifiers.labels import ID_PREFIX, LabelVerifier, bare_ids, label_columns
from gapwatch.viewer.catalog import stamp

_FORMULA = r"(?=\s*[=+\-@])"


class Label(Struct, frozen=True):
    verdict: str = ""  # pass, fail, unknown, or empty
    note: str = ""


class LabelFile:
    """The file is the only record: it is read again when it changes, and written at each change."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".csv":
            raise InputError(f"{path}: labels are saved as CSV. End its name with .csv.")
        if not path.parent.is_dir():
            raise InputError(f"{path}: its folder does not exist. Make it, or name another file.")
        self.path = path
        self._lock = threading.RLock()
        self._stamp: object = None
        self.listed()

    def listed(self) -> dict[str, Label]:
        """Every id in the file, in its order, with a label or without."""
        with self._lock:
            if (now := stamp(self.path)) != self._stamp:
                self._read()
                self._stamp = now
            return self._listed

    @property
    def is_queue(self) -> bool:
        """Whether the file was drawn up elsewhere, so that its unlabelled cases are work to do."""
        return self._table.width > len(self._columns) or Label() in self._listed.values()

    def change(self, id_: str, verdict: str | None, note: str | None) -> None:
        """Set a verdict or a note, and leave the one that is None as it is."""
        with self._lock:
            known = id_ in self.listed()
            id_column, label_column, note_column = self._columns
            table = self._table
            if not known:
                table = pl.concat([table, pl.DataFrame({id_column: ID_PREFIX + id_})], how="diagonal")
            # A leading apostrophe keeps a spreadsheet from running a note as a formula.
            cells = {label_column: verdict, note_column: note and re.sub(f"^{_FORMULA}", "'", note)}
            here = pl.lit(bare_ids(table[id_column])).eq_missing(id_)
            table = table.with_columns(
                pl.when(here).then(pl.lit(value or None, pl.String)).otherwise(name).alias(name)
                for name, value in cells.items()
                if value is not None
            )
            if not self.is_queue:
                table = table.remove(
                    here & (pl.concat_str(label_column, note_column, ignore_nulls=True) == "")
                )
            try:
                write_file(self.path.resolve(), table.write_csv().encode("utf-8-sig"))
            except OSError as error:
                raise InputError(
                    f"The label was not saved in {self.path}: {error.strerror}. Close any program that has "
                    "the file open, or start again with --labels FILE."
                ) from error
            self._stamp = None

    def _read(self) -> None:
        checks, frames = {}, []
        if self.path.exists():
            source = Source(path="", format="labels")
            frames = [frame.cast(pl.String) for frame in read_file(self.path, source)]
            if NOT_UTF8 in source.notes:
                raise InputError(
                    f"{self.path} is not in UTF-8, so writing it again would spoil it. Save it as CSV UTF-8."
                )
            checks = LabelVerifier(self.path).labels  # it refuses whatever `verify` would
        table = pl.concat(frames, how="diagonal") if frames else pl.DataFrame()
        self._columns = label_columns(table.columns)
        blank = pl.DataFrame(schema=dict.fromkeys(self._columns, pl.String))
        self._table = pl.concat([table, blank], how="diagonal").with_columns(pl.all().replace("", None))
        notes = zip(
            bare_ids(self._table[self._columns[0]]), self._table[self._columns[2]].fill_null(""), strict=True
        )
        self._listed = {
            id_: Label(checks[id_].verdict.value if id_ in checks else "", re.sub(f"^'{_FORMULA}", "", note))
            for id_, note in notes
            if id_
        }
