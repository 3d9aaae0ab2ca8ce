"""Latents that spell out positions, and a decoder that does nothing but enlarge them.

Such a decoder is perfectly local, so whatever a tiler does to its picture is the tiler's doing.
The stand-in for an encoder keeps one pixel of each cell.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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

Extent = tuple[int, int]
"""A tile's first and last position along an axis, counted from 1."""


@dataclass(frozen=True)
class Probe:
    """A latent whose channels take turns at counting rows, columns, frames or items, from 1."""

    shape: Shape
    axes: Sequence[int]
    """The axis that channel 0 counts, then that of channel 1, and so on."""

    @classmethod
    def of(cls, shape: Shape, first_axis: int = ROWS) -> Probe:
        """A still picture's one frame is counted too, which sets its third channel apart."""
        axes = (ROWS, COLUMNS, FRAMES)
        first = axes.index(first_axis)
        return cls(shape, axes[first:] + axes[:first])

    @property
    def unit(self) -> float:
        """The step between positions: a power of two, so exact, and within a VAE's ±1."""
        return 1 / (1 << max(self.shape[BATCH], *self.shape[FRAMES:]).bit_length())

    def axis_of(self, channel: int) -> int:
        return self.axes[channel % len(self.axes)]

    def shade(self, extent: Extent) -> float:
        """Later tiles are lighter."""
        return sum(extent) / 2 * self.unit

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

    def probes(self, shape: Shape) -> Iterator[Probe]:
        """Enough latents of this shape for each axis to be counted in some channel."""
        channels = min(shape[CHANNELS], self.outer_scale.channels)
        yield from (Probe.of(shape, axis) for axis in self.real.layout.tileable[::channels])
        if shape[BATCH] > 1:  # Frames are counted too, by which a causal network knows the first.
            yield Probe(shape, (BATCH, FRAMES))


@dataclass(frozen=True)
class Network:
    """The stand-in for one probe. It notes where each tile lies, and may paint it in one shade."""

    stand_in: StandIn
    probe: Probe
    paints: bool = False
    extents: dict[int, set[Extent]] = field(default_factory=lambda: defaultdict(set))
    """For each axis that the probe counts."""

    @property
    def decoder(self) -> Decoder:
        """The subject's decoder in float32, with this in its network's place."""
        backend = dataclasses.replace(self.stand_in.real.backend, dtype="float32")
        return dataclasses.replace(self.stand_in.real, backend=backend, stand_in=self)

    def __call__(self, tile: Any, *arguments: Any, **options: Any) -> Any:
        scale, layout = self.stand_in.scale, self.stand_in.real.layout
        given, made = self.stand_in.axes_of(tile.ndim)
        values = ordered(as_picture(tile, "a tile").values, given)
        # Wan 2.2 folds each patch of pixels into channels before its encoder. Keep one of each.
        values = values[:, :: max(values.shape[CHANNELS] // self.probe.shape[CHANNELS], 1)]
        single_first_frame = scale.causal and (not self.stand_in.streams or self._begins(values))
        extents = self._noted(values)
        if self.paints:
            shades = np.array([self.probe.shade(extent) for extent in extents], np.float32)
            values = np.broadcast_to(shades.reshape(-1, 1, 1, 1, 1), values.shape)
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

    def _noted(self, values: Array) -> list[Extent]:
        """Each item along the first axis. A tiler may stack tiles, and may pad them with zeros."""
        counts, unit = values[:, : len(self.probe.axes)], self.probe.unit
        is_position, space = (counts > 0) & (counts < 1), (FRAMES, ROWS, COLUMNS)
        firsts = counts.min(space, where=is_position, initial=1).tolist()
        lasts = counts.max(space, where=is_position, initial=0).tolist()
        items = [
            [(round(min(ends) / unit), round(ends[1] / unit)) for ends in zip(*item, strict=True)]
            for item in zip(firsts, lasts, strict=True)
        ]
        for item in items:
            for axis, extent in zip(self.probe.axes, item, strict=False):
                self.extents[axis].add(extent)
        return [item[0] for item in items]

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
