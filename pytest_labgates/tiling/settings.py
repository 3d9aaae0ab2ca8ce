"""The settings of a `tiling` subject."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pytest_labgates.core.declaration.settings import SubjectSettings
from pytest_labgates.core.text import listed

MAX_LATENT_VALUES = 2**28

_WAYS = ("tile_rows", "tiler", "loop", "tile_settings")
_SAVED_KEYS = (
    "tiled",
    "oneshot",
    "mode",
    "atol",
    "min_psnr_db",
    "framework",
    "devices",
    "timeout_s",
)


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    decoder: str | None = None
    diffusers: str | None = None
    subfolder: str | None = None
    framework: Literal["numpy", "torch"] | None = None
    dtype: str = "float32"
    devices: Sequence[str] = ("cpu", "cuda")
    latent: str | None = None
    latent_shape: Sequence[int] | None = None
    tile_rows: Sequence[int] | None = None
    halo: int | Literal["auto"] = 0
    tiler: str | None = None
    loop: str | None = None
    tile_settings: Sequence[Mapping[str, Any]] | None = None
    alongside: Sequence[str] = ()
    mode: Literal["exact", "close", "blended"] = "exact"
    atol: float = 1e-5
    min_psnr_db: float | None = None
    tiled: str | None = None
    oneshot: str | None = None

    def check(self) -> None:
        mistakes = self._saved_mistakes() if self.saved else self._decoder_mistakes()
        if mistake := next(mistakes, None) or next(self._mode_mistakes(), None):
            raise ValueError(mistake)

    @property
    def saved(self) -> bool:
        return bool(self.tiled or self.oneshot)

    @property
    def uses_torch(self) -> bool:
        return self.framework == "torch" or bool(self.diffusers or self.tile_settings)

    @property
    def own_tiling(self) -> bool:
        """Whether the code that cuts and joins tiles is the subject's, and so needs checking."""
        return bool(self.tiler or self.loop or self.tile_settings)

    def runs_on(self, device: str) -> bool:
        if self.saved:
            return device == "cpu"
        return device in self.devices and (device == "cpu" or self.uses_torch)

    def _saved_mistakes(self) -> Iterator[str]:
        if not (self.tiled and self.oneshot):
            yield "saved arrays come in pairs. Give both `tiled` and `oneshot`."
        changed = [key for key, value in vars(self).items() if value != getattr(Settings, key)]
        if unused := [f"`{key}`" for key in changed if key not in _SAVED_KEYS]:
            yield f"saved arrays are compared as they are. Remove {listed(unused)}."

    def _decoder_mistakes(self) -> Iterator[str]:
        for keys in (("decoder", "diffusers"), ("latent", "latent_shape"), _WAYS):
            if sum(getattr(self, key) is not None for key in keys) != 1:
                yield f"give exactly one of {listed(f'`{key}`' for key in keys)}."
        for key, partner in (
            ("subfolder", "diffusers"),
            ("halo", "tile_rows"),
            ("alongside", "loop"),
        ):
            if getattr(self, key) and not getattr(self, partner):
                yield f"`{key}` goes with `{partner}`. Remove it."
        if self.framework == "numpy" and self.uses_torch:
            yield "a diffusers VAE runs on torch. Remove `framework`."
        if self.dtype == "bfloat16" and not self.uses_torch:
            yield "NumPy has no bfloat16. Set `framework: torch`, or another `dtype`."
        if not (self.runs_on("cpu") or self.runs_on("cuda")):
            yield "a NumPy decoder runs on the CPU. Set `framework: torch`, or remove `devices`."
        if math.prod(self.latent_shape or ()) > MAX_LATENT_VALUES:
            yield f"`latent_shape` is over the limit of {MAX_LATENT_VALUES:,} values. Shrink it."

    def _mode_mistakes(self) -> Iterator[str]:
        if self.mode == "blended" and self.min_psnr_db is None:
            yield (
                "`mode: blended` needs `min_psnr_db`, since no default suits every decoder. Run "
                "once with `mode: close` to see the PSNR, and set the limit a little below it."
            )
        if self.mode != "blended" and self.min_psnr_db is not None:
            yield "`min_psnr_db` is judged only with `mode: blended`. Set that, or remove it."
