"""Open a `tiling` subject: its decoder, latent and ways of tiling, or its two saved arrays."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.diagnose.halo import Diagnosis, diagnose
from pytest_labgates.tiling.runtime import loading
from pytest_labgates.tiling.runtime.axes import FRAMES, ROWS
from pytest_labgates.tiling.runtime.bands import Bands
from pytest_labgates.tiling.runtime.channel_order import channels_last_layout
from pytest_labgates.tiling.runtime.decoder import Decoded, Decoder, Tiling
from pytest_labgates.tiling.runtime.loops import Loop
from pytest_labgates.tiling.runtime.pictures import Array, Picture, read_picture
from pytest_labgates.tiling.settings import Settings


@dataclass(frozen=True)
class Saved:
    """A subject that is two pictures, as they were saved."""

    settings: Settings
    tiled: Picture
    oneshot: Picture
    tiled_name: str
    oneshot_name: str


@dataclass(frozen=True)
class Live:
    """A subject that decodes. With a `loop`, that is the first of `loops`."""

    settings: Settings
    decoder: Decoder
    latent: Array
    own_tilings: Sequence[Tiling]
    loops: Sequence[Loop]
    build: Callable[[], Decoder]
    _diagnoses: dict[int, Diagnosis] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        settings: Settings,
        build: Callable[[], Decoder],
        latent: Array,
        load: Callable[..., Callable[..., object]],
    ) -> Live:
        """`load(reference, *parameters)` finds the tilers and loops that the settings name."""
        decoder = build()
        if settings.channels_last:
            # Another decoder shows the order of the axes, so that this one stays unused.
            output_shape = build().oneshot(latent).picture.shape
            layout = channels_last_layout(latent.shape, output_shape, settings.encodes)
            decoder = dataclasses.replace(decoder, layout=layout)
            latent = layout.given.ours(latent)
        loops = [Loop(name, load(name)) for name in (settings.loop, *settings.alongside) if name]
        if settings.tiler:
            tilings = [Tiling(settings.tiler, load(settings.tiler, "decode", "latent"))]
        elif loops:
            tilings = [Tiling(loops[0].name, loops[0].tiler)]
        else:
            tilings = [loading.vae_tiling(decoder, one) for one in settings.tile_settings or ()]
        return cls(settings, decoder, latent, tilings, loops, build)

    def fresh_decoder(self) -> Decoder:
        """Another decoder from the factory, which has served no request."""
        return dataclasses.replace(self.build(), layout=self.decoder.layout)

    @functools.cached_property
    def oneshot(self) -> Decoded:
        return self.decoder.oneshot(self.latent)

    def diagnosis(self, axis: int) -> Diagnosis:
        if axis not in self._diagnoses:
            found = diagnose(self.decoder, self.latent, self.oneshot, self.settings, axis)
            self._diagnoses[axis] = found
        return self._diagnoses[axis]

    @property
    def last_diagnosis(self) -> Diagnosis | None:
        return next(reversed(self._diagnoses.values()), None)

    @property
    def band_axis(self) -> int:
        return FRAMES if self.settings.tile_frames else ROWS

    @property
    def halo(self) -> int:
        if self.settings.halo == "auto":
            return self.diagnosis(self.band_axis).min_halo or 0
        return self.settings.halo

    @property
    def tilings(self) -> Sequence[Tiling]:
        if self.own_tilings:
            return self.own_tilings
        bands = Bands.along(self.band_axis, self.decoder, self.oneshot)
        return [bands.tiling(length, self.halo) for length in self.settings.band_lengths]


@dataclass(frozen=True)
class TiledDecoder:
    """A subject on one device. `settings`, `oneshot()` and `tiled()` are public."""

    settings: Settings
    lab: Lab
    device: str

    def oneshot(self) -> Array:
        """The picture decoded in one piece. bfloat16 comes as float32."""
        return _oneshot_values(self.source)

    def tiled(self) -> dict[str, Array]:
        """The picture from each way of tiling, by the name that findings give it."""
        return _tiled_values(self.source)

    @functools.cached_property
    def source(self) -> Live | Saved:
        """The subject, loaded in this process."""
        lab, settings = self.lab, self.settings
        if settings.saved:
            return _saved(lab, settings)
        build = functools.partial(loading.load_decoder, lab, settings, self.device)
        load = functools.partial(loading.load_function, lab)
        return Live.of(settings, build, loading.load_latent(lab, settings), load)


def open_decoder(lab: Lab, settings: Settings, device: str | None = None) -> TiledDecoder:
    """A `tiling` subject. None of the lab's code is loaded until it is used."""
    return TiledDecoder(settings, lab, device or lab.device)


def _oneshot_values(source: Live | Saved) -> Array:
    if isinstance(source, Saved):
        return source.oneshot.values
    values: Array = source.decoder.layout.output.theirs(source.oneshot.picture.values)
    return values


def _tiled_values(source: Live | Saved) -> dict[str, Array]:
    if isinstance(source, Saved):
        return {source.tiled_name: source.tiled.values}
    pictures = {}
    for tiling in source.tilings:
        values = source.decoder.run(tiling, source.latent).picture.values
        pictures[tiling.name] = source.decoder.layout.output.theirs(values).copy()
    return pictures


def _saved(lab: Lab, settings: Settings) -> Saved:
    tiled_file, oneshot_file = lab.file(str(settings.tiled)), lab.file(str(settings.oneshot))
    tiled, tiled_tensor = read_picture(tiled_file, "tiled")
    oneshot, oneshot_tensor = read_picture(oneshot_file, "oneshot")
    if tiled_file.path.samefile(oneshot_file.path) and tiled_tensor == oneshot_tensor:
        message = "is both `tiled` and `oneshot`. Save each to its own file."
        raise InputError("bad_setting", tiled_file.name, message)
    return Saved(settings, tiled, oneshot, tiled_file.name, oneshot_file.name)
