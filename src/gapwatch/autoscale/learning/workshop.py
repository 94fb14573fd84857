"""A training folder: the sealed gates, and each stage's checkpoint, logs and report."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from gapwatch import gates
from gapwatch.audit.folder import read_part, write_file, write_part
from gapwatch.autoscale import forecasting
from gapwatch.errors import InputError

FORMAT = 1
STAGES = ("forecaster", "soldiers", "commander", "joint", "shadow", "canary")


class Progress(msgspec.Struct):
    """How far a stage has got. It holds only while `inputs`, a hash of all that the stage rests on, does."""

    inputs: str
    lessons: int = 0  # finished
    trial: str = ""  # a hash of what its saved logs rest on
    notes: list[str] = msgspec.field(default_factory=list)


class _Index(msgspec.Struct):
    gapwatch_training_format: int
    began: datetime
    stages: dict[str, Progress] = msgspec.field(default_factory=dict)


def digest(*inputs: object) -> str:
    return sha256(msgspec.json.encode(inputs)).hexdigest()


class Workshop:
    """Use `opened`. Opening one seals its gates, so they are fixed before anything is trained."""

    def __init__(self, folder: Path, sources: Mapping[str, Path]) -> None:
        self.folder = folder
        self._index = read_part(folder, "training", _Index) or _Index(FORMAT, datetime.now(UTC))
        if self._index.gapwatch_training_format > FORMAT:
            raise InputError(f"{folder} was written by a later gapwatch. Upgrade gapwatch.")
        self.save()
        (folder / "gates").mkdir(exist_ok=True)
        for stage, source in sources.items():
            self._seal(source, self.gates(stage))
        if not self._index.stages:
            self._index.began = datetime.now(UTC)

    def _seal(self, source: Path, path: Path) -> None:
        if self._index.stages and not (path.exists() and gates.load(path).seal):
            raise InputError(f"{path} or its seal is missing. Restore it, or train into another --out.")
        if not path.exists():
            write_file(path, source.read_bytes())
        seal = gates.seal(path)
        if seal.sha256 != gates.load(source).sha256 and not (
            seal.replaces and source == _built_in(path.stem)
        ):
            raise InputError(
                f"{source} differs from {path}, which was sealed when this run began. Give the same "
                "--gates as then, train into another --out, or copy it there and own the change with "
                f"`gapwatch seal --force {path}`."
            )

    @property
    def began(self) -> datetime:
        return self._index.began

    def gates(self, stage: str) -> Path:
        return self.folder / "gates" / f"{stage}.toml"

    def path(self, stage: str, name: str) -> Path:
        folder = self.folder / f"{STAGES.index(stage) + 1}-{stage}"
        folder.mkdir(exist_ok=True)
        return folder / name

    def progress(self, stage: str, inputs: str) -> Progress:
        """Where to go on from. Call `save` after changing it."""
        if stage not in self._index.stages or self._index.stages[stage].inputs != inputs:
            self._index.stages[stage] = Progress(inputs)
        return self._index.stages[stage]

    def save(self) -> None:
        write_part(self.folder, "training", self._index)


@contextmanager
def opened(folder: Path, own_gates: Path | None) -> Iterator[Workshop]:
    """Start or go on with a training folder, which no other run may use meanwhile."""
    strangers = not folder.is_dir() or any(not path.name.startswith(".") for path in folder.iterdir())
    if folder.exists() and strangers and not (folder / "training.json").exists():
        raise InputError(f"{folder} holds something other than a training run. Choose another --out.")
    own = {path.stem: path for path in own_gates.glob("*.toml")} if own_gates else {}
    if own_gates and (not own or set(own) - set(STAGES)):
        found = f"{min(set(own) - set(STAGES))}.toml, which is no stage's" if own else "no gate files"
        raise InputError(f"{own_gates} has {found}. Name each for its stage: {', '.join(STAGES)}.")
    sources = {stage: own.get(stage, _built_in(stage)) for stage in STAGES}
    for source in sources.values():
        gates.load(source)  # a faulty one is refused before anything is sealed
    try:
        lock = FileLock(folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise InputError(
            f"{folder} is in use by another training run. Wait, or choose another --out."
        ) from None
    with lock:
        yield Workshop(folder, sources)


def _built_in(stage: str) -> Path:
    return forecasting.GATES if stage == "forecaster" else Path(__file__).with_name("gates") / f"{stage}.toml"
