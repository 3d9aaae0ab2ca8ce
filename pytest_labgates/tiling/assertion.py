"""`assert_tiled`: parity and geometry on live objects, for an ordinary test."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.gates.geometry import geometry_of
from pytest_labgates.tiling.gates.parity import parity_of
from pytest_labgates.tiling.runtime import loading
from pytest_labgates.tiling.runtime.backend import Backend
from pytest_labgates.tiling.runtime.pictures import as_picture, is_array
from pytest_labgates.tiling.settings import Settings
from pytest_labgates.tiling.subject import Live

_NOT_FOR_LIVE_OBJECTS = {"diffusers", "latent_shape", "threads", "alongside", "timeout_s"}


def assert_tiled(decoder: Any, latent: Any, **settings: Any) -> None:
    """Raise AssertionError, with the findings, unless parity and geometry both pass.

    `decoder` is a callable, a torch module or a diffusers VAE, and `latent` an array or a tensor
    on its device. The keywords are those of a `tiling` subject, but `tiler` is the function itself
    and `loop` the factory. The decoder is neither moved nor cast.
    """
    __tracebackhide__ = True
    try:
        with _in_eval_mode(decoder):
            live = _subject(decoder, latent, settings)
            findings = list(parity_of(live).findings)
            if live.settings.own_tiling:
                findings += geometry_of(live).findings
    except InputError as error:
        findings = [error.finding]
    # Of the faults that share a code and a group, such as wrong sizes, the first says enough.
    lines: dict[tuple[str, str], str] = {}
    for finding in findings:
        line = f"{finding.code} at {finding.where}: {finding.message}"
        lines.setdefault((finding.code, finding.group or finding.where), line)
    if lines:
        raise AssertionError("\n".join(lines.values()))


def _subject(model: Any, latent: Any, given: dict[str, Any]) -> Live:
    if not is_array(latent):
        raise TypeError(f"latent is {type(latent).__name__}. Give a NumPy array or a tensor.")
    if stray := sorted(given.keys() & _NOT_FOR_LIVE_OBJECTS):
        raise TypeError(f"assert_tiled takes no `{stray[0]}`, which is for a configured subject.")
    functions = {key: given[key] for key in ("tiler", "loop") if given.get(key) is not None}
    for key, function in functions.items():
        if not callable(function):
            raise TypeError(f"`{key}` is {type(function).__name__}. Give the function itself.")

    picture = as_picture(latent, "latent")
    is_tensor = not isinstance(latent, np.ndarray)
    implied: dict[str, Any] = {"dtype": picture.dtype}
    if is_tensor or hasattr(model, "named_parameters"):
        implied["framework"] = "torch"
    names = {key: _name(function) for key, function in functions.items()}
    keys: dict[str, Any] = implied | given | names
    settings = Settings(decoder=_name(model), latent="latent", **keys)

    device = str(latent.device) if is_tensor else "cpu"
    if "devices" in given and device.partition(":")[0] not in settings.devices:
        raise ValueError(f"The latent is on {device}, which `devices` lacks. Move it there.")
    threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else 1
    backend = Backend(settings.uses_torch, settings.dtype, device, threads)
    decoder = loading.decoder_around(model, _name(model), settings, backend)
    values = loading.checked_latent(picture.values, settings, "latent")
    return Live.of(settings, decoder, values, *functions.values())


def _name(code: object) -> str:
    """`module:name`, as a configuration would give it."""
    named: Any = code if hasattr(code, "__name__") else type(code)
    module = getattr(named, "__module__", None)
    return ":".join(re.sub(r"[:\s]", "_", str(word)) for word in (module, named.__name__))


@contextmanager
def _in_eval_mode(model: Any) -> Iterator[None]:
    modules = model.modules() if hasattr(model, "named_parameters") else ()
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
