"""What must hold of pictures, and of how they were made, before any tolerance applies."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted
from pytest_labgates.tiling.runtime import vae
from pytest_labgates.tiling.runtime.axes import FRAMES, ROWS
from pytest_labgates.tiling.runtime.decoder import Decoded, Decoder, Tiling
from pytest_labgates.tiling.runtime.pictures import Array, Picture, dimensions, random_latent

CHECK_THE_CUTS = "Check the stride, the crop and the last, ragged tile."


def unlike(tiled: Picture, oneshot: Picture) -> tuple[str, str, str] | None:
    """A difference of shape or dtype: its code, the fact and the cure."""
    if tiled.shape != oneshot.shape:
        fact = f"tiled is {dimensions(tiled.shape)}, one-shot is {dimensions(oneshot.shape)}"
        return "wrong_shape", fact, CHECK_THE_CUTS
    if tiled.dtype != oneshot.dtype:
        fact = f"tiled is {tiled.dtype}, one-shot is {oneshot.dtype}"
        return "wrong_dtype", fact, "Join the tiles in the dtype that the decoder returns."
    return None


def non_finite(tiled: Picture, oneshot: Picture) -> tuple[str, str, str]:
    """Why the difference is not finite, in the form of `unlike`."""
    for name, picture in (("one-shot", oneshot), ("tiled", tiled)):
        if (wrong := ~np.isfinite(picture.values)).any():
            first = list(map(int, np.unravel_index(wrong.argmax(), picture.shape)))
            count = counted(int(wrong.sum()), "NaN or infinite value")
            fact = f"the {name} picture has {count}, the first at {first}"
            return "non_finite", fact, f"Look for overflow in {picture.dtype}, or weights of zero."
    return "non_finite", "the error overflows", "Look for memory that no tile fills."


def flat(picture: Array, axes: Sequence[int], least: float, where: str) -> list[Finding]:
    """Unless some channel varies by more than `least` along a cut axis, any tile fits anywhere."""
    for axis in axes:
        for index in np.ndindex(picture.shape[: FRAMES if axis == FRAMES else ROWS]):
            highs, lows = picture[index].max(axis - 5), picture[index].min(axis - 5)
            if np.subtract(highs, lows, dtype=np.float64).max() > least:
                return []
    message = (
        f"No channel of the one-shot picture varies by more than {least:.3g} from tile to tile, "
        "so misplaced tiles would pass. Check the weights and the latent, or lower `atol`."
    )
    return [Finding.inconclusive("flat_picture", where, message, whole=True)]


def not_tiled(decoder: Decoder, tiling: Tiling, tiled: Decoded, oneshot: Decoded) -> Finding | None:
    """Nothing if the one side was tiled and the other was not. Otherwise, the reason."""
    if decoder.tiles_itself and not oneshot.had_whole_frames:
        message = (
            f"cut the latent up even with its tiling off ({counted(len(oneshot.calls), 'call')}), "
            "so there is no one-shot picture. Turn its chunking off in a `decoder` factory."
        )
        return Finding.inconclusive("oneshot_tiled", decoder.name, message, whole=True)
    if tiled.was_tiled(oneshot):
        return None
    model = type(decoder.model).__name__
    verb = "encode" if decoder.layout.encodes else "decode"
    if _ignores_its_switch(decoder, tiling, tiled):
        message = (
            f"{model}.{verb} never reads `use_tiling`, so `enable_tiling` does nothing to it at "
            "any size. Replace `tile_settings` with `tile_rows`, `tile_frames` or a `tiler`."
        )
    elif tiled.calls:
        cure = "Use a larger latent, or a smaller tile or halo."
        if tiling.setting is None and all(call.shape != tiled.latent_shape for call in tiled.calls):
            cure = (
                f"If it cuts frames, correct `axes`, which is taken to be {decoder.layout.output}."
            )
        message = (
            f"gave the {verb}r every row, column and frame of {decoder.shown(tiled.latent_shape)} "
            f"at once. {vae.unset_twins(decoder.model, tiling.setting) or cure}"
        )
    elif tiling.setting is not None:
        message = (
            f"{model} tiles between the layers of its {verb}r, where tiles cannot be watched. "
            "Save a picture with tiling and one without, and give them as `tiled` and `oneshot`."
        )
    else:
        message = "never called the decoder that it was given. Decode each tile through it."
    return Finding.inconclusive("not_tiled", tiling.name, message)


def _ignores_its_switch(decoder: Decoder, tiling: Tiling, tiled: Decoded) -> bool:
    if tiling.setting is None or not hasattr(decoder.model, "use_tiling"):
        return False
    watched = dataclasses.replace(tiling, setting={**tiling.setting, "use_tiling": vae.Tripwire()})
    with suppress(InterruptedError):
        decoder.run(watched, random_latent(tiled.latent_shape, seed=0))
        return True
    return False
