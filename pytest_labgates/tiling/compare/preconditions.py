"""What must hold of pictures, and of how they were made, before any tolerance applies."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import counted
from pytest_labgates.tiling.runtime import vae
from pytest_labgates.tiling.runtime.axes import FRAMES, ROWS
from pytest_labgates.tiling.runtime.channel_order import looks_channels_last
from pytest_labgates.tiling.runtime.decoder import Decoded, Decoder, Tiling
from pytest_labgates.tiling.runtime.pictures import Array, Picture, dimensions


def require_picture(picture: Picture, where: str) -> None:
    if picture.values.ndim < 2 or not picture.values.size:
        message = f"is {dimensions(picture.shape)}. A picture needs rows and columns, and values."
        raise InputError("bad_code", where, message)


def unlike(tiled: Picture, oneshot: Picture, where: str) -> tuple[str, Finding] | None:
    """A difference of shape or dtype: the fact, and its finding."""
    if tiled.shape != oneshot.shape:
        code, cure = "wrong_shape", "Check the stride, the crop and the last, ragged tile."
        fact = f"tiled is {dimensions(tiled.shape)}, one-shot is {dimensions(oneshot.shape)}"
        if looks_channels_last(oneshot.shape):
            cure += " If the last axis holds the channels, set `channels_last: true`."
    elif tiled.dtype != oneshot.dtype:
        code, cure = "wrong_dtype", "Join the tiles in the dtype that the decoder returns."
        fact = f"tiled is {tiled.dtype}, one-shot is {oneshot.dtype}"
    else:
        return None
    return fact, Finding(code, where, f"{fact}. {cure}")


def non_finite(picture: Picture, what: str, where: str) -> list[Finding]:
    finite = np.isfinite(picture.values)
    if finite.all():
        return []
    first = list(map(int, np.unravel_index(finite.argmin(), picture.shape)))
    count = counted(int(np.count_nonzero(~finite)), "NaN or infinite value")
    message = (
        f"{what} has {count}, the first at {first}. "
        f"Look for overflow in {picture.dtype}, or pixels of zero weight."
    )
    return [Finding("non_finite", where, message)]


def flat(picture: Array, axes: Sequence[int], least: float, where: str) -> list[Finding]:
    """Unless some channel varies by more than `least` along a cut axis, any tile fits anywhere."""
    for axis in axes:
        stacks = picture.shape[:FRAMES] if axis == FRAMES else picture.shape[:ROWS]
        for index in np.ndindex(stacks):
            highs, lows = picture[index].max(axis), picture[index].min(axis)
            if np.subtract(highs, lows, dtype=np.float64).max() > least:
                return []
    message = (
        f"No channel of the one-shot picture varies by more than {least:.3g} from tile to tile, "
        "so misplaced tiles would pass. Check the weights and the latent, or lower `atol`."
    )
    return [Finding("flat_picture", where, message, Status.INCONCLUSIVE, whole=True)]


def not_tiled(
    decoder: Decoder, tiling: Tiling, latent: Array, decoded: Decoded, oneshot: Decoded
) -> list[Finding]:
    """Nothing if the one side was tiled and the other was not. Otherwise, the reason."""
    if decoder.tiles_itself and not oneshot.had_whole_frames:
        return [_oneshot_tiled(decoder, oneshot)]
    if decoded.was_tiled(oneshot):
        return []
    model = type(decoder.model).__name__
    verb = "encode" if decoder.layout.encodes else "decode"
    if tiling.attributes is not None and _ignores_its_switch(decoder, tiling, latent):
        message = (
            f"{model}.{verb} never reads `use_tiling`, so `enable_tiling` does nothing to it at "
            "any size. Replace `tile_settings` with `tile_rows`, `tile_frames` or a `tiler`."
        )
    elif decoded.calls:
        message = (
            f"gave the {verb}r the whole {dimensions(latent.shape)} latent, so tiling was "
            "not put to the test. Use a larger latent, or a smaller tile or halo."
        )
    elif tiling.attributes is not None:
        message = (
            f"{model} tiles between the layers of its {verb}r, where tiles cannot be watched. "
            "Save a picture with tiling and one without, and give them as `tiled` and `oneshot`."
        )
    else:
        message = "never called the decoder that it was given. Decode each tile through it."
    return [Finding.inconclusive("not_tiled", tiling.name, message)]


def _ignores_its_switch(decoder: Decoder, tiling: Tiling, latent: Array) -> bool:
    attributes = tiling.attributes or {}
    if not attributes.get("use_tiling"):
        return False
    switch = vae.WatchedSwitch()
    watched = dataclasses.replace(tiling, attributes={**attributes, "use_tiling": switch})
    decoder.run(watched, latent)
    return not switch.was_read


def _oneshot_tiled(decoder: Decoder, oneshot: Decoded) -> Finding:
    message = (
        f"cut the latent up even with its tiling off ({counted(len(oneshot.calls), 'call')}), "
        "so there is no one-shot picture. Turn its chunking off in a `decoder` factory."
    )
    return Finding("oneshot_tiled", decoder.name, message, Status.INCONCLUSIVE, whole=True)
