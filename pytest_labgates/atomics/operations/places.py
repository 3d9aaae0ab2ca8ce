"""Where in the user's code an operation runs: its module, its line, and its forward line."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import torch

_OURS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/", "<frozen", "<eval")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MODULE_CALL = torch.nn.Module._call_impl.__code__


@dataclass(frozen=True)
class Place:
    line: str
    """The innermost line of the user's code. A backward operation has that of its forward one."""
    module: str = ""
    backward: str = ""
    """For a backward operation, the node of the graph, such as `IndexBackward0`."""
    called_at: str = ""
    """For a backward operation, the user's line that runs it."""


class Locator:
    """Knows the places of one run. Frames from `top` outwards are not the step's."""

    def __init__(self, top: FrameType, root: Path) -> None:
        self._top, self._root = top, f"{root}/"
        self._forward: dict[int, Place] = {}
        self._names: dict[torch.nn.Module, dict[int, str]] = {}

    def here(self) -> Place:
        frames = list(self._frames(sys._getframe(1)))  # With this one, they would outlive it.
        line, node = self._line(frames), torch._C._current_autograd_node()
        # A checkpoint runs forward operations again, with gradients, inside a backward node.
        if node is not None and not torch.is_grad_enabled():
            forward = self._forward.get(node._sequence_nr(), Place(line))
            return Place(forward.line, forward.module, node.name().rpartition("::")[2], line)
        place = Place(line, self._module(frames))
        # Autograd has just numbered this operation's node, if it has one.
        self._forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    def _frames(self, frame: FrameType | None) -> Iterator[FrameType]:
        while frame is not None and frame is not self._top:
            yield frame
            frame = frame.f_back

    def _line(self, frames: list[FrameType]) -> str:
        frame = min(frames, key=lambda frame: _remoteness(frame.f_code.co_filename))
        return f"{frame.f_code.co_filename.removeprefix(self._root)}:{frame.f_lineno}"

    def _module(self, frames: list[FrameType]) -> str:
        """`Net.blocks.0.conv (GCNConv)`: the innermost module, as the outermost names it."""
        modules = [frame.f_locals["self"] for frame in frames if frame.f_code is _MODULE_CALL]
        if not modules:
            return ""
        inner, outer = modules[0], modules[-1]
        if outer not in self._names:
            self._names[outer] = {id(module): name for name, module in outer.named_modules()}
        name, kind = self._names[outer].get(id(inner)), type(inner).__name__
        return f"{type(outer).__name__}.{name} ({kind})" if name else kind


@functools.cache
def _remoteness(filename: str) -> int:
    """0 for the user's file, 1 for an installed library's, and 2 for torch's or ours."""
    if filename.startswith(_OURS) or "torchinductor" in filename:
        return 2
    return int(filename.startswith(_INSTALLED) or f"{os.sep}site-packages{os.sep}" in filename)
