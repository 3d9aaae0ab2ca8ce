"""Group faults into findings, without losing the place of any one of them.

A finding is what the report shows, and may stand for many faults. Waivers act on the faults, so
a grouped finding keeps the place of each in `places`, and its `where` holds all of them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from pytest_labgates.core.results import Finding, Place, Status
from pytest_labgates.core.text import listed

SHOWN_ALONE = 3
"""Up to this many faults of one kind in one group stay findings of their own."""


@dataclass(frozen=True)
class Places:
    """The places of very many faults, spelled out only if a waiver has to look at them."""

    count: int
    spell: Callable[[], Iterable[Place]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Place]:
        return iter(self.spell())


def grouped(faults: Iterable[Finding]) -> list[Finding]:
    """One finding for all the faults that share a code, a status and a `group`.

    Each fault is a finding at its own place. For more faults than fit in memory, make the grouped
    finding directly, with `Places`.
    """
    groups: dict[tuple[str, Status, str], list[Finding]] = {}
    for fault in faults:
        groups.setdefault((fault.code, fault.status, fault.group), []).append(fault)
    findings = []
    for members in groups.values():
        if len(members) <= SHOWN_ALONE or not members[0].group:
            findings += members
        else:
            findings.append(_as_one(members))
    return findings


def _as_one(members: list[Finding]) -> Finding:
    first = members[0]
    places = [place for member in members for place in member.places or [member.where]]
    others = listed(map(_within_group, members[1:]), most=SHOWN_ALONE)
    message = f"{_within_group(first)}: {first.message} Also: {others}."
    return dataclasses.replace(first, where=first.group, message=message, places=places)


def _within_group(fault: Finding) -> str:
    """A fault's place, without the words that only repeat its group."""
    return fault.where.removeprefix(f"{fault.group} ")
