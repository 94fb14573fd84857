"""Messages for a process that meets the same trouble every few seconds."""

import logging

log = logging.getLogger("gapwatch")


class Notices:
    """Logs a trouble when it begins or changes, and once more when it ends."""

    def __init__(self) -> None:
        self._told: dict[str, str] = {}

    def warn(self, topic: str, trouble: object) -> None:
        text = "".join(c if c.isprintable() else " " for c in str(trouble))
        if self._told.get(topic) != text:
            self._told[topic] = text
            log.warning("%s: %s", topic, text)

    def clear(self, topic: str) -> None:
        if self._told.pop(topic, None) is not None:
            log.info("%s: back to normal.", topic)

    def keep_only(self, troubles: dict[str, str]) -> None:
        """Warn of these, and forget the rest."""
        for topic, trouble in troubles.items():
            self.warn(topic, trouble)
        self._told = {topic: self._told[topic] for topic in troubles}
