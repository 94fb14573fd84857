"""What was decided and why, as JSON lines that `gapwatch scan` and `gapwatch gate` read."""

import threading
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec

from gapwatch.autoscale.kube.notices import Notices

FORMAT = 1


class Journal:
    """A file for each table, run and day. A full disk is logged and stops nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "format.txt").write_text(f"gapwatch autoscale journal {FORMAT}\n", encoding="utf-8")
        self._episode = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
        self._notices, self._lock = Notices(), threading.Lock()

    def add(self, table: Literal["domains", "changes"], rows: Sequence[Mapping[str, object]]) -> None:
        if not rows:
            return
        now = datetime.now(UTC)
        lines = msgspec.json.Encoder().encode_lines(
            [{"episode": self._episode, "time": now, **row} for row in rows]
        )
        path = self.folder / table / f"{now:%Y-%m-%d}-{self._episode}.jsonl"
        with self._lock:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.write(lines)
                self._notices.clear(f"The log of {table}")
            except OSError as error:
                self._notices.warn(f"The log of {table}", f"{path}: {error.strerror}. Scaling goes on.")
