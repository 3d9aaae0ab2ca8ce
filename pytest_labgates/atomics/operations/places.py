"""Where in the user's code an operation runs: its module, its line, and its forward line."""

from __future__ import annotations

import functools
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

_OURS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/", "<frozen", "<eval")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class Place(NamedTuple):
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
        line, modules = self._stack()
        node = torch._C._current_autograd_node()
        # A checkpoint runs forward operations again, with gradients, inside a backward node.
        if node is not None and not torch.is_grad_enabled():
            forward = self._forward.get(node._sequence_nr(), Place(line))
            return Place(forward.line, forward.module, node.name().rpartition("::")[2], line)
        place = Place(line, self._module(modules[0], modules[-1]) if modules else "")
        # Autograd has just numbered this operation's node, if it has one.
        self._forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    def _stack(self) -> tuple[str, list[FrameType]]:
        """The innermost of the least remote lines, and the calls of modules from the inside out."""
        frame: FrameType | None = sys._getframe(2)
        nearest, least, modules = sys._getframe(2), 2, []
        while frame is not None and frame is not self._top:
            if frame.f_code is _MODULE_CALL:
                modules.append(frame)
            elif least and (remoteness := _remoteness(frame.f_code.co_filename)) < least:
                nearest, least = frame, remoteness
            frame = frame.f_back
        return f"{nearest.f_code.co_filename.removeprefix(self._root)}:{nearest.f_lineno}", modules

    def _module(self, innermost: FrameType, outermost: FrameType) -> str:
        """`Net.blocks.0.conv (GCNConv)`: the innermost module, as the outermost names it."""
        inner, outer = innermost.f_locals["self"], outermost.f_locals["self"]
        if outer not in self._names:
            self._names[outer] = {id(module): name for name, module in outer.named_modules()}
        name, kind = self._names[outer].get(id(inner)), type(inner).__name__
        return f"{type(outer).__name__}.{name} ({kind})" if name else kind


@functools.cache
def _remoteness(filename: str) -> int:
    """0 for the user's file, 1 for an installed library's, and 2 for torch's or ours."""
    if filename.startswith(_OURS) or "torchinductor" in filename:
        return 2
    return int(filename.startswith(_INSTALLED) or "/site-packages/" in filename)
