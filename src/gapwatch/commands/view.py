"""Browse an audit's rollouts in a local page."""

import os
import threading
import time
import webbrowser
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from gapwatch.commands.places import only_audit
from gapwatch.errors import InputError
from gapwatch.viewer.catalog import Catalog
from gapwatch.viewer.labels import LabelFile
from gapwatch.viewer.pages import Pages
from gapwatch.viewer.search import Matcher
from gapwatch.viewer.server import Server


class Viewer:
    """A page that is served in the background, until `close` or the end of a `with` block."""

    def __init__(self, server: Server, resources: ExitStack) -> None:
        self.url = server.address(server.token)
        self.labels = server.pages.labels.path
        self._server, self._resources = server, resources
        self._thread = threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True)
        self._thread.start()
        resources.callback(server.shutdown)

    def open(self) -> None:
        """Show the page in the default browser."""
        threading.Thread(target=webbrowser.open, args=(self._server.ticket(),), daemon=True).start()

    def wait(self) -> None:
        """Block until Ctrl-C, or until another thread closes the viewer."""
        while self._thread.is_alive():
            time.sleep(0.2)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url} >"


def view(
    folder: str | os.PathLike[str],
    *,
    port: int = 0,
    labels: str | os.PathLike[str] | None = None,
    passing: float | None = None,
) -> Viewer:
    """Serve a page on the loopback address to browse, search and label rollouts, and return at once.

    Args:
        folder: An audit folder that `scan` or `watch` saved.
        port: The port to listen on. By default, any that is free.
        labels: The CSV file that labels are saved in, such as a queue from `export_queue`. By default, one
            beside the folder that is named for this run.
        passing: The least reward that counts as a claimed pass, in place of the claim column.
    """
    if not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give one from 1 to 65535, or leave it out.")
    with ExitStack() as resources:
        matcher = resources.enter_context(closing(Matcher()))
        catalog = Catalog(only_audit(folder).absolute(), passing)
        if labels is None:
            # Outside the folder, which `watch` replaces at any moment and `scan` may give to another run.
            labels = f"{catalog.folder.resolve()}.labels-{catalog.fingerprint()}.csv"
        pages = Pages(catalog, LabelFile(Path(labels).expanduser().absolute()), matcher)
        try:
            server = resources.enter_context(Server(pages, port))
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used: {error.strerror}. Give another, or leave it out."
            ) from error
        return Viewer(server, resources.pop_all())
