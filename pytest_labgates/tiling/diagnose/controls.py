"""What each request gives alone on a fresh decoder, and whether that can serve as a reference."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pytest_labgates.core.results import Finding
from pytest_labgates.tiling.compare import preconditions
from pytest_labgates.tiling.runtime.decoder import Decoder
from pytest_labgates.tiling.runtime.loops import Loop
from pytest_labgates.tiling.runtime.requests import (
    Job,
    Server,
    Snapshot,
    change,
    required_snapshot,
)


@dataclass
class Controls:
    """`references` stays empty if a request does not repeat when alone. `findings` says why."""

    server: Server
    fresh_decoder: Callable[[], Decoder]
    references: dict[Job, Snapshot] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    factory_repeats: bool = True
    """Whether two decoders from the factory agree. If not, the shared one gives references."""

    def run(self, loops: Sequence[Loop | None]) -> None:
        """Every loop serves request A first, before another request can have left state behind."""
        repeating = [self._repeats(Job("A", loop)) for loop in loops]
        if not all(repeating):
            self.references.clear()
            return
        for loop in loops:
            self.references[Job("B", loop)] = self._reference(Job("B", loop))
            self._add_if_accepted(Job("C", loop))
        self._check_distinct(loops[0])

    def where(self, job: Job) -> str:
        return job.loop.name if job.loop else self.server.tiling.name

    def _on(self, server: Server, job: Job) -> Snapshot:
        return required_snapshot(server.alone(job), self.where(job))

    def _reference_server(self) -> Server:
        if not self.factory_repeats:
            return self.server
        return dataclasses.replace(self.server, decoder=self.fresh_decoder())

    def _reference(self, job: Job) -> Snapshot:
        return self._on(self._reference_server(), job)

    def _add_if_accepted(self, job: Job) -> None:
        """A subject may serve one size only, and so refuse C."""
        server = self._reference_server()
        with contextlib.suppress(Exception):
            self.references[job] = self._on(server, job)

    def _repeats(self, job: Job) -> bool:
        where, first = self.where(job), self._on(self.server, job)
        for key, picture in first.items():
            if non_finite := preconditions.non_finite(picture, f"Its {key}", where):
                self.findings += non_finite
                return False
        if changed := change(first, self._on(self.server, job)):
            self.findings.append(self._not_repeated(where, changed))
            return False
        reference = self._reference(job)
        # If two fresh decoders agree, then the subject's own differs by what it has served.
        if change(first, reference) and (changed := change(reference, self._reference(job))):
            message = (
                f"Two decoders from the factory disagree: request A's {changed}. So requests are "
                "held to what one decoder gave before, and state that it keeps for good would "
                "pass. Seed the factory's random weights, or load them from a file."
            )
            self.findings.append(Finding.inconclusive("nondeterministic", where, message))
            self.factory_repeats, reference = False, first
        self.references[job] = reference
        return True

    def _not_repeated(self, where: str, changed: str) -> Finding:
        seen = f"When the same request is served twice, its {changed}."
        if self._oneshots_agree("A", "A"):
            cure = "The decoder itself repeats: seed any noise, and keep no state between requests."
            return Finding("not_repeatable", where, f"{seen} {cure}")
        cure = "Nor does a one-shot decode repeat. Seed the decoder, and clear its caches."
        return Finding.inconclusive("nondeterministic", where, f"{seen} {cure}")

    def _check_distinct(self, loop: Loop | None) -> None:
        """If A and B look alike, a leak from one into the other would not show."""
        key = "video" if loop else "picture"
        first, second = (self.references[Job(name, loop)][key] for name in "AB")
        if not first.is_identical(second):
            return
        where, seen = self.server.tiling.name, "Two different latents gave the same picture"
        if self._oneshots_agree("A", "B"):
            message = f"{seen}, one-shot too, so a leak would not show. Check the weights."
            self.findings.append(Finding.inconclusive("flat_picture", where, message))
        else:
            message = f"{seen}, which the decoder does not. Look for a cache that ignores content."
            self.findings.append(Finding("stale_picture", where, message))

    def _oneshots_agree(self, *requests: str) -> bool:
        decoder, latents = self.server.decoder, self.server.latents
        first, second = (decoder.oneshot(latents[name]).picture for name in requests)
        return first.is_identical(second)
