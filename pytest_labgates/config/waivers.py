"""Waivers: known faults that may stay red until a date."""

from __future__ import annotations

import fnmatch
import functools
import re
from dataclasses import dataclass
from datetime import date
from typing import Annotated

from pytest_labgates.core.declaration.rules import PositiveInt, Rules, Text
from pytest_labgates.core.results import Place


@dataclass(frozen=True)
class Waiver:
    """Covers the faults of one result, or only those with this `code` and `where`."""

    result: Text
    """The exact id of a result."""
    reason: Text
    """Why the fault may stay."""
    expires: Annotated[str, Rules(format="date")]
    """The last day, in UTC, on which the waiver holds."""
    code: Text | None = None
    """Covers only the faults with this code."""
    where: Text = "*"
    """Covers only the faults whose own place, or whose group, fits this glob of `*` and `?`."""
    at_most: PositiveInt | None = None
    """Covers no more faults than this."""

    @property
    def is_blanket(self) -> bool:
        """Whether it excuses the whole result, so that nothing is left to judge."""
        return self.code is None and self.where == "*" and self.at_most is None

    def has_expired(self, today: date) -> bool:
        return date.fromisoformat(self.expires) < today

    def fits(self, place: Place) -> bool:
        names = (place,) if isinstance(place, str) else place
        return any(map(self._glob.match, names))

    @functools.cached_property
    def _glob(self) -> re.Pattern[str]:
        # Brackets are literal: places such as `$.runs[3]` are full of them.
        return re.compile(fnmatch.translate(self.where.replace("[", "[[]")))
