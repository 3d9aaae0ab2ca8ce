"""Open a `tiling` subject: its decoder, latent and ways of tiling, or its two saved arrays."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.compare.judgement import Reference
from pytest_labgates.tiling.compare.visibility import Display
from pytest_labgates.tiling.diagnose.causes import Diagnosis, diagnose
from pytest_labgates.tiling.runtime import loading, vae
from pytest_labgates.tiling.runtime.axes import (
    BATCH,
    FRAMES,
    ROWS,
    Layout,
    as_given,
    fitting,
    guessed_layout,
    ordered,
    orders_of,
    saved_axes,
)
from pytest_labgates.tiling.runtime.decoder import (
    Bands,
    Decoded,
    Decoder,
    Tiling,
    described,
    is_out_of_memory,
)
from pytest_labgates.tiling.runtime.loops import Loop
from pytest_labgates.tiling.runtime.pictures import Array, Picture, dimensions, read_picture
from pytest_labgates.tiling.settings import Settings

Result = TypeVar("Result")

CORNER = 16
"""The rows and columns of the latent on which the real decoder shows its axes and its scale."""
ENCODER_CORNER, ENCODER_PERIOD = 128, 64
"""An encoder's corner keeps the picture's remainder by 64, to show how it treats a ragged edge."""

_DEVICE_CLASH = re.compile(r"same device|expected device|cuda\.\w+Tensor|CUDA\w+Type")
"""How torch words weights and an input that are on different devices."""


@dataclass(frozen=True)
class Saved:
    """A subject that is two pictures, as they were saved."""

    name: str
    tiled: Picture
    reference: Reference


@dataclass(frozen=True)
class Live:
    """A subject that decodes. Its latent is BCTHW."""

    settings: Settings
    decoder: Decoder
    latent: Array
    own_tilings: Sequence[Tiling]
    diagnoses: dict[int, Diagnosis] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: Settings, decoder: Decoder, latent: Array, code: Any = None) -> Live:
        """`code` is the tiler, or the factory of loops, that the settings name."""
        if settings.tiler:
            tilings = [Tiling(settings.tiler, code)]
        elif settings.loop:
            tilings = [Tiling(settings.loop, Loop(settings.loop, code).tiler)]
        else:
            tilings = [loading.vae_tiling(setting) for setting in settings.tile_settings or ()]
        layout = on_a_corner(latent, settings, functools.partial(_layout, decoder, settings))
        decoder, latent = dataclasses.replace(decoder, layout=layout), ordered(latent, layout.given)
        if (settings.tiler or settings.loop) and not settings.axes:
            decoder, latent = _with_frames_in_the_batch(decoder, tilings[0], latent)
        return cls(settings, decoder, latent, tilings)

    def run(self, tiling: Tiling) -> Decoded:
        return self.decoder.run(tiling, self.latent)

    @functools.cached_property
    def oneshot(self) -> Decoded:
        return self.decoder.oneshot(self.latent)

    @functools.cached_property
    def reference(self) -> Reference:
        shows_pictures = vae.is_vae(self.decoder.model) and not self.settings.encodes
        display = Display(-1, 1) if shows_pictures else Display.of(self.oneshot.values)
        return Reference(self.settings, self.decoder.name, self.oneshot.picture, display)

    def reference_for(self, oneshot: Decoded) -> Reference:
        """For another latent, on the display of the subject's own."""
        return dataclasses.replace(self.reference, picture=oneshot.picture)

    def diagnosis(self, axis: int, latent: Array, oneshot: Decoded) -> Diagnosis:
        """Made once for an axis, on this latent or on the subject's, whichever is longer."""
        if axis not in self.diagnoses:
            if latent.shape[axis] <= self.latent.shape[axis]:
                latent, oneshot = self.latent, self.oneshot
            reference = self.reference_for(oneshot)
            self.diagnoses[axis] = diagnose(self.decoder, latent, oneshot, reference, axis)
        return self.diagnoses[axis]

    @property
    def bands(self) -> Bands:
        axis = FRAMES if self.settings.tile_frames else ROWS
        return Bands.along(axis, self.decoder, self.oneshot)

    @property
    def halo(self) -> int:
        if self.settings.halo == "auto":
            return self.diagnosis(self.bands.axis, self.latent, self.oneshot).min_halo or 0
        return self.settings.halo

    @property
    def tilings(self) -> Sequence[Tiling]:
        lengths = self.settings.band_lengths
        return self.own_tilings or [self.bands.tiling(length, self.halo) for length in lengths]


@dataclass(frozen=True)
class TiledDecoder:
    """A subject on one device. `settings`, `oneshot()` and `tiled()` are public."""

    settings: Settings
    lab: Lab
    device: str

    def oneshot(self) -> Array:
        """The picture decoded in one piece. bfloat16 comes as float32."""
        return (self.saved if self.settings.saved else self.live).reference.picture.values

    def tiled(self) -> dict[str, Array]:
        """The picture from each way of tiling, by the name that findings give it."""
        if self.settings.saved:
            return {self.saved.name: self.saved.tiled.values}
        return {one.name: self.live.run(one).picture.values.copy() for one in self.live.tilings}

    @functools.cached_property
    def live(self) -> Live:
        lab, settings = self.lab, self.settings
        latent = loading.load_latent(lab, settings)
        decoder = loading.load_decoder(lab, settings, self.device)
        name = settings.tiler or settings.loop
        return Live.of(settings, decoder, latent, name and loading.load_code(lab, settings, name))

    @functools.cached_property
    def saved(self) -> Saved:
        settings = self.settings
        file, other = self.lab.file(str(settings.tiled)), self.lab.file(str(settings.oneshot))
        tiled, tiled_tensor = read_picture(file, "tiled")
        oneshot, oneshot_tensor = read_picture(other, "oneshot")
        if file.path.samefile(other.path) and tiled_tensor == oneshot_tensor:
            message = "is both `tiled` and `oneshot`. Save each to its own file."
            raise InputError("bad_setting", file.name, message)
        _check_axes(settings, oneshot.shape, other.name)
        axes = settings.axes or saved_axes(oneshot.shape, settings.channels_last)
        oneshot = oneshot.in_order(axes, other.name)
        reference = Reference(settings, other.name, oneshot, Display.of(oneshot.ordered))
        return Saved(file.name, tiled.in_order(axes, file.name), reference)


def open_decoder(lab: Lab, settings: Settings, device: str | None = None) -> TiledDecoder:
    """A `tiling` subject. None of the lab's code is loaded until it is used."""
    return TiledDecoder(settings, lab, device or lab.device)


def on_a_corner(latent: Array, settings: Settings, learn: Callable[[Array], Result]) -> Result:
    """Learn from a corner of the latent, which is cheap, or from all of it if that fails."""
    height, width = CORNER, CORNER
    if settings.encodes:
        height, width = (ENCODER_CORNER + n % ENCODER_PERIOD for n in latent.shape[-2:])
    with suppress(Exception):  # A real fault is raised again on the whole latent.
        return learn(latent[..., :height, :width])
    return learn(latent)


def _layout(decoder: Decoder, settings: Settings, latent: Array) -> Layout:
    usual = fitting("", latent.ndim)
    decoder = dataclasses.replace(decoder, layout=Layout(usual, usual, settings.encodes))
    try:
        output = decoder.oneshot(ordered(latent, usual)).picture.shape
    except (RuntimeError, ValueError) as error:
        fact = f"raises {described(error)} on {dimensions(latent.shape)} in one piece."
        if _DEVICE_CLASH.search(str(error)):
            cure = "Give the factory a parameter `device` and put the weights there."
            raise InputError("bad_code", decoder.name, f"{fact} {cure}") from None
        if is_out_of_memory(error) or not vae.is_vae(decoder.model):
            raise
        cure = f"Give what `vae.{settings.direction}` takes with its tiling off, or saved pictures."
        raise InputError("bad_setting", decoder.name, f"{fact} {cure}") from None
    picture = latent.shape if settings.encodes else output
    _check_axes(settings, picture, decoder.name)
    orders = [settings.axes] if settings.axes else orders_of(len(picture), settings.channels_last)
    if settings.tile_frames:
        orders = [order for order in orders if "T" in order] or orders
    return guessed_layout(latent.shape, output, settings.encodes, orders)


def _check_axes(settings: Settings, shape: Sequence[int], where: str) -> None:
    if settings.axes and len(settings.axes) != len(shape):
        message = f"has a picture of {len(shape)} axes, not {settings.axes}. Correct `axes`."
        raise InputError("bad_setting", where, message)


def _with_frames_in_the_batch(
    decoder: Decoder, tiling: Tiling, latent: Array
) -> tuple[Decoder, Array]:
    """A tiler that cuts nothing but the batch takes that for frames. Its first tile tells."""
    layout = decoder.layout
    if latent.shape[BATCH] == 1 or "T" in layout.given:
        return decoder, latent
    given, tiles = as_given(latent, layout.given), []

    def first_tile(tile: Any, *arguments: Any, **options: Any) -> None:
        tiles.append(tuple(tile.shape))
        raise InterruptedError

    with suppress(Exception):
        dataclasses.replace(decoder, stand_in=first_tile).run(tiling, latent)
    if not tiles or tiles[0] == given.shape or tiles[0][1:] != given.shape[1:]:
        return decoder, latent
    layout = Layout(layout.given.replace("B", "T"), layout.output.replace("B", "T"), layout.encodes)
    return dataclasses.replace(decoder, layout=layout), ordered(given, layout.given)
