"""A decoder that is ready to run, with a record of every tile that reaches it."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped
from pytest_labgates.tiling.runtime import vae
from pytest_labgates.tiling.runtime.axes import FRAMES, Shape, channel_axis, tileable_axes
from pytest_labgates.tiling.runtime.backend import Backend
from pytest_labgates.tiling.runtime.channel_order import Layout
from pytest_labgates.tiling.runtime.pictures import Array, Picture, as_picture, is_array

Decode = Callable[..., Any]

_DEVICE_CLASH = re.compile(r"same device|expected device|cuda\.\w+Tensor|CUDA\w+Type")
"""How torch words weights and an input that are on different devices."""


def _in_one_piece(decode: Decode, latent: Any) -> Any:
    return decode(latent)


@dataclass(frozen=True)
class Tiling:
    """One way to decode a latent. Findings give `name` as their place."""

    name: str
    tiler: Callable[[Decode, Any], Any] = _in_one_piece
    attributes: Mapping[str, Any] | None = None
    """What to set on a VAE so that it tiles by itself."""


@dataclass(frozen=True)
class Call:
    """A tile that reached the decoder, and what came back."""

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
    video: bool

    def longest(self, axis: int) -> int:
        """The most that the decoder was given at once along an axis."""
        return max((call.shape[axis] for call in self.calls if len(call.shape) >= -axis), default=0)

    def cut_axes(self, oneshot: Decoded) -> list[int]:
        """The axes along which the decoder was given less than in the one-shot decode."""
        cut = {axis for call in self.calls for axis in oneshot.axes_longer_than(call)}
        if self.longest(FRAMES) >= oneshot.longest(FRAMES):
            cut.discard(FRAMES)  # Some VAEs always feed their network a few frames at a time.
        return [axis for axis in tileable_axes(oneshot.video) if axis in cut]

    def was_tiled(self, oneshot: Decoded) -> bool:
        """Whether the decoder ran, and was always given less than in the one-shot decode."""
        return bool(self.calls) and all(map(oneshot.axes_longer_than, self.calls))

    def axes_longer_than(self, call: Call) -> list[int]:
        axes = [axis for axis in tileable_axes(self.video) if len(call.shape) >= -axis]
        return [axis for axis in axes if call.shape[axis] < self._extent[axis]]

    @functools.cached_property
    def _extent(self) -> dict[int, int]:
        return {axis: self.longest(axis) for axis in tileable_axes(self.video)}

    @property
    def had_whole_frames(self) -> bool:
        """Whether each call had whole frames, by size: a VAE may fold pixels into channels."""

        def frame_size(shape: Shape) -> int:
            return shape[channel_axis(self.video)] * math.prod(shape[-2:])

        whole = frame_size(self.latent_shape)
        return bool(self.calls) and all(frame_size(call.shape) >= whole for call in self.calls)

    @property
    def largest_tile(self) -> Shape | None:
        return max((call.shape for call in self.calls), key=math.prod, default=None)


@dataclass(frozen=True)
class Decoder:
    """`model` is what the factory returned: a callable, a torch module or a diffusers VAE.

    Latents and pictures go in and come out channels first, whatever the `layout`.
    """

    name: str
    model: Any
    backend: Backend
    layout: Layout
    tiles_itself: bool = False
    """Whether the tiles are those that a VAE gives to its own network."""
    was_placed: bool = True
    """Whether the model was moved to the device, or its factory was told the device."""
    stand_in: Decode | None = None
    """Takes the place of the network, weights and all."""

    def run(self, tiling: Tiling, latent: Array) -> Decoded:
        with self.session(tiling) as (decode, calls):
            output = tiling.tiler(decode, self.native(latent))
        picture = self.picture_of(output, tiling.name)
        video = self.layout.is_video(latent.shape, picture.shape)
        return Decoded(latent.shape, picture, calls, video)

    def oneshot(self, latent: Array) -> Decoded:
        """Decode in one piece. The picture is copied, since a decoder may reuse its buffer."""
        try:
            decoded = self.run(Tiling(self.name), latent)
        except NotImplementedError as error:
            if not self.tiles_itself:
                raise
            message = (
                f"{type(self.model).__name__} does not run with its tiling off "
                f"({clipped(str(error))}), so there is nothing to compare its tiles with. Save "
                "pictures from two tile sizes, and give them as `tiled` and `oneshot`."
            )
            raise InputError("bad_setting", self.name, message) from None
        return dataclasses.replace(decoded, picture=decoded.picture.copy())

    def native(self, latent: Array) -> Any:
        """A copy of the latent as the lab's code takes it."""
        return self.backend.array(self.layout.given.theirs(latent))

    def picture_of(self, output: Any, where: str) -> Picture:
        picture = as_picture(output, where)
        return Picture(self.layout.output.ours(picture.values), picture.dtype)

    @contextmanager
    def session(self, tiling: Tiling) -> Iterator[tuple[Decode, list[Call]]]:
        """The `decode` that the tiler is given, and the list in which its tiles are noted."""
        calls: list[Call] = []
        whole, network = self._whole(), None
        with ExitStack() as stack:
            stack.enter_context(self.backend.pinned())
            if vae.is_vae(self.model):
                switches = dict.fromkeys(vae.tiling_switches(self.model), False)
                stack.enter_context(vae.overridden(self.model, tiling.attributes or switches))
            if self.tiles_itself:
                network = vae.network_of(self.model, self.layout.encodes)
            if network is None:
                whole = self._watched(whole, calls)
            else:
                forward = self._watched(network.forward, calls)
                keep_weights = self.stand_in is None
                stack.enter_context(vae.rewired(self.model, network, forward, keep_weights))
            yield functools.partial(self._decode, whole), calls

    def _whole(self) -> Decode:
        encodes = self.layout.encodes
        if vae.is_vae(self.model):
            return functools.partial(vae.encode if encodes else vae.decode, self.model)
        method: Decode = getattr(self.model, "encode" if encodes else "decode", self.model)
        return method

    def _watched(self, real: Decode, calls: list[Call]) -> Decode:
        network = self.stand_in or real

        def watched(tile: Any, *arguments: Any, **options: Any) -> Any:
            shape = self.layout.given.our_shape(tile.shape)
            output = network(tile, *arguments, **options)
            first, extras = output, None
            if isinstance(output, tuple) and output:
                first, extras = output[0], len(output) - 1
            output_shape = self.layout.output.our_shape(first.shape) if is_array(first) else ()
            device = str(first.device) if hasattr(first, "detach") else None
            calls.append(Call(shape, output_shape, len(arguments) + len(options), extras, device))
            return output

        return watched

    def _decode(self, whole: Decode, tile: Any, *arguments: Any, **options: Any) -> Any:
        """A loop that works in NumPy may drive a torch decoder, and gets NumPy back."""
        if self.backend.uses_torch and isinstance(tile, np.ndarray):
            output = self._decode(whole, self.backend.array(tile), *arguments, **options)
            return as_picture(output, self.name).values
        try:
            return whole(tile, *arguments, **options)
        except RuntimeError as error:
            if self.was_placed or not _DEVICE_CLASH.search(str(error)):
                raise
            message = (
                f"returns no torch module, so it could not be moved to {self.backend.device} "
                f"({clipped(str(error), 120)}). Give the factory a parameter `device` and put the "
                "weights there, or name the one device that they are on in `devices`."
            )
            raise InputError("bad_code", self.name, message) from None
