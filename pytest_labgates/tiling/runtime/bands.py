"""The built-in tiling: bands of rows, or chunks of frames, each with a halo."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, FRAMES, AxisScale, axis_scale, part
from pytest_labgates.tiling.runtime.decoder import Decode, Decoded, Decoder, Tiling
from pytest_labgates.tiling.runtime.pictures import dimensions


@dataclass(frozen=True)
class Bands:
    """Cuts one axis. Lengths and halos are in the input's own rows or frames."""

    decoder: Decoder
    axis: int
    scale: AxisScale

    @classmethod
    def along(cls, axis: int, decoder: Decoder, oneshot: Decoded) -> Bands:
        given, output = oneshot.latent_shape, oneshot.picture.shape
        scale = None
        if min(len(given), len(output)) >= -axis and (oneshot.video or axis != FRAMES):
            scale = axis_scale(given, output, axis, decoder.layout.encodes)
            # A strided decoder rounds an odd length up, and its bands can still be joined.
            if scale is None and not decoder.layout.encodes and output[axis] > given[axis]:
                scale = AxisScale(output[axis] // given[axis])
        if scale is None:
            message = (
                f"turns {dimensions(given)} into {dimensions(output)}, so it has no "
                f"{AXIS_NAMES[axis]}s that scale by a whole number. Check the latent's "
                "length, `direction` and `channels_last`, or give a `tiler`."
            )
            raise InputError("bad_setting", decoder.name, message)
        return cls(decoder, axis, scale)

    def tiling(self, length: int, halo: int) -> Tiling:
        name = f"tile_{AXIS_NAMES[self.axis]}s={length}"
        if length % self.scale.input_step:
            message = f"is no whole number of latent cells. Use a multiple of {self.scale.factor}."
            raise InputError("bad_setting", name, message)
        cells = length // self.scale.input_step
        return Tiling(name, lambda decode, latent: self._tiled(decode, latent, cells, halo))

    def _tiled(self, decode: Decode, latent: Any, cells: int, halo: int) -> Any:
        layout = self.decoder.layout
        latent = layout.given.ours(latent)
        total = self.scale.cells(latent.shape[self.axis])
        bands = [
            self._band(decode, latent, first, min(first + cells, total), halo)
            for first in range(0, total, cells)
        ]
        return layout.output.theirs(self.decoder.backend.join(bands, self.axis))

    def _band(self, decode: Decode, latent: Any, first: int, stop: int, halo: int) -> Any:
        """Decode the cells from `first` to `stop` with their halo, and crop the halo off."""
        scale, layout = self.scale, self.decoder.layout
        copy = self.decoder.backend.copy  # A decoder may work in place, or reuse its output.
        total = scale.cells(latent.shape[self.axis])
        margin = scale.cells(halo)
        end = min(stop + margin, total)
        # Rounded down to a cell's edge, which gives a causal encoder its single first frame.
        start = max(scale.input_length(first) // scale.input_step - margin, 0)
        extent = part(self.axis, start * scale.input_step, scale.input_length(end))
        output = layout.output.ours(decode(copy(layout.given.theirs(latent[extent]))))

        wanted = scale.output_length(stop) - scale.output_length(first)
        if scale.causal:  # The chunk's first cell is not like the others, so count from its end.
            after = scale.output_length(end) - scale.output_length(stop)
            skip = output.shape[self.axis] - after - wanted
        else:
            skip = scale.output_length(first - start)
        if skip < 0:  # With no halo, a causal decoder gives one frame for the first cell's several.
            padding = [output[part(self.axis, 0, 1)]] * -skip
            output, skip = self.decoder.backend.join([*padding, output], self.axis), 0
        return copy(output[part(self.axis, skip, None if stop == total else skip + wanted)])
