"""diffusers VAEs: load one, call it, and switch its own tiling on and off."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytest_labgates.core.extras import require
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped, listed, nearest

_SWITCHES = ("use_tiling", "use_framewise_decoding", "use_framewise_encoding")
"""HunyuanVideo tiles in time by the last two, even with the first off."""
_OUTPUT_FIELDS = ("sample", "latents", "latent")


def is_vae(model: object) -> bool:
    """A model of diffusers' that decodes, or another library's copy of one."""
    if not (hasattr(model, "decode") and hasattr(model, "config")):
        return False
    modules = (base.__module__ for base in type(model).__mro__)
    return hasattr(model, "enable_tiling") or any(name.startswith("diffusers.") for name in modules)


def load_vae(lab: Lab, source: str, subfolder: str | None) -> Any:
    """From a folder or the hub, with a class of diffusers' own and safetensors weights alone."""
    diffusers = require("diffusers", extra="diffusers")
    if subfolder is None and (lab.root / source / "model_index.json").exists():
        subfolder = "vae"
    location, variant = _locate(lab, source, subfolder or "")
    try:
        config = diffusers.AutoencoderKL.load_config(location, subfolder=subfolder)
        name = str(config.get("_class_name"))
        if not hasattr(getattr(diffusers, name, None), "decode"):
            raise ValueError(f"its class {name} is no diffusers VAE")
        vae, loading = getattr(diffusers, name).from_pretrained(
            location,
            subfolder=subfolder,
            variant=variant,
            use_safetensors=True,
            low_cpu_mem_usage=False,
            output_loading_info=True,
        )
        if missing := loading["missing_keys"]:
            raise ValueError(f"the weights lack {listed(sorted(missing), 3)}")
    except (OSError, ValueError, RuntimeError, AttributeError) as error:
        raise InputError(
            "bad_format",
            source,
            f"does not load ({clipped(' '.join(str(error).split()), 200)}). Name a folder or hub "
            "id with a VAE's config.json and safetensors weights. "
            "A whole pipeline needs `subfolder: vae`.",
        ) from None
    return vae


def _locate(lab: Lab, source: str, subfolder: str) -> tuple[str, str | None]:
    """Where the VAE is, and the variant of its weights, such as `fp16`, if it has no plain ones.

    A mistyped folder is reported as one, and is not sent to the hub.
    """
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not (lab.root / source).parent.exists():
        return source, None
    folder = lab.file(Path(source, subfolder, "config.json")).path.parent
    names = [lab.file(path).name for path in sorted(folder.glob("*.safetensors"))]
    variants = re.findall(r"diffusion_pytorch_model\.?(\w*)[-of\d]*\.safetensors", " ".join(names))
    return str(lab.root / source), min(variants, default="") or None


def decode(vae: Any, latent: Any, *arguments: Any, **options: Any) -> Any:
    """The picture, with what a pipeline would pass: a zero timestep, seeded noise, the length."""
    import torch

    if not arguments and not options:
        if getattr(vae.config, "timestep_conditioning", False):
            arguments = (latent.new_zeros(len(latent)),)
        parameters = inspect.signature(vae.decode).parameters
        if "generator" in parameters:
            options["generator"] = torch.Generator().manual_seed(0)
        if "num_frames" in parameters and latent.ndim == 4:  # Its frames are the batch.
            options["num_frames"] = len(latent)
    return _tensor_in(vae.decode(latent, *arguments, **options))


def encode(vae: Any, picture: Any, *arguments: Any, **options: Any) -> Any:
    """The latent. Of a distribution, its mean."""
    return _tensor_in(vae.encode(picture, *arguments, **options))


def _tensor_in(output: Any) -> Any:
    if hasattr(output, "latent_dist"):
        return output.latent_dist.mode()
    if isinstance(output, tuple):
        return output[0]
    return next((getattr(output, name) for name in _OUTPUT_FIELDS if hasattr(output, name)), output)


@contextmanager
def overridden(holder: object, values: Mapping[str, Any]) -> Iterator[None]:
    """Set attributes of an instance for a while."""
    attributes = vars(holder)
    before = {name: attributes[name] for name in values if name in attributes}
    attributes.update(values)
    try:
        yield
    finally:
        for name in values:
            attributes.pop(name, None)
        attributes.update(before)


def attributes_for(vae: Any, setting: Mapping[str, Any] | None, where: str) -> dict[str, Any]:
    """The attributes that make `vae` tile as `setting` says, or not at all. None is set."""
    switches = {name: getattr(vae, name) for name in _SWITCHES if hasattr(vae, name)}
    if setting is None:
        return dict.fromkeys(switches, False)
    if not hasattr(vae, "enable_tiling"):
        raise _no_tiling(vae, where)
    parameters = inspect.signature(vae.enable_tiling).parameters
    before = dict(vars(vae))
    known = [*parameters, *plain_attributes(vae)]
    for key in sorted(setting.keys() - known):
        guess = nearest(key, known)
        message = f"{type(vae).__name__} has no tile setting {key!r}. Did you mean {guess!r}?"
        raise InputError("bad_setting", where, message)
    try:
        vae.enable_tiling(**{key: value for key, value in setting.items() if key in parameters})
    except NotImplementedError:
        raise _no_tiling(vae, where) from None
    changed = {name: value for name, value in vars(vae).items() if before.get(name) is not value}
    vars(vae).clear()
    vars(vae).update(before)
    direct = {key: value for key, value in setting.items() if key not in parameters}
    return switches | changed | direct


def setting_for(vae: Any, tile: int, overlap: int, pixels: int) -> dict[str, float]:
    """Square tiles of so many cells, in whichever keys this VAE has. A cell has `pixels`."""
    values = {
        "tile_sample_min": tile * pixels,
        "tile_latent_min": tile,
        "tile_sample_stride": (tile - overlap) * pixels,
        "tile_sample_min_overlap": overlap * pixels,
        "tile_overlap_factor": overlap / tile,
    }
    keys = ((key + side, key) for key in values for side in ("", "_size", "_height", "_width"))
    return {key: values[stem] for key, stem in keys if key in plain_attributes(vae)}


def plain_attributes(vae: Any) -> dict[str, float]:
    return {name: value for name, value in vars(vae).items() if isinstance(value, int | float)}


def twin_of(vae: Any, key: str, value: float) -> tuple[str, int] | None:
    """Some VAEs keep a size twice, in pixels and in cells. The other key, and its right value."""
    plain = plain_attributes(vae)
    twin = key.replace("sample", "latent") if "sample" in key else key.replace("latent", "sample")
    if twin == key or not (plain.get(key) and plain.get(twin)):
        return None
    return twin, round(value * plain[twin] / plain[key])


def unset_twins(vae: Any, setting: Mapping[str, Any] | None) -> str:
    """A sentence on the sizes whose twin `setting` leaves at odds with them, if there are any."""
    if not setting:
        return ""
    now = plain_attributes(vae) | attributes_for(vae, setting, "")
    for key, value in setting.items():
        if (twin := twin_of(vae, key, value)) and now[twin[0]] != twin[1]:
            return f"`{key}: {value}` goes with `{twin[0]}: {twin[1]}`: set both."
    return ""


def _no_tiling(vae: Any, where: str) -> InputError:
    message = f"{type(vae).__name__} has no tiling of its own. Use `tile_rows` or a `tiler`."
    return InputError("bad_setting", where, message)
