"""Turn the lab's arrays into the channels-first order in which the gates work, and back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.tiling.runtime.axes import Shape, has_frames, scale_between


@dataclass(frozen=True)
class Order:
    """How the lab keeps an array. By default, as the gates do."""

    channels_go_to: int | None = None
    """Where its last axis belongs, if that holds the channels."""
    lacks_batch: bool = False
    """ComfyUI keeps the video of a (1, C, T, H, W) latent as (T, H, W, C)."""

    def ours(self, array: Any) -> Any:
        if self.channels_go_to is None or array.ndim < -self.channels_go_to:
            return array
        moved = _moved(array, -1, self.channels_go_to)
        return moved[None] if self.lacks_batch else moved

    def theirs(self, array: Any) -> Any:
        if self.channels_go_to is None:
            return array
        return _moved(array[0] if self.lacks_batch else array, self.channels_go_to, -1)

    def our_shape(self, shape: Shape) -> Shape:
        if self.channels_go_to is None:
            return tuple(shape)
        return tuple(self.ours(np.broadcast_to(0, shape)).shape)


@dataclass(frozen=True)
class Layout:
    """The order of a decoder's input and of its output."""

    given: Order = Order()
    output: Order = Order()
    encodes: bool = False
    video: bool | None = None
    """None leaves it to the shapes."""

    def is_video(self, given: Shape, output: Shape) -> bool:
        if min(len(given), len(output)) < 4:
            return False
        if self.video is not None:
            return self.video
        return has_frames(given, output) if self.encodes else has_frames(output, given)


def looks_channels_last(shape: Shape) -> bool:
    """Read channels first, it would be a strip of 3 or 4 columns with many channels or frames."""
    return len(shape) >= 3 and shape[-1] in (3, 4) and min(shape[-3:-1]) >= 16


def saved_order(axes: int) -> Order:
    """For a channels-last picture with no latent: (H, W, C), (B, H, W, C) or (B, T, H, W, C)."""
    if axes < 3:
        return Order()
    return Order(-4 if axes > 4 else -3)


def channels_last_layout(given: Shape, output: Shape, encodes: bool) -> Layout:
    """The reading of a channels-last picture and its latent in which they scale most evenly."""
    picture, latent = (given, output) if encodes else (output, given)
    usual = saved_order(len(picture))
    pairs = [(usual, Order()), (usual, usual)]
    if len(picture) == 4 and len(latent) == 5:
        pairs = [(Order(-4, lacks_batch=True), Order())]
    elif len(picture) == 4:
        pairs.append((Order(-4), Order()))

    def layout_of(picture_order: Order, latent_order: Order) -> Layout:
        video = picture_order.channels_go_to == -4
        if encodes:
            return Layout(picture_order, latent_order, encodes, video)
        return Layout(latent_order, picture_order, encodes, video)

    def unevenness(layout: Layout) -> int:
        """0 if rows and columns scale alike, 1 if they differ, and 2 if they do not scale."""
        shapes = layout.given.our_shape(given), layout.output.our_shape(output)
        scale = scale_between(*shapes, bool(layout.video), encodes)
        return 2 if scale is None else int(scale.rows != scale.columns)

    return min((layout_of(*pair) for pair in pairs), key=unevenness)


def _moved(array: Any, source: int, target: int) -> Any:
    if isinstance(array, np.ndarray):
        return np.moveaxis(array, source, target)
    return array.movedim(source, target)
