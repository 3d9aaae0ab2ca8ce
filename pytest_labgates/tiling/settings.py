"""The settings of a `tiling` subject."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pytest_labgates.core.declaration.rules import (
    Count,
    NonNegative,
    Positive,
    PositiveInt,
    Rules,
    Text,
)
from pytest_labgates.core.declaration.settings import SubjectSettings
from pytest_labgates.core.text import listed

MAX_LATENT_VALUES = 2**28

_DISTINCT = Rules(minItems=1, uniqueItems=True)
_Code = Annotated[str, Rules(pattern=r"^[^:\s]+:[^:\s]+$")]
_Lengths = Annotated[Sequence[PositiveInt], _DISTINCT]
_TileSetting = Annotated[
    Mapping[str, Any], Rules(additionalProperties={"type": ["number", "boolean"], "minimum": 0})
]

_WAYS = ("tile_rows", "tile_frames", "tiler", "loop", "tile_settings")
_SAVED_KEYS = (
    "tiled",
    "oneshot",
    "axes",
    "channels_last",
    "mode",
    "atol",
    "min_psnr_db",
    "max_seam_pct",
    "framework",
    "devices",
    "timeout_s",
)


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    decoder: _Code | None = None
    """`module:factory`. The factory returns a callable, an object with `decode`, or a diffusers
    VAE. It is given `device` if it has a parameter of that name."""
    diffusers: Text | None = None
    """Or a folder in the lab or a hub id, with a VAE's safetensors weights. Needs the `diffusers`
    extra."""
    subfolder: Text | None = None
    """Where the VAE is within `diffusers`, such as `vae`, the default in a local pipeline."""
    direction: Literal["decode", "encode"] = "decode"
    """With `encode`, `decoder` names an encoder and the latent is its input picture."""
    framework: Literal["numpy", "torch"] | None = None
    """The kind of array that the decoder takes: `numpy` unless this, `diffusers` or
    `tile_settings` says `torch`."""
    dtype: Literal["float32", "float16", "bfloat16", "float64"] = "float32"
    """What the latent and a torch module are cast to: `float32`, `float16`, `bfloat16` or
    `float64`."""
    devices: Annotated[Sequence[Literal["cpu", "cuda"]], _DISTINCT] = ("cpu", "cuda")
    """Where the decoder may run."""
    axes: Annotated[str, Rules(pattern="^[BCTHW]{2,5}$")] | None = None
    """The picture's axes, such as `TCHW` or `BHWC`: batch, channels, time, height and width. By
    default they are read from the shapes."""
    channels_last: bool = False
    """Says only that the picture's last axis holds its channels."""
    latent: Text | None = None
    """A `.npy` or `.safetensors` file, as the decoder takes it: nothing is rescaled."""
    latent_shape: Annotated[Sequence[PositiveInt], Rules(minItems=3, maxItems=5)] | None = None
    """Or the 3 to 5 axes of a seeded normal latent."""
    tile_rows: _Lengths | None = None
    """A list of heights for built-in bands, in latent rows."""
    tile_frames: _Lengths | None = None
    """A list of lengths for built-in chunks in time, in latent frames."""
    halo: Count | Literal["auto"] = 0
    """Latent rows or frames that are decoded on each side of a band or chunk, and cropped off.
    `auto` finds the fewest that pass."""
    tiler: _Code | None = None
    """`module:name` of a function `tiler(decode, latent)` that returns the picture. `decode` gives
    a bare array, for a VAE too."""
    loop: _Code | None = None
    """`module:factory` of a step loop."""
    alongside: Annotated[Sequence[_Code], Rules(uniqueItems=True)] = ()
    """A list of factories of other loops, to interleave with `loop`."""
    tile_settings: Annotated[Sequence[_TileSetting], _DISTINCT] | None = None
    """For a diffusers VAE, a list of mappings. Keys that its `enable_tiling` takes go there, and
    the rest are set as attributes. `{}` is its default tiling."""
    threads: Annotated[int, Rules(minimum=1, maximum=64)] = 1
    """Above 1, isolation also serves requests from this many threads at once."""
    mode: Literal["exact", "close", "blended"] = "exact"
    """`exact`: the same bits. `close`: every absolute error is within `atol`. `blended`: no
    seam, tint or change of detail that a person would see."""
    atol: NonNegative = 1e-5
    """The largest absolute error in mode `close`. Correct float32 convolutions can differ by
    about 1e-6 between a tile and the whole."""
    min_psnr_db: Positive | None = None
    """In mode `blended`, a least PSNR that takes the place of the tests of tint and detail. Its
    peak is the one-shot picture's range."""
    max_seam_pct: Positive = 2.0
    """In mode `blended`, the most that the error may step between neighbouring rows, columns or
    frames, in percent of the range from black to white."""
    max_memory_mb: Positive | None = None
    """The most memory, in MB, that a tiled decode of the latent may add to the loaded decoder's."""
    tiled: Text | None = None
    """A `.npy` or `.safetensors` file with a picture that was decoded in tiles."""
    oneshot: Text | None = None
    """The same picture, decoded in one piece."""

    def check(self) -> None:
        mistakes = self._saved_mistakes() if self.saved else self._decoder_mistakes()
        if mistake := next(mistakes, None) or next(self._shared_mistakes(), None):
            raise ValueError(mistake)

    @property
    def saved(self) -> bool:
        return bool(self.tiled or self.oneshot)

    @property
    def encodes(self) -> bool:
        return self.direction == "encode"

    @property
    def uses_torch(self) -> bool:
        return self.framework == "torch" or bool(self.diffusers or self.tile_settings)

    @property
    def band_lengths(self) -> Sequence[int]:
        """The sizes of the built-in tiles, in rows or in frames."""
        return self.tile_rows or self.tile_frames or ()

    @property
    def own_tiling(self) -> bool:
        """Whether the code that cuts and joins tiles is the subject's, and so needs checking."""
        return bool(self.tiler or self.loop or self.tile_settings)

    @property
    def serves_requests(self) -> bool:
        """Whether there is code of the subject's through which requests could meet."""
        return self.own_tiling or self.threads > 1

    def runs_on(self, device: str) -> bool:
        if self.saved:
            return device == "cpu"
        return device in self.devices and (device == "cpu" or self.uses_torch)

    def _saved_mistakes(self) -> Iterator[str]:
        if not (self.tiled and self.oneshot):
            yield "saved arrays come in pairs. Give both `tiled` and `oneshot`."
        if unused := [f"`{key}`" for key in self.given() if key not in _SAVED_KEYS]:
            yield f"saved arrays are compared as they are. Remove {listed(unused)}."

    def _decoder_mistakes(self) -> Iterator[str]:
        for keys in (("decoder", "diffusers"), ("latent", "latent_shape"), _WAYS):
            if sum(getattr(self, key) is not None for key in keys) != 1:
                yield f"give exactly one of {listed(f'`{key}`' for key in keys)}."
        yield from self._stray_keys()
        if self.framework == "numpy" and self.uses_torch:
            yield "a diffusers VAE runs on torch. Remove `framework`."
        if self.dtype == "bfloat16" and not self.uses_torch:
            yield "NumPy has no bfloat16. Set `framework: torch`, or another `dtype`."
        if not (self.runs_on("cpu") or self.runs_on("cuda")):
            yield "a NumPy decoder runs on the CPU. Set `framework: torch`, or remove `devices`."
        if math.prod(self.latent_shape or ()) > MAX_LATENT_VALUES:
            yield f"`latent_shape` is over the limit of {MAX_LATENT_VALUES:,} values. Shrink it."

    def _stray_keys(self) -> Iterator[str]:
        if self.subfolder and not self.diffusers:
            yield "`subfolder` goes with `diffusers`. Remove it."
        if self.halo and not self.band_lengths:
            yield "`halo` goes with `tile_rows` or `tile_frames`. Remove it."
        if self.alongside and not self.loop:
            yield "`alongside` goes with `loop`. Remove it."
        if self.channels_last and (self.diffusers or self.tile_settings):
            yield "a diffusers VAE keeps its channels first. Remove `channels_last`."

    def _shared_mistakes(self) -> Iterator[str]:
        if self.axes and (len({*self.axes}) < len(self.axes) or not {*self.axes} >= {"H", "W"}):
            yield "`axes` names each axis once, and needs H and W."
        if self.axes and self.channels_last:
            yield "`axes` says where the channels are. Remove `channels_last`."
        for key in ("min_psnr_db", "max_seam_pct"):
            if self.mode != "blended" and getattr(self, key) != getattr(Settings, key):
                yield f"`{key}` is judged only with `mode: blended`. Set that, or remove it."
