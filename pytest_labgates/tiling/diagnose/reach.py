"""How far a decoder reaches along an axis, and which of its modules reach everywhere.

NaN survives nearly all arithmetic, so a latent row of it marks every value that depends on the row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.tiling.runtime.axes import (
    BATCH,
    FRAMES,
    AxisScale,
    Shape,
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
    wraps: bool = False
    """Whether one end of the axis reaches the other, as under circular padding."""


def reach_of(decoder: Decoder, oneshot: Decoded, axis: int, scale: AxisScale) -> Reach:
    shape = resized(_narrow(decoder, oneshot), {BATCH: 1, axis: scale.input_length(PROBE_CELLS)})
    middle, last = PROBE_CELLS // 2, PROBE_CELLS - 1

    def reached_from(cell: int) -> Array:
        """The cells whose pixels are NaN if this one is."""
        latent = random_latent(shape, seed=0)
        latent[part(axis, scale.input_length(cell), scale.input_length(cell + 1))] = np.nan
        with np.errstate(all="ignore"):
            marked = np.isnan(decoder.oneshot(latent).values)
        ends = [scale.output_length(cell + 1) for cell in range(PROBE_CELLS)]
        positions = np.flatnonzero(marked.any(tuple(other for other in range(5) if other != axis)))
        return np.searchsorted(ends, positions, side="right")

    try:
        cells = reached_from(middle)
        if not cells.size:  # The decoder wipes NaN out, as one that returns integers does.
            return Reach()
        if cells[0] > 0 and cells[-1] < last:
            wraps = any((np.abs(reached_from(end) - end) > middle).any() for end in (0, last))
            return Reach(int(np.abs(cells - middle).max()) * scale.input_step, wraps=wraps)
        modules = decoder.model.named_modules() if hasattr(decoder.model, "named_modules") else ()
        tracer = _Tracer({module: name for name, module in modules}, axis - 5)
        return Reach(None, True, tracer.culprits_in(lambda: reached_from(0)))
    except Exception:  # A decoder may refuse NaN or the probe's size. The verdict stands without.
        return Reach()


def _narrow(decoder: Decoder, oneshot: Decoded) -> Shape:
    shape, output = oneshot.latent_shape, oneshot.values.shape
    for axis in decoder.layout.tileable:
        if scale := axis_scale(shape, output, axis, decoder.layout.encodes):
            most = scale.input_length(PROBE_FRAMES if axis == FRAMES else PROBE_WIDTH)
            shape = resized(shape, {axis: min(shape[axis], most)})
    return shape


class _Tracer:
    """Names each module that turns a little NaN into nothing but NaN, and then undoes the spread.

    So one decode finds them all, and a block is not blamed for what a module inside it did.
    """

    def __init__(self, names: dict[Any, str], axis: int) -> None:
        self._names, self._axis = names, axis
        self._culprits: list[str] = []
        self._inputs: list[Any] = []

    def culprits_in(self, decode: Callable[[], object]) -> list[str]:
        with ExitStack() as hooks:
            for module in self._names:
                hooks.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(self._leave))
            decode()
        return list(dict.fromkeys(self._culprits))

    def _enter(self, module: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        tensors = [value for value in (*arguments, *options.values()) if hasattr(value, "isnan")]
        self._inputs.append(tensors[0].isnan() if tensors else None)

    def _leave(self, module: Any, arguments: object, output: Any) -> Any:
        import torch

        marked = self._inputs.pop()
        first = output[0] if isinstance(output, tuple) and output else output
        if marked is None or not isinstance(first, torch.Tensor):
            return None
        if not 0 < marked.count_nonzero() < marked.numel() or not first.isnan().all():
            return None
        self._culprits.append(f"{self._names[module] or 'the decoder'} ({type(module).__name__})")
        healed = torch.from_numpy(random_latent(tuple(first.shape), seed=0)).to(first)
        if healed.shape == marked.shape:
            healed[marked] = torch.nan
        elif healed.ndim >= 4 and healed.shape[self._axis] > 1:
            healed.select(self._axis, 0).fill_(torch.nan)
        return (healed, *output[1:]) if isinstance(output, tuple) else healed
