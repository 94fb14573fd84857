"""What file names and times say about a run."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from gapwatch.errors import InputError, first_few
from gapwatch.findings import Source
from gapwatch.readers.files import EVENTS, EXPORTS, KINDS, NEVER_UNPICKLED, PICKLES, suffix
from gapwatch.readers.log import note, skip

_FORMATS = (
    "gapwatch reads Parquet, JSONL, CSV and TSV files, gzipped or not, Inspect logs, W&B tables, "
    "trainer_state.json and TensorBoard event files"
)
_DOCUMENT = re.compile(r"trainer_state\.json|.*\.eval|.*\.table\.json|\d{4}-\d\d-\d\dT.*_.*\.json")
_STEP = re.compile(r"(?<![a-z])(?:global_?)?(?:step|iteration|iter)[-_= ]?(\d{1,18})(?!\d)", re.I)
_SHARD = re.compile(
    r"\d+-of-\d+|(?<![a-z])(?:part|shard|rank|chunk|worker|proc|process|node|gpu)[-_= ]?\d+|[0-9a-f-]{32,}",
    re.I,
)
_LAST_NUMBER = re.compile(r"(?<![a-z\d.])(\d{1,18})$", re.I)
_RUN_NUMBER = re.compile(r"(seed|run|trial|experiment|(?<![a-z])exp|attempt|version)[-_= ]\d+$", re.I)
_EVALUATION = re.compile(r"(?<![a-z])(evals?|evaluation|val|valid|validation|test)(?![a-z])", re.I)
_RESTART_S = 10


def find_files(path: Path, source: Source | None = None) -> list[Path]:
    """The file, or the folder's files that could hold rows, in natural order. Never empty.

    What is passed over is recorded in `source`.
    """
    source = source or Source(path=str(path), format="")
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder. Check the path.")
    if not path.is_dir():
        if suffix(path) in PICKLES:
            raise InputError(f"{path}: {NEVER_UNPICKLED} {EXPORTS}")
        if not (suffix(path) in KINDS or is_log(path)) or not path.is_file():
            raise InputError(
                f"{path}: {_FORMATS}, and tells them by extension. Rename the file, or save it as CSV UTF-8."
            )
        return [path]
    files, links, pickles = [], [], False

    def unreadable(error: OSError) -> None:
        if Path(error.filename) == path:
            raise error
        skip(source, "folders that could not be opened")

    for folder, folders, names in os.walk(path, onerror=unreadable):
        if "audit.json" in names:
            if Path(folder) == path:
                raise InputError(f"{path}: this is a gapwatch audit. Give the path of the trainer's logs.")
            folders.clear()
            continue
        folders[:] = [name for name in folders if not (is_hidden(name) or name.startswith("__"))]
        links += [link for name in folders if _leads_out(link := Path(folder, name), path)]
        found = [Path(folder, name) for name in names if not is_hidden(name)]
        logs = list(filter(is_log, found))
        copies = set(filter(_is_gzipped_copy, logs))
        skip(source, "gzipped copies of files that were read", len(copies))
        files += [file for file in logs if file not in copies]
        pickles = pickles or any(suffix(file) in PICKLES for file in found)
    linked = first_few(sorted(str(link.relative_to(path)) for link in links))
    unfollowed = f"Links to folders elsewhere are not followed: {linked}. Give a link's own path to read it."
    if links:
        note(source, unfollowed)
    if not files:
        raise InputError(
            f"{path}: the folder holds no logs. {_FORMATS}. TRL writes them with log_completions=True, and "
            "verl with trainer.rollout_data_dir. docs/inputs.md has the settings of other trainers."
            + (f" {NEVER_UNPICKLED} {EXPORTS}" if pickles else "")
            + (f" {unfollowed}" if links else "")
        )
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _leads_out(folder: Path, root: Path) -> bool:
    return folder.is_symlink() and not folder.resolve().is_relative_to(root.resolve())


def _is_gzipped_copy(file: Path) -> bool:
    """As `gzip --keep` leaves one. A gzip file ends with the size of what it holds."""
    if file.suffix != ".gz":
        return False
    try:
        size = file.with_suffix("").stat().st_size
        with file.open("rb") as stream:
            stream.seek(-4, os.SEEK_END)
            return int.from_bytes(stream.read(), "little") == size % 2**32
    except OSError:
        return False


def is_log(file: Path) -> bool:
    table = KINDS.get(suffix(file), "json") != "json"
    return table or bool(_DOCUMENT.fullmatch(file.name) or EVENTS.fullmatch(file.name))


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) and name != ".art"  # Excel's lock files, and where ART keeps its runs


def one_run(folders: Iterable[Path], source: Source) -> Path:
    """The folder that holds a run's logs. Several are separate runs, which must not be pooled."""
    distinct = sorted(set(folders))
    if len(distinct) > 1:
        raise InputError(
            f"{source.path}: there are {len(distinct)} runs here: "
            f"{', '.join(map(str, distinct[:3]))}. Give the path of one."
        )
    return distinct[0]


def last_launches(first_steps: Mapping[Path, int], name: str | None, source: Source) -> dict[Path, float]:
    """For each folder of a run, the step at which a later one took over.

    Some trainers make a folder, called `name`, at each launch. Such folders are one run if each begins at a
    later step than the one before, as a resume does.
    """
    folders, starts = list(first_steps), list(first_steps.values())
    resumed = (
        name is not None
        and all(re.fullmatch(name, folder.name) and folder.parent == folders[0].parent for folder in folders)
        and all(before < after for before, after in pairwise(starts))
    )
    if not resumed:
        one_run(folders, source)
    elif len(folders) > 1:
        note(source, f"Read {', '.join(folder.name for folder in folders)} as one run that was resumed.")
    return dict(zip(folders, [*starts[1:], math.inf], strict=True))


def step_in(name: str) -> int | None:
    """The last checkpoint that a path or a model's name mentions.

    >>> step_in("runs/step_1/checkpoint-200"), step_in("Qwen3-8B")
    (200, None)
    """
    found = re.findall(r"(?i)(?<![a-z])(?:checkpoint|ckpt|step|iteration|iter)[-_=]?(\d{1,18})(?!\d)", name)
    return int(found[-1]) if found else None


def series_and_step(name: str) -> tuple[str, int | None]:
    """Split a path within the run's folder into what its sibling files share, and the step it may give.

    >>> series_and_step("train/step_12_rank3.jsonl.gz"), series_and_step("train/12.jsonl")
    (('train/#_', 12), ('train/#', 12))
    >>> series_and_step("part-0003.parquet")
    ('', None)
    """
    stem = _SHARD.sub("", re.sub(r"\.\w+(\.gz)?$", "", name, flags=re.I))
    if found := _STEP.search(stem) or re.search(r"(?:^|(?<=/))(\d{1,18})(?=/)", stem):
        rest = stem[found.end() :]
        # Files in a step's own folder are that step's shards, whatever they are called.
        rest = "/" + "".join(_EVALUATION.findall(rest)) if "/" in rest else rest
        return f"{stem[: found.start()]}#{rest}", int(found[1])
    if (found := _LAST_NUMBER.search(stem.rstrip("-_."))) and not _RUN_NUMBER.search(found.string):
        return f"{stem[: found.start()]}#", int(found[1])
    return stem, None


def is_evaluation(series: str) -> bool:
    return bool(_EVALUATION.search(series))


def drop_abandoned(files: Sequence[Path], source: Source) -> list[Path]:
    """Of one file a step in step order, leave out those from an attempt that a resume has not overtaken.

    A resume rewrites files from its checkpoint on, so the files above it are older than those below.
    Copying also reorders times, so the whole pattern must fit: two or more files rewritten, in order,
    well after the last of the old ones.
    """
    times = [file.stat().st_mtime for file in files]
    falls = [index for index, (before, after) in enumerate(pairwise(times), 1) if after < before]
    if not falls or len(falls) > 4:
        return list(files)
    cut = falls[0]
    oldest, newest = min(times[cut:]), max(times[cut:])
    rewritten = [time for time in times[:cut] if time > oldest]
    by_name = [time for _, time in sorted(zip(map(str, files), times, strict=True))]
    if len(rewritten) < 2 or rewritten[0] < newest + _RESTART_S or by_name == sorted(by_name):
        return list(files)
    skip(source, "files left from before a resume", len(files) - cut)
    note(
        source,
        f"{files[cut].name} and later files are older than {files[cut - 1].name}, so they were left out as "
        "an attempt that a resume abandoned. To read them all the same, `touch` them.",
    )
    return list(files[:cut])
