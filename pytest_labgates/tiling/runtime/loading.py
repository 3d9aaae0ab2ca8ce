"""Load a subject's decoder, latent and tilers from the lab."""

from __future__ import annotations

import functools
import inspect
import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np

from pytest_labgates.core.extras import require
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.runtime import vae
from pytest_labgates.tiling.runtime.axes import Layout
from pytest_labgates.tiling.runtime.backend import Backend
from pytest_labgates.tiling.runtime.decoder import Decoder, Tiling
from pytest_labgates.tiling.runtime.pictures import (
    Array,
    as_picture,
    dimensions,
    random_latent,
    read_picture,
)
from pytest_labgates.tiling.settings import Settings

HEAVY_PARAMETERS = 1_000_000
"""A smaller model gains nothing from threads, and under xdist it would lose by them."""


def load_latent(lab: Lab, settings: Settings) -> Array:
    if settings.latent is None:
        return random_latent(settings.latent_shape or (), seed=0)
    file = lab.file(settings.latent)
    return checked_latent(read_picture(file, "latent")[0].values, settings, file.name)


def checked_latent(latent: Array, settings: Settings, where: str) -> Array:
    """The latent, rounded to the subject's dtype."""
    if not 3 <= latent.ndim <= 5 or not latent.size:
        message = f"is {dimensions(latent.shape)}. A latent has 3 to 5 axes, none of them empty."
        raise InputError("bad_value", where, message)
    with np.errstate(over="ignore"):
        cast = Backend(settings.uses_torch, settings.dtype, "cpu").array(latent)
    values = as_picture(cast, where).values
    if not np.isfinite(values).all():
        message = f"holds NaN or infinity as {settings.dtype}. Save a latent that is finite."
        raise InputError("bad_value", where, message)
    return values


def load_decoder(lab: Lab, settings: Settings, device: str) -> Decoder:
    """A decoder that has served no request, on the device and in the subject's dtype."""
    name = str(settings.decoder or settings.diffusers)
    torch = require("torch", extra="torch") if settings.uses_torch else None
    with _seeded(settings.uses_torch):  # A module may draw its weights as it is imported.
        factory = (
            functools.partial(vae.load_vae, lab, name, settings.subfolder)
            if settings.diffusers
            else lab.load(name)
        )
    takes_device = callable(factory) and "device" in inspect.signature(factory).parameters
    options = {"device": device} if takes_device else {}
    with _seeded(settings.uses_torch):
        model = _checked(factory, name, **options)(**options)

    threads = 1
    if torch and isinstance(model, torch.nn.Module):
        torch.nn.Module.to(model.eval(), device, getattr(torch, settings.dtype))
        if sum(weight.numel() for weight in model.parameters()) >= HEAVY_PARAMETERS:
            threads = lab.workers
    backend = Backend(settings.uses_torch, settings.dtype, device, threads)
    return decoder_around(model, name, settings, backend)


def decoder_around(model: Any, name: str, settings: Settings, backend: Backend) -> Decoder:
    """A decoder whose layout is yet to be found."""
    method = settings.direction
    if not callable(getattr(model, method, model)):
        message = f"gave {type(model).__name__}. Return a callable, or an object with `{method}`."
        raise InputError("bad_code", name, message)
    if hasattr(model, "named_parameters") and not settings.uses_torch:
        raise InputError("bad_code", name, "is a torch module. Set `framework: torch`.")
    if settings.tile_settings and not vae.is_vae(model):
        message = (
            f"gave {type(model).__name__}, which is no autoencoder with diffusers' `decode` and "
            "`config`, so it has no `tile_settings`. Use `tiler` or `tile_rows`."
        )
        raise InputError("bad_code", name, message)
    if vae.is_vae(model) and not hasattr(model, method):
        message = f"{type(model).__name__} has no `{method}`. Remove `direction`."
        raise InputError("bad_code", name, message)
    layout = Layout("", "", settings.encodes)
    return Decoder(name, model, backend, layout, bool(settings.tile_settings))


def load_code(lab: Lab, settings: Settings, reference: str) -> Any:
    """The subject's tiler, or a factory of its loops."""
    parameters = ("decode", "latent") if settings.tiler else ()
    return _checked(lab.load(reference), reference, *parameters)


def vae_tiling(setting: Mapping[str, Any]) -> Tiling:
    """A tile of 128.0 pixels becomes 128, since it will reach `range`."""
    whole = {k: int(v) for k, v in setting.items() if isinstance(v, float) and v.is_integer()}
    setting = {**setting, **whole}
    name = " ".join(f"{key}={value}" for key, value in setting.items()) or "default tiling"
    return Tiling(name, setting=setting)


def _checked(function: Any, reference: str, *parameters: str, **options: str) -> Any:
    """The function, if it takes these arguments. The usual slip is a decoder for its factory."""
    try:
        inspect.signature(function).bind(*parameters, **options)
    except TypeError as error:
        wanted = f"takes ({', '.join(parameters)})" if parameters else "takes no arguments"
        message = f"cannot be called ({error}). Name a function that {wanted}."
        raise InputError("bad_code", reference, message) from None
    return function


@contextmanager
def _seeded(uses_torch: bool) -> Iterator[None]:
    """Seed the global generators for a while, so that random weights are the same every time."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(0)
        np.random.seed(0)
        # Where `default_rng()` gets a seed if it is given none.
        module, entropy = np.random.bit_generator, random.Random(0).getrandbits
        stack.enter_context(mock.patch.object(module, "randbits", entropy, create=True))
        if uses_torch:
            import torch

            stack.enter_context(torch.random.fork_rng(devices=[]))
            torch.manual_seed(0)
        yield
