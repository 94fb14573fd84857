"""From rows to batches of whole steps, without holding the run in memory."""

import io
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl

from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers.convert import number
from gapwatch.readers.log import note

BATCH_BYTES = 8_000_000
_BUCKET_BYTES = 32_000_000


def in_batches(frames: Iterable[pl.DataFrame], source: Source, batch_bytes: int) -> Iterator[pl.DataFrame]:
    """Cut rows that are in step order into batches of about `batch_bytes`, or of one step if that is more."""
    held: list[pl.DataFrame] = []
    size, rewarded = 0.0, False
    for frame in filter(len, frames):
        step = frame["step"]
        if not step.is_sorted() or (held and step[0] < held[-1]["step"][-1]):
            raise InputError(
                f"{source.path}: the steps near {step[0]} are out of order. Either a file changed while it "
                "was read, so try again, or its name gives the wrong step, so rename it."
            )
        rewarded = rewarded or frame["reward"].count() > 0
        held.append(frame)
        size += frame.estimated_size()
        if size >= batch_bytes * 0.75 and held[0]["step"][0] < step[-1]:
            rows = pl.concat(held, how="diagonal")
            whole = rows["step"].search_sorted(step[-1], side="left")  # the last step may go on
            yield from _cut(rows.head(whole), size * whole / rows.height, batch_bytes)
            held, size = [rows.slice(whole)], size * (1 - whole / rows.height)
    if held:
        yield from _cut(pl.concat(held, how="diagonal"), size, batch_bytes)
    if not rewarded:
        note(source, "No row has a reward. If another column holds it, name that with --column reward=NAME.")


def _cut(rows: pl.DataFrame, size: float, batch_bytes: int) -> Iterator[pl.DataFrame]:
    length = -(-rows.height // max(1, round(size / batch_bytes)))
    while rows.height:
        end = rows["step"].search_sorted(rows["step"][min(length, rows.height) - 1], side="right")
        yield number(rows.head(end))
        rows = rows.slice(end)


def sort_by_step(frames: Iterable[pl.DataFrame], steps: pl.Series) -> Iterator[pl.DataFrame]:
    """Sort rows by step through a temporary file, keeping their order within a step.

    `steps` holds every row's step, and serves to divide the run into ranges that each fit in memory.
    """
    edges = None
    places: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    try:
        with tempfile.TemporaryFile(prefix="gapwatch-") as spool:
            for frame in filter(len, frames):
                if edges is None:
                    rows_a_bucket = max(1, int(frame.height * _BUCKET_BYTES / frame.estimated_size()))
                    edges = (
                        steps.sort()
                        .gather_every(min(rows_a_bucket, max(1, len(steps) // 16)))
                        .unique()
                        .sort()
                    )
                bucket = edges.search_sorted(frame["step"], side="right").alias("bucket")
                parts = frame.with_columns(bucket).partition_by("bucket", as_dict=True, include_key=False)
                for (key,), part in parts.items():
                    packed = part.write_ipc_stream(None, compression="lz4").getbuffer()
                    places[key].append((spool.tell(), spool.write(packed)))
            for key in sorted(places):
                pieces = []
                for offset, length in places[key]:
                    spool.seek(offset)
                    pieces.append(pl.read_ipc_stream(io.BytesIO(spool.read(length))))
                yield pl.concat(pieces, how="diagonal").sort("step", maintain_order=True)
    except OSError as error:
        raise InputError(
            f"{tempfile.gettempdir()}: {error.strerror or error}, while sorting the rows by step. "
            "Set TMPDIR to a folder with room for the run."
        ) from None
