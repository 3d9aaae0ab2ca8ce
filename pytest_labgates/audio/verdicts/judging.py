"""Hold a tally to `min_success`: once as it is, and again without what waivers cover."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pytest_labgates.audio.codes import CLIP_FAULTS
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.verdicts import bounds
from pytest_labgates.audio.verdicts.bounds import percent
from pytest_labgates.audio.verdicts.counting import Tally
from pytest_labgates.audio.verdicts.evidence import Counts
from pytest_labgates.audio.verdicts.expectations import KEYS, conclusion
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement

Evidence = TypeVar("Evidence", bound=Counts)


@dataclass(frozen=True)
class Judgement:
    """With no `risk`, the plain ratio decides. `unmet` has the findings on `expect`."""

    manifest: Manifest
    tally: Tally
    unmet: Sequence[Finding] = ()
    risk: float | None = None
    waived: Counter[str] = dataclasses.field(default_factory=Counter)

    @property
    def failed(self) -> int:
        return self.tally.failed - self.waived.total()

    @property
    def judged(self) -> int:
        return self.tally.success + self.failed

    @functools.cached_property
    def bounds(self) -> tuple[float, float]:
        return bounds.share_bounds(self.tally.success, self.failed, self.risk)

    @property
    def within_limit(self) -> bool:
        """Whether the bad rows may be few enough."""
        return self.bounds[1] >= self.manifest.settings.min_success

    def measurement(
        self, kind: type[Evidence], claim: str, notes: Sequence[Finding] = (), **fields: Any
    ) -> Measurement[Evidence]:
        """`claim` is what sound clips do, and `fields` are the gate's own part of the evidence."""
        unmet = [KEYS[finding.code] for finding in self.unmet]
        shared: dict[str, Any] = self.tally.counts() | self._rates(kind) | {"unmet": unmet}
        evidence = kind(**shared | fields)
        findings = self.tally.faults.findings(self.within_limit)
        if not self.judged and not any(finding.status.red for finding in findings):
            findings.append(self._no_clips())
        return Measurement(
            self._summary(claim),
            evidence,
            [*findings, *self._conclusions(), *notes],
            self.tally.artifacts(),
            remainder=functools.partial(self._remainder, evidence),
        )

    def _rates(self, kind: type[Counts]) -> dict[str, Any]:
        """The fields of this kind of evidence that waivers change."""
        success_rate = round(100 * self.tally.success / self.judged, 4) if self.judged else None
        rates = {
            "failed": self.failed,
            "success_rate": success_rate,
            "min_success": self.manifest.settings.min_success,
            "errors": dict(sorted((self.tally.faults.failed_by_code - self.waived).items())),
            "lower_bound": self.bounds[0],
            "upper_bound": self.bounds[1],
            "samples_tested": self.judged,
        }
        return {f.name: rates[f.name] for f in dataclasses.fields(kind) if f.name in rates}

    def _remainder(self, evidence: Evidence, waived: Waived) -> Remainder[Evidence]:
        rest = dataclasses.replace(self, waived=self.tally.faults.waived_rows(waived))
        return Remainder(
            evidence=dataclasses.replace(evidence, **rest._rates(type(evidence))),
            judged=rest.judged,
            conclusions=rest._conclusions(),
            tolerated=CLIP_FAULTS if rest.within_limit else (),
        )

    def _conclusions(self) -> list[Finding]:
        is_proven = self.bounds[0] >= self.manifest.settings.min_success
        if self.judged and self.within_limit and not is_proven:
            return [self._too_few_samples(), *self.unmet]
        return list(self.unmet)

    def _no_clips(self) -> Finding:
        message = "names no audio, so nothing was checked. Is it the right corpus and `format`?"
        return conclusion(self.manifest, "no_clips", message, Status.INCONCLUSIVE)

    def _too_few_samples(self) -> Finding:
        settings = self.manifest.settings
        remedy = "Set `samples: all`"
        if settings.confidence and settings.min_success < 1 and settings.samples != "auto":
            needed = bounds.clean_samples_needed(settings.min_success, 1 - settings.confidence)
            remedy = f"It takes {needed:,} with no failure. Set `samples: auto` or `samples: all`"
        message = (
            f"{self.judged:,} samples, of which {self.failed:,} failed, prove only "
            f"{percent(self.bounds[0])}, and the limit is {percent(settings.min_success)}. "
            f"{remedy}."
        )
        return conclusion(self.manifest, "too_few_samples", message, Status.INCONCLUSIVE)

    def _summary(self, claim: str) -> str:
        """`21 of 22 clips decode (95.4545%), limit 99.99%`."""
        tally, (lower, upper) = self.tally, self.bounds
        if self.risk is None:
            share = f" ({percent(lower)})" if self.judged else ""
            text = f"{tally.success:,} of {counted(self.judged, 'clip')} {claim}{share}"
        else:
            side, value = ("at least", lower) if self.within_limit else ("at most", upper)
            bound = f"{side} {percent(value)}"
            text = f"{tally.success:,} of {self.judged:,} sampled clips {claim}: {bound} of all"
        text += f", limit {percent(self.manifest.settings.min_success)}"
        if tally.unjudged:
            text += f"; {tally.unjudged:,} not checked"
        if self.unmet:
            text += f"; not as expected: {', '.join(KEYS[f.code] for f in self.unmet)}"
        return text
