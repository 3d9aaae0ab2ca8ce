"""Open a `tiling` subject: its decoder, latent and ways of tiling, or its two saved arrays."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.core.lab import Lab, require
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling import vae
from pytest_labgates.tiling.backend import Backend
from pytest_labgates.tiling.diagnosis import Diagnosis, diagnose
from pytest_labgates.tiling.loops import Loop
from pytest_labgates.tiling.pictures import Array, Picture, as_picture, dimensions, read_picture
from pytest_labgates.tiling.rig import Decode, Decoded, Rig, Tiling
from pytest_labgates.tiling.settings import Settings
from pytest_labgates.tiling.stand_in import random_latent

HEAVY_PARAMETERS = 1_000_000


@dataclass(frozen=True)
class Saved:
    tiled: Picture
    oneshot: Picture
    tiled_name: str
    oneshot_name: str


@dataclass(frozen=True)
class Live:
    """A subject that decodes. With a `loop`, that is the first of `loops`."""

    settings: Settings
    rig: Rig
    latent: Array
    own_tilings: Sequence[Tiling]
    loops: Sequence[Loop]

    @functools.cached_property
    def oneshot(self) -> Decoded:
        return self.rig.oneshot(self.latent)

    @functools.cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.rig, self.latent, self.oneshot, self.settings)

    @functools.cached_property
    def halo(self) -> int:
        halo = self.settings.halo
        return (self.diagnosis.min_halo or 0) if halo == "auto" else halo

    @property
    def tilings(self) -> Sequence[Tiling]:
        heights = self.settings.tile_rows or ()
        return self.own_tilings or [self.rig.bands(rows, self.halo) for rows in heights]


@dataclass(frozen=True)
class TiledDecoder:
    """A subject on one device. `settings`, `oneshot()` and `tiled()` are public."""

    settings: Settings
    source: Live | Saved

    def oneshot(self) -> Array:
        """The picture decoded in one piece. bfloat16 comes as float32."""
        source = self.source
        return (source.oneshot if isinstance(source, Saved) else source.oneshot.picture).values

    def tiled(self) -> dict[str, Array]:
        """The picture from each way of tiling, by the name that findings give it."""
        source = self.source
        if isinstance(source, Saved):
            return {source.tiled_name: source.tiled.values}
        return {
            tiling.name: source.rig.run(tiling, source.latent).picture.values.copy()
            for tiling in source.tilings
        }


def own_tiling_of(decoder: TiledDecoder) -> Live:
    """The subject of a gate that checks the code that cuts and joins tiles."""
    if isinstance(decoder.source, Saved) or not decoder.settings.own_tiling:
        raise ValueError("this gate needs a subject with `tiler`, `loop` or `tile_settings`")
    return decoder.source


def open_decoder(lab: Lab, settings: Settings, device: str | None = None) -> TiledDecoder:
    device = device or lab.device
    if settings.tiled and settings.oneshot:
        return TiledDecoder(settings, _saved(lab, settings.tiled, settings.oneshot))
    if settings.uses_torch:
        require("torch", extra="torch")
    backend = Backend(settings.uses_torch, settings.dtype, device)
    latent = _latent(lab, settings, backend)
    model = _model(lab, settings, backend)
    if settings.uses_torch and _is_heavy(model):
        backend = dataclasses.replace(backend, threads=lab.workers)
    rig = Rig(str(settings.decoder or settings.diffusers), model, backend)
    names = [settings.loop, *settings.alongside] if settings.loop else []
    loops = [Loop(name, _callable(lab, name)) for name in names]
    tilings = [Tiling(loop.name, loop.tiler) for loop in loops[:1]]
    if settings.tiler:
        tilings.append(Tiling(settings.tiler, _callable(lab, settings.tiler, "decode", "latent")))
    tilings += [_vae_tiling(rig, setting) for setting in settings.tile_settings or ()]
    return TiledDecoder(settings, Live(settings, rig, latent, tilings, loops))


def _saved(lab: Lab, tiled_path: str, oneshot_path: str) -> Saved:
    tiled, oneshot = lab.file(tiled_path), lab.file(oneshot_path)
    first, first_tensor = read_picture(tiled, "tiled")
    second, second_tensor = read_picture(oneshot, "oneshot")
    if tiled.path.samefile(oneshot.path) and first_tensor == second_tensor:
        raise InputError(
            "same_file", tiled.name, "is both `tiled` and `oneshot`. Save each to its own file."
        )
    return Saved(first, second, tiled.name, oneshot.name)


def _latent(lab: Lab, settings: Settings, backend: Backend) -> Array:
    if settings.latent is None:
        return random_latent(tuple(settings.latent_shape or ()), seed=0)
    file = lab.file(settings.latent)
    latent = read_picture(file, "latent")[0].values
    if not 3 <= latent.ndim <= 5 or not latent.size:
        message = f"is {dimensions(latent.shape)}. A latent has 3 to 5 axes, none of them empty."
        raise InputError("bad_latent", file.name, message)
    with np.errstate(over="ignore"):
        cast = as_picture(backend.array(latent), file.name).values
    if not np.isfinite(cast).all():
        message = f"holds NaN or infinity as {backend.dtype}. Save a latent that is finite."
        raise InputError("bad_latent", file.name, message)
    return cast


def _model(lab: Lab, settings: Settings, backend: Backend) -> Any:
    if not backend.uses_torch:
        return _from_factory(lab, settings)
    import torch

    # Seeded, so that a factory with random weights gives the same evidence in every process.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if settings.diffusers:
            model = vae.load_vae(lab, settings.diffusers, settings.subfolder)
        else:
            model = _from_factory(lab, settings)
    if isinstance(model, torch.nn.Module):
        torch.nn.Module.to(model.eval(), backend.device, getattr(torch, backend.dtype))
    return model


def _is_heavy(model: Any) -> bool:
    """A small model gains nothing from threads, and under xdist it would lose by them."""
    import torch

    weights = model.parameters() if isinstance(model, torch.nn.Module) else ()
    return sum(weight.numel() for weight in weights) >= HEAVY_PARAMETERS


def _from_factory(lab: Lab, settings: Settings) -> Any:
    name = str(settings.decoder)
    model = _callable(lab, name)()
    if not callable(getattr(model, "decode", model)):
        message = f"gave {type(model).__name__}. Return a callable, or an object with `decode`."
        raise InputError("bad_decoder", name, message)
    if hasattr(model, "named_parameters") and not settings.uses_torch:
        raise InputError("bad_decoder", name, "is a torch module. Set `framework: torch`.")
    return model


def _callable(lab: Lab, reference: str, *parameters: str) -> Callable[..., Any]:
    """Giving a decoder where its factory belongs is the usual slip."""
    found: Callable[..., Any] = lab.load(reference)
    try:
        inspect.signature(found).bind(*parameters)
    except TypeError as error:
        wanted = f"takes ({', '.join(parameters)})" if parameters else "takes no arguments"
        message = f"cannot be called ({error}). Name a function that {wanted}."
        raise InputError("bad_signature", reference, message) from None
    return found


def _vae_tiling(rig: Rig, setting: Mapping[str, Any]) -> Tiling:
    if not rig.is_vae:
        message = "is no diffusers VAE, so it has no `tile_settings`. Use `tiler` or `tile_rows`."
        raise InputError("bad_decoder", rig.name, message)
    # A tile of 128.0 pixels would reach `range`.
    setting = {
        k: int(v) if isinstance(v, float) and v.is_integer() else v for k, v in setting.items()
    }
    name = " ".join(f"{key}={value}" for key, value in setting.items()) or "default tiling"
    attributes = vae.tiling_attributes(rig.model, setting, name)

    def tiler(decode: Decode, latent: Any) -> Any:
        with vae.overridden(rig.model, attributes):
            return decode(latent)

    return Tiling(name, tiler)
