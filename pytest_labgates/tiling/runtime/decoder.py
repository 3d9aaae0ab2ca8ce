"""A decoder that records every tile that reaches it, and the built-in way to cut tiles."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped
from pytest_labgates.tiling.runtime import vae
from pytest_labgates.tiling.runtime.axes import (
    AXIS_NAMES,
    FRAMES,
    AxisScale,
    Layout,
    Shape,
    as_given,
    axis_scale,
    given_shape,
    ordered,
    ordered_shape,
    part,
)
from pytest_labgates.tiling.runtime.backend import Backend, pinned
from pytest_labgates.tiling.runtime.pictures import Array, Picture, as_picture, dimensions, is_array

Decode = Callable[..., Any]

_CHANNEL_MIXERS = ("post_quant_conv", "quant_conv")
"""A VAE's weights outside its network, which would spoil the positions that a stand-in reads."""


@dataclass(frozen=True)
class Tiling:
    """One way to decode a latent. Findings give `name` as their place."""

    name: str
    tiler: Callable[[Decode, Any], Any] = operator.call
    setting: Mapping[str, Any] | None = None
    """The entry of `tile_settings` by which a VAE tiles itself."""


@dataclass(frozen=True)
class Call:
    """A tile that reached the decoder, and what came back. Shapes are BCTHW."""

    shape: Shape
    output_shape: Shape
    arguments: int
    """How many arguments came with the tile."""
    extras: int | None
    """If a tuple came back, how many items followed the picture, such as a cache."""
    output_device: str | None
    """Where the picture was, if it was a tensor. A decoder may end in `.cpu()` or `.numpy()`."""


@dataclass(frozen=True)
class Decoded:
    latent_shape: Shape
    picture: Picture
    calls: Sequence[Call]

    @property
    def values(self) -> Array:
        return self.picture.ordered

    @functools.cached_property
    def longest(self) -> dict[int, int]:
        """For each axis, the most that the decoder was given at once."""
        return {axis: max((c.shape[axis] for c in self.calls), default=0) for axis in AXIS_NAMES}

    def copy(self) -> Decoded:
        return replace(self, picture=replace(self.picture, values=self.picture.values.copy()))

    def cut_axes(self, oneshot: Decoded) -> list[int]:
        """The axes along which the decoder was given less than in the one-shot decode."""
        cut = {axis for call in self.calls for axis in oneshot.axes_longer_than(call)}
        if self.longest[FRAMES] >= oneshot.longest[FRAMES]:
            cut.discard(FRAMES)  # Some VAEs always feed their network a few frames at a time.
        return [axis for axis in AXIS_NAMES if axis in cut]

    def was_tiled(self, oneshot: Decoded) -> bool:
        """Whether the decoder ran, and was always given less than in the one-shot decode."""
        return bool(self.calls) and all(map(oneshot.axes_longer_than, self.calls))

    def axes_longer_than(self, call: Call) -> list[int]:
        return [axis for axis in AXIS_NAMES if call.shape[axis] < self.longest[axis]]

    @property
    def had_whole_frames(self) -> bool:
        """Whether each call had whole frames, by size: a VAE may fold pixels into channels."""
        shapes = [self.latent_shape, *(call.shape for call in self.calls)]
        whole, *sizes = (math.prod(shape[1:]) // shape[FRAMES] for shape in shapes)
        return min(sizes, default=0) >= whole


@dataclass(frozen=True)
class Decoder:
    """`model` is what the factory returned: a callable, a torch module or a diffusers VAE.

    Latents go in as BCTHW, whatever the `layout`.
    """

    name: str
    model: Any
    backend: Backend
    layout: Layout
    tiles_itself: bool = False
    """Whether the tiles are those that a VAE gives to its own network."""
    stand_in: Decode | None = None
    """Takes the place of the network, weights and all."""

    def run(self, tiling: Tiling, latent: Array) -> Decoded:
        """The picture may share a buffer that the decoder or the tiler reuses."""
        with self.session(tiling) as (decode, calls):
            output = tiling.tiler(decode, self.native(latent))
        picture = as_picture(output, tiling.name).in_order(self.layout.output, tiling.name)
        return Decoded(latent.shape, picture, calls)

    def oneshot(self, latent: Array) -> Decoded:
        return self.run(Tiling(self.name), latent).copy()

    def oneshot_if_taken(self, latent: Array) -> Decoded | None:
        """None if the decoder refuses a latent of this size."""
        try:
            return self.oneshot(latent)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return None

    def native(self, latent: Array) -> Any:
        """A copy of the latent as the lab's code takes it."""
        return self.backend.array(as_given(latent, self.layout.given))

    def shown(self, latent_shape: Shape) -> str:
        """A latent's size as the lab knows it."""
        return dimensions(given_shape(latent_shape, self.layout.given))

    @contextmanager
    def session(self, tiling: Tiling) -> Iterator[tuple[Decode, list[Call]]]:
        """The `decode` that the tiler is given, and the list in which its tiles are noted."""
        calls: list[Call] = []
        model, encodes = self.model, self.layout.encodes
        whole = getattr(model, "encode" if encodes else "decode", model)
        network = getattr(model, "encoder" if encodes else "decoder", None)
        with ExitStack() as stack:
            if self.backend.uses_torch:
                stack.enter_context(pinned())
            stack.enter_context(self.backend.pinned_in_thread())
            if vae.is_vae(model):
                whole = functools.partial(vae.encode if encodes else vae.decode, model)
                attributes = vae.attributes_for(model, tiling.setting, tiling.name)
                stack.enter_context(vae.overridden(model, attributes))
            if self.tiles_itself and network is not None:
                forwards = {network: self._watched(network.forward, calls)}
                for name in _CHANNEL_MIXERS if self.stand_in else ():
                    if (mixer := getattr(model, name, None)) is not None:
                        forwards[mixer] = lambda tile: tile
                for module, forward in forwards.items():
                    stack.enter_context(vae.overridden(module, {"forward": forward}))
            else:
                whole = self._watched(whole, calls)
            yield functools.partial(self._decode, whole), calls

    def _watched(self, real: Decode, calls: list[Call]) -> Decode:
        network = self.stand_in or real

        def watched(tile: Any, *arguments: Any, **options: Any) -> Any:
            shape = ordered_shape(tile.shape, self.layout.given)
            output = network(tile, *arguments, **options)
            first, extras = output, None
            if isinstance(output, tuple) and output:
                first, extras = output[0], len(output) - 1
            output_shape = ordered_shape(first.shape if is_array(first) else (), self.layout.output)
            device = str(first.device) if hasattr(first, "detach") else None
            calls.append(Call(shape, output_shape, len(arguments) + len(options), extras, device))
            return output

        return watched

    def _decode(self, whole: Decode, tile: Any, *arguments: Any, **options: Any) -> Any:
        """A loop that works in NumPy may drive a torch decoder, and gets NumPy back."""
        if self.backend.uses_torch and isinstance(tile, np.ndarray):
            output = self._decode(whole, self.backend.array(tile), *arguments, **options)
            return as_picture(output, self.name).values
        return whole(tile, *arguments, **options)


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(word in str(error) for word in words)


def described(error: BaseException) -> str:
    return clipped(f"{type(error).__name__}: {error}", 160)


@dataclass(frozen=True)
class Bands:
    """Cuts rows or frames. Lengths and halos are in the input's own rows or frames."""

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
