"""Runs in S3, Google Cloud Storage or the Hugging Face Hub, whose logs fsspec copies for the reading."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from gapwatch.errors import InputError
from gapwatch.progress import progress_bar
from gapwatch.readers.files import KINDS, suffix
from gapwatch.readers.folders import is_hidden, is_log
from gapwatch.run import Run

_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
_FILES_AT_ONCE = 64


def url_of(path: str | os.PathLike[str]) -> str | None:
    """The path as a URL, if it is one. `pathlib` leaves one slash of the two.

    >>> url_of(Path("s3://bucket/run")), url_of("runs/s3")
    ('s3://bucket/run', None)
    """
    found = re.fullmatch(r"(?s)([A-Za-z][A-Za-z0-9]+):/+(.*)", os.fspath(path))
    return f"{found[1].lower()}://{found[2]}" if found and not Path(path).exists() else None


def read(url: str, read_local: Callable[[Path], Run]) -> Run:
    """The copy is removed when the batches end or are dropped. Messages name the URL, and not the copy."""
    scheme = url.partition(":")[0]
    if scheme not in _EXTRAS:
        raise InputError(f"{scheme}:// paths cannot be read. Give a local, s3://, gs:// or hf:// path.")
    folder = tempfile.TemporaryDirectory(prefix="gapwatch-")

    def renamed(text: str) -> str:
        return text.replace(folder.name + os.sep, f"{scheme}://")

    @contextmanager
    def cleaning_up() -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            folder.cleanup()
            if isinstance(error, InputError):
                raise InputError(renamed(str(error))) from None
            raise

    with cleaning_up():
        run = read_local(_copy(url, scheme, Path(folder.name)))
    run.source.path = url

    def batches() -> Iterator[pl.DataFrame]:
        with cleaning_up():
            yield from run.batches
        folder.cleanup()
        run.source.notes[:] = map(renamed, run.source.notes)

    return Run(run.source, batches(), run.expected_rows)


def _copy(url: str, scheme: str, folder: Path) -> Path:
    """Copy the logs under their full names, since a folder above the one given can hold the step."""
    try:
        import fsspec

        store, path = fsspec.url_to_fs(url, use_listings_cache=False, skip_instance_cache=True)
        root: str = store.info(path)["name"]
        top = folder / root.strip("/")
        if ".." in top.parts:
            raise InputError(f"{url}: write the path without `..`.")
        wanted = _plan(store.find(root, detail=True), root, top)
        size = sum(info["size"] for info in wanted.values())
        if size > shutil.disk_usage(folder).free:
            raise InputError(
                f"{url}: its logs take {size / 1e9:,.1f} GB, which is more than {folder.parent} has free. "
                "Set TMPDIR to a folder with room, or give a narrower path."
            )
        for _ in progress_bar(_fetch(store, wanted), size, "B"):
            pass
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            f"{url}: reading {scheme}:// paths needs an extra ({error}). "
            f"Install it with: pip install 'gapwatch[{_EXTRAS[scheme]}]'"
        ) from None
    except FileNotFoundError:
        raise InputError(f"{url}: there is no such file or folder. Check the path and your access.") from None
    except Exception as error:  # each store's library has errors of its own, with no common root
        raise InputError(
            f"{url}: {type(error).__name__}: {error}. Check the path, your credentials and the connection."
        ) from None
    return top


def _plan(listing: dict[str, Any], root: str, top: Path) -> dict[Path, Any]:
    """Where each log goes. Other files, such as checkpoints, are left empty, for messages to go by."""
    wanted = {}
    for name, info in listing.items():
        parts = PurePosixPath(name).relative_to(root).parts
        if name.endswith("/") or info["type"] != "file" or any(map(is_hidden, parts)):
            continue
        target = top.joinpath(*parts)
        if not target.is_relative_to(top):  # on Windows, a name can start again at a drive
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
        if is_log(target) or (not parts and suffix(target) in KINDS):
            wanted[target] = info
    if not top.exists():
        top.mkdir(parents=True)
    return wanted


def _fetch(store: Any, wanted: dict[Path, Any]) -> Iterator[int]:
    targets = list(wanted)
    for start in range(0, len(targets), _FILES_AT_ONCE):
        some = targets[start : start + _FILES_AT_ONCE]
        store.get([wanted[target]["name"] for target in some], list(map(str, some)))
        for target in some:
            # Times show what a resume abandoned, so those of the download must not stand.
            written = wanted[target].get("LastModified") or wanted[target].get("mtime")
            os.utime(target, (0, written.timestamp() if isinstance(written, datetime) else 0))
        yield sum(wanted[target]["size"] for target in some)
