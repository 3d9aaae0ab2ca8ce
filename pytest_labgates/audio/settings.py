"""The settings of an `audio` subject."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pytest_labgates.core.declaration.registry import Registry
from pytest_labgates.core.declaration.rules import (
    NOT_EMPTY,
    Count,
    NonNegative,
    Positive,
    PositiveInt,
    Rules,
    Text,
)
from pytest_labgates.core.declaration.settings import SubjectSettings

LAYOUTS: Registry[Any] = Registry("labgates.audio_layouts", "audio layout")
"""Each subclass of `Layout`, by the name that `format` gives it."""
PLACING = (
    "manifest",
    "shards",
    "files",
    "supervisions",
    "root",
    "columns",
    "samples_without_audio",
)
"""The settings that serve some layouts only."""

LOSSLESS_TOLERANCE_S = 0.02
LOSSY_TOLERANCE_S = 0.15
MAX_SILENT_PCT = 50

Patterns = Text | Annotated[Sequence[Text], NOT_EMPTY]
Allowed = PositiveInt | Annotated[Sequence[PositiveInt], NOT_EMPTY] | Literal["any"]
ColumnName = Literal[
    "tar_path",
    "tar_offset_data",
    "tar_nbytes",
    "path",
    "audio",
    "duration_s",
    "language",
    "text",
    "speaker",
]

_EXPECTATIONS = Rules(
    properties={
        "min_rows": {"type": "integer", "minimum": 1},
        "min_clips": {"type": "integer", "minimum": 1},
        "min_hours": {"type": "number", "exclusiveMinimum": 0},
        "max_silent_pct": {"type": "number", "minimum": 0, "maximum": 100},
    },
    additionalProperties=False,
)


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    """A subject of the audio family."""

    format: Annotated[Text, LAYOUTS] = "offsets"
    """The layout of the corpus."""
    manifest: Patterns = ()
    """A file, folder, glob or brace range, or a list of them."""
    shards: Patterns = ()
    """The tars: a glob, `{0..127}`, `_OP_0..127_CL_`, a list of those, or WeNet's `data.list`."""
    files: Patterns = ()
    """For `format: files`: a folder or glob of audio files, or a list of them."""
    supervisions: Patterns = ()
    """For Lhotse recordings. Unset: the file whose name differs from theirs in that word alone."""
    root: Text | None = None
    """The folder at which the relative paths of a manifest start."""
    columns: Mapping[ColumnName, Text] = field(default_factory=dict)
    """What a table calls each standard column, as in `{path: file_name}`."""
    samples_without_audio: Literal["fail", "skip"] = "fail"
    """With `skip`, a WebDataset sample that has no audio is counted and passed over. For tars that
    hold other samples on purpose."""
    sample_rate: Allowed | None = None
    """The rate of every clip in Hz, a list of rates, or `any`. A row's own rate binds its clip.
    Unset: 16000 for `offsets`, and otherwise the clips must agree with each other."""
    channels: Allowed | None = None
    """The channels of every clip, a list of counts, or `any`. Unset: 1 for `offsets`, and otherwise
    as for `sample_rate`."""
    expect: Annotated[Mapping[str, float], _EXPECTATIONS] = field(default_factory=dict)
    """Limits on the whole corpus: `min_rows`, `min_clips`, `min_hours`, and `max_silent_pct`
    (unset: 50)."""
    decoder: Literal["soundfile", "ffmpeg"] = "soundfile"
    """The library that must load each clip. `ffmpeg` needs the extra of that name."""
    min_success: Annotated[float, Rules(exclusiveMinimum=0, maximum=1)] = 0.9999
    """The share of rows that must be sound."""
    samples: PositiveInt | Literal["auto", "all"] = "auto"
    """How many clips to decode: `auto`, `all` or a number."""
    seed: Count | Literal["random"] = 42
    """The seed of the sample, or `random` for a new one each run."""
    confidence: Annotated[float, Rules(minimum=0.5, exclusiveMaximum=1)] | None = 0.95
    """The confidence of a sample's verdict. With `null` its plain ratio decides, and `auto` draws
    10,000."""
    duration_tolerance_s: NonNegative | None = None
    """How far a clip's length may be from its row's. Unset: 0.02, or 0.15 for lossy codecs."""
    scan: Literal["headers", "checksums", "none"] = "headers"
    """How much of each clip `audio.scan` reads: `headers` or `checksums`. With `none` there is no
    such gate."""

    min_chars_per_s: Positive | None = None
    """The fewest characters of transcript for a second of audio."""
    max_chars_per_s: Positive | None = None
    """The most."""
    alphabet: Text | None = None
    """Every character that a transcript may have, beside the space."""
    disjoint_from: Sequence[Text] = ()
    """The audio subjects with which this one must share no clip."""
    disjoint_speakers: bool = False
    """Whether it must share no speaker with them either."""

    def check(self) -> None:
        if self.disjoint_speakers and not self.disjoint_from:
            raise ValueError("`disjoint_speakers` needs `disjoint_from`. Name the other subjects.")
        LAYOUTS[self.format].check(self)

    def column(self, name: str) -> str | None:
        """What `columns` calls a standard column, if it names it."""
        return next((given for key, given in self.columns.items() if key == name), None)

    @property
    def max_silent_pct(self) -> float:
        return self.expect.get("max_silent_pct", MAX_SILENT_PCT)

    def allows_rate(self, rate: float) -> bool:
        allowed = self.sample_rate
        if allowed is None or isinstance(allowed, str):
            return True
        return rate in allowed if isinstance(allowed, Sequence) else rate == allowed

    def tolerance_s(self, lossy: bool) -> float:
        """How far a clip's length may be from its row's. Lossy encoders pad."""
        if self.duration_tolerance_s is not None:
            return self.duration_tolerance_s
        return LOSSY_TOLERANCE_S if lossy else LOSSLESS_TOLERANCE_S
