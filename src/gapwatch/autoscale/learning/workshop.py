"""A training folder: the sealed gates, and each stage's checkpoint, logs and report."""

from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import msgspec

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
    """Opening one seals its gates, so they are fixed before anything is trained."""

    def __init__(self, folder: Path, own_gates: Path | None) -> None:
        self.folder = folder
        index = read_part(folder, "training", _Index)
        if index is None and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} holds something other than a training run. Choose another --out.")
        if index and index.gapwatch_training_format > FORMAT:
            raise InputError(f"{folder} was written by a later gapwatch. Upgrade gapwatch.")
        if own_gates and not any((own_gates / f"{stage}.toml").exists() for stage in STAGES):
            raise InputError(f"{own_gates} has no gate files. Name each for its stage: {', '.join(STAGES)}.")
        sources = {stage: _gate_source(stage, own_gates) for stage in STAGES}
        hashes = {stage: gates.load(source).sha256 for stage, source in sources.items()}
        (folder / "gates").mkdir(parents=True, exist_ok=True)
        self._index = index or _Index(FORMAT, datetime.now(UTC))
        self.save()
        for stage, source in sources.items():
            if not (path := self.gates(stage)).exists():
                write_file(path, source.read_bytes())
            gates.seal(path)
            if own_gates and source.parent == own_gates and gates.load(path).sha256 != hashes[stage]:
                raise InputError(
                    f"{source} differs from {path}, which was sealed when this run began. Train into another "
                    f"--out, or copy it there and own the change with `gapwatch seal --force {path}`."
                )
        if not self._index.stages:
            self._index.began = datetime.now(UTC)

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


def _gate_source(stage: str, own_gates: Path | None) -> Path:
    if own_gates and (own := own_gates / f"{stage}.toml").exists():
        return own
    return forecasting.GATES if stage == "forecaster" else Path(__file__).with_name("gates") / f"{stage}.toml"
