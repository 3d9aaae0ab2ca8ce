"""The processor: its model, and its cores divided among the gates of a run's xdist workers."""

from __future__ import annotations

import contextlib
import fcntl
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_labgates.core.processes import locks


def cpu_model() -> str:
    """Linux on Arm names no model in /proc, and then the architecture stands in."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        if model := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return model[1]
    return platform.machine()


@dataclass(frozen=True)
class Cores:
    """A light gate counts as one core, and the gates that have a pool share the rest.

    Each running gate holds a lock in `folder`, so one that was killed stops counting.
    """

    folder: Path
    count: int
    holder: str = ""
    """The name of the xdist worker whose gate this is."""

    @contextlib.contextmanager
    def turn(self, alone: bool) -> Iterator[None]:
        """A gate that times code waits until no other runs, and the others then wait for it."""
        with contextlib.ExitStack() as stack:
            with locks.held(self.folder / "queue"):
                kind = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
                stack.enter_context(locks.held(self.folder / "machine", kind))
            yield

    def light_gate(self) -> contextlib.AbstractContextManager[None]:
        return self._present("light")

    @contextlib.contextmanager
    def heavy_gate(self, waiting: Callable[[], None]) -> Iterator[None]:
        """Waits while there are as many heavy gates as cores."""
        seats = [self.folder / f"seat-{number}" for number in range(self.count)]
        with locks.any_free(seats, waiting), self._present("heavy"):
            yield

    def share(self) -> int:
        """How many cores this gate may keep busy now: at least one."""
        this = self.holder
        free = self.count - len(self._holders("light") - {this})
        sharing = sorted(self._holders("heavy") | {this})
        each, left_over = divmod(free, len(sharing))
        gets_one_more = sharing.index(this) < left_over
        return max(1, each + gets_one_more)

    def _present(self, kind: str) -> contextlib.AbstractContextManager[None]:
        return locks.held(self.folder / f"{kind}.{self.holder}")

    def _holders(self, kind: str) -> set[str]:
        files = self.folder.glob(f"{kind}.*")
        return {file.name.removeprefix(f"{kind}.") for file in files if locks.is_held(file)}
