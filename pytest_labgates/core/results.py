"""Statuses, findings and measurements: the words in which every gate answers."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Generic, Protocol, TypeVar

Evidence = TypeVar("Evidence")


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


Place = str | tuple[str, ...]
"""Where one fault is. A tuple gives several names for it, such as its clip and its line."""


class PlaceList(Protocol):
    """A list of places, or a `faults.Places`."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Place]: ...


@dataclass(frozen=True)
class Finding:
    """A fault: a stable `code`, `where` it is, and a `message` that says what to do about it."""

    code: str
    where: str
    message: str
    status: Status = Status.FAIL
    _: KW_ONLY
    group: str = ""
    """A wider place that a waiver may name instead, such as the shard that holds a clip."""
    places: PlaceList | None = field(default=None, compare=False, repr=False)
    """If this stands for several faults, the place of each. `where` must then hold them all."""
    conclusion: bool = False
    """Whether this is no fault itself but is drawn from the whole subject, as "too few samples"
    is. Under a waiver for some faults it is drawn again, from what is left."""
    fatal: bool = False
    """Whether one such fault is too many, even where others with its code are tolerated."""

    def __post_init__(self) -> None:
        if not isinstance(self.code, str) or not self.code:
            raise TypeError(
                f"A finding's code must be a word such as 'too_long', not {self.code!r}"
            )
        # A lab's gate may give a path or a row number as the place, and an exception as the text.
        for name in ("where", "message", "group"):
            object.__setattr__(self, name, str(getattr(self, name)))
        object.__setattr__(self, "status", Status(self.status))

    @classmethod
    def warning(cls, code: str, where: str, message: str) -> Finding:
        """Worth a look, and no reason to go red."""
        return cls(code, where, message, Status.PASS)

    @classmethod
    def inconclusive(cls, code: str, where: str, message: str) -> Finding:
        """The evidence is too thin to say."""
        return cls(code, where, message, Status.INCONCLUSIVE)

    @property
    def faults(self) -> int:
        """How many faults this stands for."""
        return 1 if self.places is None else len(self.places)


def _identity(finding: Finding) -> tuple[str, str, bool]:
    return finding.code, finding.where, finding.fatal


class Waived:
    """Which of a measurement's faults the waivers cover. Findings are known by code and place."""

    def __init__(self) -> None:
        self._covered: collections.Counter[tuple[str, str, bool]] = collections.Counter()
        self._left: collections.Counter[tuple[str, str, bool]] = collections.Counter()

    def add(self, finding: Finding, covered: int) -> None:
        self._covered[_identity(finding)] += covered
        self._left[_identity(finding)] += finding.faults - covered

    def count(self, finding: Finding) -> int:
        """How many faults with the code and place of `finding` are covered."""
        return self._covered[_identity(finding)]

    def count_of(self, codes: Collection[str]) -> int:
        """How many faults with any of these codes are covered."""
        return sum(count for (code, *_), count in self._covered.items() if code in codes)

    def covers(self, finding: Finding) -> bool:
        """Whether every fault of `finding` is covered."""
        return self.count(finding) > 0 and not self._left[_identity(finding)]


@dataclass(frozen=True)
class Remainder(Generic[Evidence]):
    """What is left of a subject once its waived faults are taken out. It must pass by itself."""

    evidence: Evidence
    """As if the waived parts were not there. The gate's assertions are held on this."""
    judged: int
    """How many things are left, such as clips or cells. With none, the result is inconclusive."""
    conclusions: Sequence[Finding] = ()
    """These replace the measurement's own findings that are marked as conclusions."""
    tolerated: Collection[str] = ()
    """The codes whose faults that are left are few enough to pass, unless they are `fatal`."""


@dataclass(frozen=True)
class Measurement(Generic[Evidence]):
    """What a gate saw. It is true only if it is not red.

    `summary` is one line: the measured value against its limit. `evidence` is a dataclass or a
    mapping, and becomes JSON. An artifact that is an Arrow table is saved as Parquet, any other as
    JSON. `findings` accounts for every fault, uncapped, because a waiver must cover each of them.
    """

    summary: str
    evidence: Evidence
    findings: Sequence[Finding] = ()
    artifacts: Mapping[str, object] = field(default_factory=dict)
    _: KW_ONLY
    remainder: Callable[[Waived], Remainder[Evidence]] | None = field(
        default=None, compare=False, repr=False
    )
    """Judges what waivers leave. To leave a child process it must pickle: use a partial."""

    def __post_init__(self) -> None:
        findings: object = self.findings
        if isinstance(findings, Iterator):
            # A generator would be empty, and so green, the second time that it is read.
            findings = list(findings)
            object.__setattr__(self, "findings", findings)
        if not isinstance(findings, Iterable) or not all(isinstance(f, Finding) for f in findings):
            raise TypeError("`findings` must be a list of Finding(code, where, message)")
        if not isinstance(self.artifacts, Mapping):
            raise TypeError("`artifacts` must be a mapping from a name to a table or JSON data")

    @property
    def status(self) -> Status:
        return worst(finding.status for finding in self.findings)

    def __bool__(self) -> bool:
        return not self.status.red


class InputError(Exception):
    """The subject cannot be judged. The result is `error`, shown without a traceback."""

    def __init__(self, code: str, where: str, message: str) -> None:
        super().__init__(code, where, message)
        self.finding = Finding(code, where, message, Status.ERROR)

    def __str__(self) -> str:
        return f"{self.finding.where}: {self.finding.message}"
