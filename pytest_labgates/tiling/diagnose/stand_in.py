"""Latents that spell out positions, and a decoder that does nothing but enlarge them.

Such a decoder is perfectly local, so whatever a tiler does to its picture is the tiler's doing.
The stand-in for an encoder keeps one pixel of each cell.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.tiling.runtime.axes import (
    BATCH,
    CHANNELS,
    COLUMNS,
    FRAMES,
    ROWS,
    Scale,
    Shape,
    as_given,
    fitting,
    ordered,
    part,
    resized,
    scale_between,
)
from pytest_labgates.tiling.runtime.backend import Backend
from pytest_labgates.tiling.runtime.decoder import Decoded, Decoder
from pytest_labgates.tiling.runtime.pictures import Array, as_picture

BYTE_LEVELS = 256
"""The stand-in for a uint8 decoder multiplies its values, which are under 1, by this."""


@dataclass(frozen=True)
class Probe:
    """A latent whose channels take turns at counting rows, columns, frames or items, from 1."""

    shape: Shape
    axes: Sequence[int]
    """The axis that channel 0 counts, then that of channel 1, and so on."""

    @property
    def unit(self) -> float:
        """The step between positions: a power of two, so exact, and within a VAE's ±1."""
        return 1 / (1 << max(self.shape[BATCH], *self.shape[FRAMES:]).bit_length())

    def axis_of(self, channel: int) -> int:
        return self.axes[channel % len(self.axes)]

    def values(self) -> Array:
        latent = np.empty(self.shape, np.float32)
        for channel in range(self.shape[CHANNELS]):
            axis = self.axis_of(channel)
            positions = np.arange(1, self.shape[axis] + 1) * self.unit
            latent[:, channel : channel + 1] = positions.reshape(-1, *[1] * (COLUMNS - axis))
        return latent


@dataclass(frozen=True)
class StandIn:
    """What shapes the real network makes of its tiles, learnt from watching it."""

    real: Decoder
    scale: Scale
    """Of the network."""
    outer_scale: Scale
    """Of the whole decoder. A VAE may fold patches, or drop frames, outside its network."""
    streams: bool
    """Whether only a video's first frame is single, instead of each chunk's first."""
    rounds_down: bool
    """Whether an encoder drops the pixels that do not fill a cell."""
    extras: Mapping[int, int | None]
    """By the number of further arguments: how many items follow the picture in a tuple. A number
    that was never seen is taken to give what no arguments give."""
    output: Backend
    """The kind of array that the network gives: uint8 if the real one does, and else float32."""

    @classmethod
    def learnt_from(
        cls, real: Decoder, oneshot: Decoded, tiled: Sequence[Decoded]
    ) -> StandIn | None:
        """None unless the network scales by whole numbers."""
        if not oneshot.calls:
            return None
        given, output = oneshot.calls[0].shape, oneshot.calls[0].output_shape
        # With `enable_slicing`, a VAE decodes the items of a batch one after the other.
        slices = max(oneshot.latent_shape[BATCH] // given[BATCH], 1)
        chunks = oneshot.calls[: math.ceil(len(oneshot.calls) / slices)]
        given = resized(given, {FRAMES: sum(call.shape[FRAMES] for call in chunks)})
        output = resized(output, {FRAMES: sum(call.output_shape[FRAMES] for call in chunks)})
        scale = scale_between(given, output, real.layout.encodes)
        if scale is None:
            return None

        calls = [call for decoded in (oneshot, *tiled) for call in decoded.calls]
        cells_and_frames = [sorted((c.shape[FRAMES], c.output_shape[FRAMES])) for c in calls]
        streams = scale.causal and any(
            frames == cells * scale.frames for cells, frames in cells_and_frames
        )
        rounds_down = scale.shrinks and any(
            output[axis] * scale.along(axis).factor < given[axis] for axis in (ROWS, COLUMNS)
        )
        extras = {call.arguments: call.extras for call in calls}
        shapes = oneshot.latent_shape, oneshot.values.shape
        outer_scale = scale_between(*shapes, scale.shrinks) or scale
        device = oneshot.calls[0].output_device
        gives_bytes = oneshot.picture.dtype == "uint8" and not real.tiles_itself
        backend = Backend(bool(device), "uint8" if gives_bytes else "float32", device or "cpu")
        return cls(real, scale, outer_scale, streams, rounds_down, extras, backend)

    @property
    def gives_bytes(self) -> bool:
        return self.output.dtype == "uint8"

    def in_probe_units(self, picture: Array) -> Array:
        """A picture from the stand-in, on the scale of the probe that it was made from."""
        return picture / np.float32(BYTE_LEVELS) if self.gives_bytes else picture

    def axes_of(self, count: int) -> tuple[str, str]:
        """The order of a tile with so many axes, and of its picture. A VAE may reshape its own."""
        layout = self.real.layout
        given = fitting(layout.given, count)
        return given, layout.output if given == layout.given else given

    def probe(self, shape: Shape, first_axis: int = ROWS) -> Probe:
        """A still picture's one frame is counted too, which sets its third channel apart."""
        axes = (ROWS, COLUMNS, FRAMES)
        first = axes.index(first_axis)
        return Probe(shape, axes[first:] + axes[:first])

    def probes(self, shape: Shape) -> Iterator[Probe]:
        """Enough latents of this shape for each axis to be counted in some channel."""
        channels = min(shape[CHANNELS], self.outer_scale.channels)
        yield from (self.probe(shape, axis) for axis in self.real.layout.tileable[::channels])
        if shape[BATCH] > 1:  # Frames are counted too, by which a causal network knows the first.
            yield Probe(shape, (BATCH, FRAMES))

    def decoder_for(self, probe: Probe, extents: list[Extent] | None = None) -> Decoder:
        """The subject's decoder in float32, with the stand-in for its network.

        With `extents`, each tile is painted in one shade, and is noted there.
        """
        backend = dataclasses.replace(self.real.backend, dtype="float32")
        network = _Network(self, probe, extents)
        return dataclasses.replace(self.real, backend=backend, stand_in=network)


@dataclass(frozen=True, order=True)
class Extent:
    """A tile by its first and last position along the probe's first axis, counted from 1."""

    first: int
    last: int

    def shade(self, probe: Probe) -> float:
        """Later tiles are lighter."""
        return (self.first + self.last) / 2 * probe.unit


@dataclass(frozen=True)
class _Network:
    stand_in: StandIn
    probe: Probe
    extents: list[Extent] | None

    def __call__(self, tile: Any, *arguments: Any, **options: Any) -> Any:
        scale, layout = self.stand_in.scale, self.stand_in.real.layout
        given, made = self.stand_in.axes_of(tile.ndim)
        values = ordered(as_picture(tile, "a tile").values, given)
        # Wan 2.2 folds each patch of pixels into channels before its encoder. Keep one of each.
        values = values[:, :: max(values.shape[CHANNELS] // self.probe.shape[CHANNELS], 1)]
        single_first_frame = scale.causal and (not self.stand_in.streams or self._begins(values))
        if self.extents is not None:
            values = self._painted(values, self.extents)
        values = values.take(np.arange(scale.channels) % values.shape[CHANNELS], CHANNELS)
        for axis in reversed(layout.tileable):
            values = self._scaled(values, axis, causal=axis == FRAMES and single_first_frame)
        if self.stand_in.gives_bytes:
            values = values * BYTE_LEVELS
        output = self.stand_in.output.array(as_given(values, made))
        known = self.stand_in.extras
        extras = known.get(len(arguments) + len(options), known.get(0))
        return output if extras is None else (output, *({} for _ in range(extras)))

    def _begins(self, values: Array) -> bool:
        """Whether the tile holds the video's first frame."""
        for channel in range(values.shape[CHANNELS]):
            if self.probe.axis_of(channel) == FRAMES:
                return bool(values[:, channel, 0].max() <= self.probe.unit)
        return True

    def _painted(self, values: Array, extents: list[Extent]) -> Array:
        """A tiler may pad its tiles with zeros, and may stack several in a batch."""
        painted = np.empty_like(values)
        for item in range(len(values)):
            positions = values[item, 0] / self.probe.unit
            last = positions.max()
            first = positions.min(where=positions > 0, initial=last)
            extents.append(Extent(round(first), round(last)))
            painted[item] = extents[-1].shade(self.probe)
        return painted

    def _scaled(self, values: Array, axis: int, causal: bool) -> Array:
        factor, length = self.stand_in.scale.along(axis).factor, values.shape[axis]
        if not self.stand_in.scale.shrinks:
            enlarged = values.repeat(factor, axis)
            return enlarged[part(axis, factor - 1, None)] if causal else enlarged
        if axis == FRAMES:  # A cell is known by its last frame, so that chunks agree on it.
            first = 0 if causal else min(factor, length) - 1
            return values.take(np.arange(first, length, factor), axis)
        stop = length - factor + 1 if self.stand_in.rounds_down else length
        return values.take(np.arange(0, stop, factor), axis)
