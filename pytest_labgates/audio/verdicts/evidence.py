"""The evidence that all three gates share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from pytest_labgates.core.capping import LIST_CAP
from pytest_labgates.core.declaration.rules import Count, Rules, Share

Percent = Annotated[float, Rules(minimum=0, maximum=100)]
_CAPPED = Rules(maxProperties=LIST_CAP)
_OK_AND_FAIL = Rules(required=["ok", "fail"], maxProperties=2)


@dataclass(frozen=True, kw_only=True)
class Counts:
    rows: Count
    """The rows that name audio."""
    rows_skipped: Count
    """The entries that were passed over by a stated rule, such as NeMo's `_skipme`."""
    rows_unjudged: Count
    """The rows that could not be checked."""
    success: Count
    """The rows that were checked and are sound."""
    failed: Count
    """The rows that were checked and are bad."""
    success_rate: Percent | None
    """The sound rows among those checked, in percent."""
    min_success: Share
    """The share of rows that must be sound."""
    lower_bound: Share
    """The share of sound rows that is proven."""
    errors: dict[str, Count]
    """The bad rows, by code."""
    warnings: dict[str, Count]
    """The sound rows that have a warning, by code."""
    per_language: Annotated[dict[str, Annotated[dict[str, Count], _OK_AND_FAIL]], _CAPPED]
    """The sound and bad rows of the worst languages."""
    languages: Count
    """How many languages there are."""
    failed_by_shard: Annotated[dict[str, Count], _CAPPED]
    """The bad rows of the worst shards or, for loose files, folders."""
    shards_with_failures: Count
    """How many shards or folders have a bad row."""
    unmet: list[str] = field(default_factory=list)
    """The keys of `expect` that this gate checked and could not confirm."""
    requests: Count = 0
    """The requests sent to object storage."""
    bytes_read: Count = 0
    """The bytes received from object storage."""
