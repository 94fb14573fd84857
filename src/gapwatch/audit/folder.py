"""The saved audit folder. docs/audit-folder.md describes what is in it."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Audit

FORMAT = 1
INDEX, REPORT = "audit.json", "report.html"
_TABLES = ("rows", "alerts", "series", "members")
_PARTS = ("verification", "study", "study-queues", "queue", "ruling")  # these rest on one scan's events
_OURS = {
    INDEX,
    REPORT,
    "text",
    *(f"{name}.parquet" for name in _TABLES),
    *(f"{name}.json" for name in _PARTS),
}

Part = TypeVar("Part")


class _Stamp(msgspec.Struct):
    gapwatch_audit_format: int


def _format_of(folder: Path) -> int | None:
    try:
        return msgspec.json.decode((folder / INDEX).read_bytes(), type=_Stamp).gapwatch_audit_format
    except (OSError, msgspec.DecodeError):
        return None


def load(folder: Path) -> Audit:
    version = _format_of(folder)
    if version is None:
        raise InputError(
            f"{folder} is not an audit folder. Make one with `gapwatch scan RUN --out {folder}`."
        )
    if version > FORMAT:
        raise InputError(
            f"{folder} has format {version}, and this gapwatch reads up to {FORMAT}. Upgrade gapwatch."
        )
    try:
        audit = msgspec.json.decode((folder / INDEX).read_bytes(), type=Audit)
    except msgspec.ValidationError as error:
        raise InputError(f"{folder / INDEX} is damaged: {error}. Scan the run again.") from error
    return msgspec.structs.replace(audit, folder=str(folder))


def save(folder: Path, audit: Audit, tables: Mapping[str, pl.DataFrame], page: str) -> None:
    for name, table in tables.items():
        table.write_parquet(folder / f"{name}.parquet", compression="lz4")
    (folder / REPORT).write_text(page, encoding="utf-8")
    (folder / INDEX).write_bytes(
        msgspec.json.encode({"gapwatch_audit_format": FORMAT, **msgspec.structs.asdict(audit)})
    )


def read_table(folder: Path, name: str) -> pl.DataFrame:
    path = folder / f"{name}.parquet"
    try:
        return pl.read_parquet(path, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path} is missing or damaged. Scan the run again.") from error


def read_part(folder: Path, name: str, kind: type[Part]) -> Part | None:
    """A result that a later command added to the audit, if there is one."""
    path = folder / f"{name}.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind) if path.exists() else None
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged: {error}. Delete it, and run its command again.") from error


def write_part(folder: Path, name: str, part: object) -> None:
    write_file(folder / f"{name}.json", msgspec.json.encode(part))


def write_file(path: Path, content: bytes) -> None:
    """A reader finds the old file or the new one, never half of either."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    draft.replace(path)


def check_replaceable(folder: Path) -> None:
    """Refuse anything but an audit, an empty folder or a name that is free."""
    folder = folder.resolve()
    if folder.exists() and not (folder.is_dir() and (_format_of(folder) or not any(folder.iterdir()))):
        raise InputError(
            f"{folder} exists and is not an audit, so it was left alone. Name another with --out."
        )
    if (_format_of(folder) or 0) > FORMAT:
        raise InputError(
            f"{folder} was written by a later gapwatch, so it was left alone. Name another with --out."
        )
    if folder in (Path.cwd(), *Path.cwd().parents):
        raise InputError(
            f"{folder} holds the working directory, so it cannot be replaced. Name another with --out."
        )


@contextmanager
def replacing(folder: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `folder` if the block ends well.

    Files that a user added to an audit are kept. The draft lies beside `folder`, or else in `scratch`.
    """
    folder = folder.resolve()
    check_replaceable(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=scratch or folder.parent) as work:
        new = Path(work, "new")
        new.mkdir()
        yield new
        for kept in folder.iterdir() if folder.exists() else ():
            if kept.name not in _OURS and not (new / kept.name).exists():
                _copy(kept, new / kept.name)
        if folder.exists():
            folder.rename(Path(work, "old"))
        new.rename(folder)


def share_text(source: Path, target: Path) -> None:
    """Give one folder the text of another. Its files never change, so they are linked where that works."""
    if (source / "text").is_dir():
        shutil.copytree(source / "text", target / "text", copy_function=_link)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _copy(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target, follow_symlinks=False)
