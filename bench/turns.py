"""Lets several processes prepare workloads at once, while each is timed with the others at rest."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import IO


class Turns:
    """A process holds one lock in common while it works, and alone while it times. It holds the
    other in common while it waits for that, and no process goes back to work until none does."""

    def __init__(self, working: IO[str], waiting: IO[str]) -> None:
        self._working, self._waiting = working, waiting
        self._resume()

    def _resume(self) -> None:
        fcntl.flock(self._working, fcntl.LOCK_UN)
        fcntl.flock(self._waiting, fcntl.LOCK_EX)
        fcntl.flock(self._working, fcntl.LOCK_SH)
        fcntl.flock(self._waiting, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        fcntl.flock(self._waiting, fcntl.LOCK_SH)
        fcntl.flock(self._working, fcntl.LOCK_EX)
        try:
            yield
        finally:
            self._resume()


@contextlib.contextmanager
def taking_turns(folder: Path) -> Iterator[Turns]:
    with (folder / "working.lock").open("w") as working:
        with (folder / "waiting.lock").open("w") as waiting:
            yield Turns(working, waiting)
