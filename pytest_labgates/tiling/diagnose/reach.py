"""How far a decoder reaches along an axis, and which of its modules reach everywhere.

NaN survives nearly all arithmetic, so a latent row of it marks every value that depends on the row.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.tiling.runtime.axes import (
    BATCH,
    FRAMES,
    AxisScale,
    axis_scale,
    part,
    resized,
)
from pytest_labgates.tiling.runtime.decoder import Decoded, Decoder
from pytest_labgates.tiling.runtime.pictures import Array, random_latent

PROBE_CELLS = 96
"""Long enough to tell a deep stack of convolutions from a global module."""
PROBE_WIDTH, PROBE_FRAMES = 8, 3
"""The cells of the other axes, which keep the probe cheap."""


@dataclass(frozen=True)
class Reach:
    """`length` is in rows, columns or frames of the input: None if unbounded or not measurable."""

    length: int | None = None
    unbounded: bool = False
    nonlocal_modules: Sequence[str] = ()


def reach_of(decoder: Decoder, oneshot: Decoded, axis: int, scale: AxisScale) -> Reach:
    try:
        probe = _probe(decoder, oneshot, axis, scale)
        middle = PROBE_CELLS // 2
        cells = _marked_cells(_decode_poisoned(decoder, probe, axis, scale, middle), axis, scale)
        if not cells.size:  # The decoder wipes NaN out, as one that returns integers does.
            return Reach()
        if cells[0] > 0 and cells[-1] < PROBE_CELLS - 1:
            return Reach(int(np.abs(cells - middle).max()) * scale.input_step)
        return Reach(None, True, _nonlocal_modules(decoder, probe, axis, scale))
    except Exception:  # A decoder may refuse NaN or the probe's size. The verdict stands without.
        return Reach()


def wraps(decoder: Decoder, oneshot: Decoded, axis: int, scale: AxisScale) -> bool:
    """Whether a decoder of bounded reach reads one end of an axis at the other."""
    probe = _probe(decoder, oneshot, axis, scale)
    for end in (0, PROBE_CELLS - 1):
        cells = _marked_cells(_decode_poisoned(decoder, probe, axis, scale, end), axis, scale)
        if (np.abs(cells - end) > PROBE_CELLS // 2).any():
            return True
    return False


def _probe(decoder: Decoder, oneshot: Decoded, axis: int, scale: AxisScale) -> Array:
    shape, output = oneshot.latent_shape, oneshot.values.shape
    for other in decoder.layout.tileable:
        if other_scale := axis_scale(shape, output, other, decoder.layout.encodes):
            most = other_scale.input_length(PROBE_FRAMES if other == FRAMES else PROBE_WIDTH)
            shape = resized(shape, {other: min(shape[other], most)})
    return random_latent(resized(shape, {BATCH: 1, axis: scale.input_length(PROBE_CELLS)}), 0)


def _decode_poisoned(
    decoder: Decoder, probe: Array, axis: int, scale: AxisScale, cell: int
) -> Array:
    poisoned = probe.copy()
    poisoned[part(axis, scale.input_length(cell), scale.input_length(cell + 1))] = np.nan
    with np.errstate(all="ignore"):
        return decoder.oneshot(poisoned).values


def _marked_cells(picture: Array, axis: int, scale: AxisScale) -> Array:
    marked = np.moveaxis(np.isnan(picture), axis, 0).reshape(picture.shape[axis], -1).any(axis=1)
    ends = [scale.output_length(cell + 1) for cell in range(PROBE_CELLS)]
    return np.searchsorted(ends, np.flatnonzero(marked), side="right")


def _nonlocal_modules(decoder: Decoder, probe: Array, axis: int, scale: AxisScale) -> list[str]:
    if not hasattr(decoder.model, "named_modules"):
        return []
    tracer = _Tracer({module: name for name, module in decoder.model.named_modules()}, axis - 5)
    with ExitStack() as hooks:
        for module in tracer.names:
            hooks.enter_context(module.register_forward_pre_hook(tracer.enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(tracer.leave))
        _decode_poisoned(decoder, probe, axis, scale, cell=0)
    return list(dict.fromkeys(tracer.culprits))


class _Tracer:
    """Names each module that turns a little NaN into nothing but NaN, and then undoes the spread.

    So one decode finds them all, and a block is not blamed for what a module inside it did.
    """

    def __init__(self, names: dict[Any, str], axis: int) -> None:
        self._axis = axis
        self.names = names
        self.culprits: list[str] = []
        self._inputs: list[Any] = []

    def enter(self, module: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        tensors = [value for value in (*arguments, *options.values()) if hasattr(value, "isnan")]
        self._inputs.append(tensors[0].isnan() if tensors else None)

    def leave(self, module: Any, arguments: object, output: Any) -> Any:
        import torch

        marked = self._inputs.pop()
        first = output[0] if isinstance(output, tuple) and output else output
        if marked is None or not isinstance(first, torch.Tensor):
            return None
        if not 0 < marked.count_nonzero() < marked.numel() or not first.isnan().all():
            return None
        self.culprits.append(f"{self.names[module] or 'the decoder'} ({type(module).__name__})")
        healed = torch.from_numpy(random_latent(tuple(first.shape), seed=0)).to(first)
        if healed.shape == marked.shape:
            healed[marked] = torch.nan
        elif healed.ndim >= 4 and healed.shape[self._axis] > 1:
            healed.select(self._axis, 0).fill_(torch.nan)
        return (healed, *output[1:]) if isinstance(output, tuple) else healed
