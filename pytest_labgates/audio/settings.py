"""The settings of an `audio` subject."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pytest_labgates.core.declaration.settings import SubjectSettings

LOSSLESS_TOLERANCE_S = 0.02
LOSSY_TOLERANCE_S = 0.15


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    manifest: str | Sequence[str] = ()
    shards: str | Sequence[str] = ()
    format: Literal["offsets", "nemo", "lhotse", "webdataset"] = "offsets"
    columns: Mapping[str, str] = field(default_factory=dict)
    sample_rate: int = 16000
    channels: int = 1
    min_success: float = 0.9999
    samples: int | Literal["auto", "all"] = "auto"
    seed: int | Literal["random"] = 42
    confidence: float | None = 0.95
    duration_tolerance_s: float | None = None
    scan: Literal["headers", "checksums", "none"] = "headers"

    def check(self) -> None:
        if self.format != "webdataset" and not self.manifest:
            raise ValueError("needs `manifest`. For bare tars, set `format: webdataset`.")
        if self.format == "webdataset" and (self.manifest or not self.shards):
            raise ValueError("`format: webdataset` has no manifest. Give `shards` alone.")
        if self.columns and self.format != "offsets":
            raise ValueError("`columns` serves `format: offsets` only. Remove it.")

    def tolerance_s(self, lossy: bool) -> float:
        """How far a clip's length may be from its row's. Lossy encoders pad."""
        if self.duration_tolerance_s is not None:
            return self.duration_tolerance_s
        return LOSSY_TOLERANCE_S if lossy else LOSSLESS_TOLERANCE_S
