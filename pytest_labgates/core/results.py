"""Statuses and findings: the words in which every gate answers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from functools import cached_property


class Status(StrEnum):
    """How a result ended, from the weakest claim on a verdict to the strongest."""

    SKIPPED = "skipped"
    PASS = "pass"
    WAIVED = "waived"
    NOT_RUN = "not_run"
    INCONCLUSIVE = "inconclusive"
    FAIL = "fail"
    ERROR = "error"

    @cached_property
    def red(self) -> bool:
        return self not in (Status.SKIPPED, Status.PASS, Status.WAIVED)

    @cached_property
    def weight(self) -> int:
        return list(Status).index(self)


def worst(statuses: Iterable[Status]) -> Status:
    """The status of a whole, given its parts: error > fail > inconclusive > pass."""
    return max(statuses, key=lambda status: status.weight, default=Status.PASS)


def status_of_bounds(low: float, high: float, at_most: float) -> Status:
    """The status of a value that lies between two bounds and must not exceed `at_most`."""
    if high <= at_most:
        return Status.PASS
    return Status.FAIL if low > at_most else Status.INCONCLUSIVE


@dataclass(frozen=True)
class Finding:
    """One fault: a stable `code`, `where` it is, and a `message` that says what to do about it."""

    code: str
    where: str
    message: str
    status: Status = Status.FAIL
    _: KW_ONLY
    group: str = ""
    """A wider place, such as the shard that holds a clip. A waiver may name it instead, and the
    report shows the faults that share a code and a group as one."""
    also: tuple[str, ...] = ()
    """Other names by which a waiver may call the place, such as a clip's line in its manifest."""
    whole: bool = False
    """Whether it concerns the whole subject, as "too few samples" does. Only a waiver that names
    its code covers it, or one for the whole result."""
    rows: int = 0
    """How many of the measurement's `allowed` bad rows it uses. With 0 it is never tolerated."""

    def __post_init__(self) -> None:
        if not isinstance(self.code, str) or not self.code:
            raise TypeError(
                f"A finding's code must be a word such as 'too_long', not {self.code!r}"
            )
        # A lab's gate may give a path or a row number as the place, and an exception as the text.
        for name in ("where", "message", "group"):
            object.__setattr__(self, name, str(getattr(self, name)))
        object.__setattr__(self, "status", Status(self.status))
        if self.status not in (Status.PASS, Status.INCONCLUSIVE, Status.FAIL, Status.ERROR):
            raise TypeError(f"A finding cannot have the status {self.status.value!r}")

    @classmethod
    def warning(cls, code: str, where: str, message: str) -> Finding:
        """Worth a look, and no reason to go red. For a lab's own gates: no built-in gate warns."""
        return cls(code, where, message, Status.PASS)

    @classmethod
    def inconclusive(
        cls, code: str, where: str, message: str, *, group: str = "", whole: bool = False
    ) -> Finding:
        """The evidence is too thin to say."""
        return cls(code, where, message, Status.INCONCLUSIVE, group=group, whole=whole)


class InputError(Exception):
    """The subject cannot be judged. The result is `error`, shown without a traceback."""

    def __init__(self, code: str, where: str, message: str) -> None:
        super().__init__(code, where, message)
        self.finding = Finding(code, where, message, Status.ERROR)

    def __str__(self) -> str:
        return f"{self.finding.where}: {self.finding.message}"
