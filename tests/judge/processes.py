"""The sandbox's processes, read from /proc while these and others come and go."""

from contextlib import suppress
from pathlib import Path


def living():
    """The parent of each, by pid."""
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b"inside.server" in (folder / "cmdline").read_bytes():  # which is empty once it has ended
                parents[int(folder.name)] = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
    return parents


def servers(pid):
    """The fork servers that a process started, each with its children."""
    parents = living()

    def children(pid):
        return [child for child, parent in parents.items() if parent == pid]

    return {server: children(server) for server in children(pid)}


def at_work(forks):
    """Whether one of these servers has both a tester and a solution."""
    return any(len(children) == 2 for children in forks.values())


def pids(forks):
    return set(forks).union(*forks.values())
