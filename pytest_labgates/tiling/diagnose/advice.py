"""Say what to do about a mismatch, given its diagnosis."""

from __future__ import annotations

from pytest_labgates.core.text import counted, listed
from pytest_labgates.tiling.diagnose.halo import Diagnosis
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, COLUMNS, FRAMES, ROWS
from pytest_labgates.tiling.settings import Settings

FOR_SAVED_ARRAYS = "Saved arrays do not show why. Give a subject the `decoder` for a diagnosis."

_BANDS = {ROWS: "row bands", COLUMNS: "column bands", FRAMES: "chunks of frames"}
_LONGER = {ROWS: "taller", COLUMNS: "wider", FRAMES: "longer"}


def remedy(diagnosis: Diagnosis, settings: Settings) -> str:
    reach, unit = diagnosis.reach, AXIS_NAMES[diagnosis.axis]
    network = f"{settings.direction}r"
    if diagnosis.min_halo is not None:
        return _halo_remedy(diagnosis.min_halo, diagnosis.axis, settings)
    if reach.unbounded:
        modules = reach.nonlocal_modules
        source = f"That comes from {listed(modules, 3)}. " if modules else ""
        return (
            f"The {network} is not local: a pixel depends on {unit}s at any distance, so no halo "
            f"makes tiles match. {source}{_blending(settings)}"
        )
    if diagnosis.error_at_reach is not None:
        return (
            f"A halo of {reach.length}, the {network}'s whole reach, leaves an error of "
            f"{diagnosis.error_at_reach:.3g}. If that is rounding, use `mode: close` with an "
            f"`atol` above it. If not, the {network} is random, or depends on size or position, "
            "as a strided one does whose tiles are no multiple of its stride."
        )
    extent = f" (the {network} reaches {counted(reach.length, unit)})" if reach.length else ""
    cure = f"Use a {_LONGER[diagnosis.axis]} latent to find one."
    if settings.tile_settings:
        cure = _blending(settings)
    return f"No halo that fits this latent is enough{extent}. {cure}"


def _halo_remedy(halo: int, axis: int, settings: Settings) -> str:
    if settings.band_lengths:
        return f"The smallest halo that works is {halo}: set `halo: {halo}`."
    passes = f"Plain {_BANDS[axis]} pass"
    if not halo:
        return f"{passes}, so look at how tiles are cut and joined: see tiling.geometry."
    unit = f"{'input' if settings.encodes else 'latent'} {AXIS_NAMES[axis]}"
    fact = f"{passes} with a halo of {counted(halo, unit)}"
    if settings.tile_settings:
        return f"{fact}, but this VAE blends its tiles and crops no halo. {_blending(settings)}"
    return (
        f"{fact}. Give each tile that margin, and crop it off. If tiles have it already, look at "
        "how they are joined: see tiling.geometry."
    )


def _blending(settings: Settings) -> str:
    if settings.mode == "blended":
        return "Use larger tiles or more overlap, and see that tiling.geometry passes."
    return "Judge overlapping, blended tiles with `mode: blended`."
