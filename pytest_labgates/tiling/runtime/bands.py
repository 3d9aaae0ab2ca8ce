"""The built-in tiling: bands of rows, or chunks of frames, each with a halo."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.runtime.axes import (
    AXIS_NAMES,
    AxisScale,
    Layout,
    as_given,
    axis_scale,
    ordered,
    part,
)
from pytest_labgates.tiling.runtime.backend import Backend
from pytest_labgates.tiling.runtime.decoder import Decode, Decoded, Decoder, Tiling
from pytest_labgates.tiling.runtime.pictures import dimensions


@dataclass(frozen=True)
class Bands:
    """Cuts one axis. Lengths and halos are in the input's own rows or frames."""

    layout: Layout
    backend: Backend
    axis: int
    scale: AxisScale

    @classmethod
    def along(cls, axis: int, decoder: Decoder, oneshot: Decoded) -> Bands:
        given, output, layout = oneshot.latent_shape, oneshot.values.shape, decoder.layout
        scale = axis_scale(given, output, axis, layout.encodes)
        # A strided decoder rounds an odd length up, and its bands can still be joined.
        if scale is None and not layout.encodes and output[axis] > given[axis]:
            scale = AxisScale(output[axis] // given[axis])
        if scale is None or axis not in layout.tileable:
            message = (
                f"turns {decoder.shown(given)} into {dimensions(oneshot.picture.shape)}, so it has "
                f"no {AXIS_NAMES[axis]}s that scale by a whole number. Check the latent's "
                "length, `direction` and `axes`, or give a `tiler`."
            )
            raise InputError("bad_setting", decoder.name, message)
        return cls(layout, decoder.backend, axis, scale)

    def tiling(self, length: int, halo: int) -> Tiling:
        name = f"tile_{AXIS_NAMES[self.axis]}s={length}"
        if length % self.scale.input_step:
            message = f"is no whole number of latent cells. Use a multiple of {self.scale.factor}."
            raise InputError("bad_setting", name, message)
        return Tiling(name, functools.partial(self._tiled, self.scale.cells(length), halo))

    def boundaries(self, length: int, total: int) -> list[int]:
        """Where in the output the bands of an input of `total` meet."""
        cells, end = self.scale.cells(length), self.scale.cells(total)
        return [self.scale.output_length(first) for first in range(cells, end, cells)]

    def _tiled(self, cells: int, halo: int, decode: Decode, latent: Any) -> Any:
        latent = ordered(latent, self.layout.given)
        total = self.scale.cells(latent.shape[self.axis])
        bands = [
            self._band(decode, latent, first, min(first + cells, total), halo)
            for first in range(0, total, cells)
        ]
        return as_given(self.backend.join(bands, self.axis), self.layout.output)

    def _band(self, decode: Decode, latent: Any, first: int, stop: int, halo: int) -> Any:
        """Decode the cells from `first` to `stop` with their halo, and crop the halo off."""
        scale, layout = self.scale, self.layout
        copy = self.backend.copy  # A decoder may work in place, or reuse its output.
        total = scale.cells(latent.shape[self.axis])
        margin = scale.cells(halo)
        end = min(stop + margin, total)
        # Rounded down to a cell's edge, which gives a causal encoder its single first frame.
        start = max(scale.input_length(first) // scale.input_step - margin, 0)
        extent = part(self.axis, start * scale.input_step, scale.input_length(end))
        output = ordered(decode(copy(as_given(latent[extent], layout.given))), layout.output)

        wanted = scale.output_length(stop) - scale.output_length(first)
        if scale.causal:  # The chunk's first cell is not like the others, so count from its end.
            after = scale.output_length(end) - scale.output_length(stop)
            skip = output.shape[self.axis] - after - wanted
        else:
            skip = scale.output_length(first - start)
        if skip < 0:  # With no halo, a causal decoder gives one frame for the first cell's several.
            padding = [output[part(self.axis, 0, 1)]] * -skip
            output, skip = self.backend.join([*padding, output], self.axis), 0
        return copy(output[part(self.axis, skip, None if stop == total else skip + wanted)])
