"""A gate file's seal: its hash and the time, in a file beside it."""

import os
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import msgspec

from gapwatch import toml_files
from gapwatch.errors import InputError
from gapwatch.gates.spec import Gate, parse
from gapwatch.rulings import Seal

FORMAT = 1


class GateFile(msgspec.Struct, frozen=True):
    path: str
    gates: list[Gate]
    sha256: str  # of the text, whatever its line endings
    seal: Seal | None


def load(path: str | os.PathLike[str]) -> GateFile:
    """Read and check a gate file. One that changed since it was sealed is refused."""
    file = _read(path)
    if file.seal and file.seal.sha256 != file.sha256:
        raise InputError(
            f"{file.path} has changed since it was sealed on {file.seal.sealed_at:%Y-%m-%d %H:%M %Z}. "
            f"Restore it, or own the change with `gapwatch seal --force {file.path}`."
        )
    return file


def seal(path: str | os.PathLike[str], *, force: bool = False) -> Seal:
    """Record a gate file's hash and the time in FILE.seal.

    Sealing an unchanged file again keeps the first time. A changed file needs `force`, and every later
    ruling then says that it was changed.
    """
    file = _read(path) if force else load(path)
    if file.seal and file.seal.sha256 == file.sha256:
        return file.seal
    made = Seal(
        gapwatch_seal_format=FORMAT,
        sha256=file.sha256,
        sealed_at=datetime.now(UTC),
        replaces=[*file.seal.replaces, file.seal.sealed_at] if file.seal else [],
    )
    _seal_path(path).write_bytes(msgspec.json.format(msgspec.json.encode(made)) + b"\n")
    return made


def _seal_path(path: str | os.PathLike[str]) -> Path:
    return Path(f"{Path(path).expanduser().resolve()}.seal")


def _read(path: str | os.PathLike[str]) -> GateFile:
    place = os.fspath(path)
    text, document = toml_files.read(path)
    gates = parse(document, place)
    return GateFile(place, gates, sha256(text.encode()).hexdigest(), _stored(_seal_path(path)))


def _stored(path: Path) -> Seal | None:
    try:
        found = msgspec.json.decode(path.read_bytes(), type=Seal)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(
            f"{path} cannot be read: {error}. Restore it, or delete it and seal again."
        ) from None
    if found.gapwatch_seal_format > FORMAT:
        raise InputError(f"{path} was written by a later gapwatch. Upgrade gapwatch.")
    return msgspec.structs.replace(found, sealed_at=found.sealed_at.astimezone(UTC))
