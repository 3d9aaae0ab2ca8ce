"""Whether a way of tiling tiles at all, and whether each key of a VAE's tile setting counts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted
from pytest_labgates.tiling.diagnose.blends import shading_of
from pytest_labgates.tiling.diagnose.survey import Survey
from pytest_labgates.tiling.runtime import vae
from pytest_labgates.tiling.runtime.axes import BATCH, ROWS, resized
from pytest_labgates.tiling.runtime.decoder import Decoded, Decoder, Tiling

Setting = Mapping[str, Any]

_LARGER_OR_SAVED = (
    "Use a latent that is larger than a tile. If it is, this class ignores `enable_tiling` or "
    "tiles between its layers: use `tile_rows`, or save pictures as `tiled` and `oneshot`."
)


def not_tiled(decoder: Decoder, tiling: Tiling, tiled: Decoded, oneshot: Decoded) -> Finding | None:
    """Nothing if the one side was tiled and the other was not. Otherwise, the reason."""
    if decoder.tiles_itself and not oneshot.had_whole_frames:
        message = (
            f"cut the latent up even with its tiling off ({counted(len(oneshot.calls), 'call')}), "
            "so there is no one-shot picture. Turn its chunking off in a `decoder` factory."
        )
        return Finding.inconclusive("oneshot_tiled", decoder.name, message, whole=True)
    if tiled.was_tiled(oneshot):
        return None
    latent = decoder.shown(tiled.latent_shape)
    fact = f"gave the network every row, column and frame of {latent} at once."
    cure = "Use a larger latent, or a smaller tile or halo."
    if not tiled.calls:
        fact, cure = "never called the network that it was given.", "Decode each tile through it."
    elif all(call.shape != tiled.latent_shape for call in tiled.calls):
        cure = f"If it cuts frames, correct `axes`, which is taken to be {decoder.layout.output}."
    if tiling.setting is not None:
        cure = vae.unset_twins(decoder.model, tiling.setting) or _LARGER_OR_SAVED
    return Finding.inconclusive("not_tiled", tiling.name, f"{fact} {cure}")


def idle_keys(survey: Survey) -> list[str]:
    """The keys whose value changes no tile and no weight. diffusers accepts them in silence."""
    setting, has_effect = survey.tiling.setting or {}, _test_of_effect(survey)
    return [key for key in setting if not has_effect(setting, key)]


def idle_findings(survey: Survey) -> Iterator[Finding]:
    setting, model = survey.tiling.setting or {}, survey.stand_in.real.model
    idle, has_effect = idle_keys(survey), _test_of_effect(survey)
    for key in idle:
        twin, value = vae.twin_of(model, key, setting[key]) or ("", 0)
        if setting.get(twin) == value and twin not in idle:
            continue  # The same size in the other unit, which the other direction reads.
        attributes = {**vae.plain_attributes(model), "use_tiling": True, **setting}
        switches = (name for name, on in attributes.items() if on is False and "use_" in name)
        partners = (name for name in switches if has_effect({**setting, name: True}, key))
        cure = "Remove it."
        if partner := next(partners, None):
            cure = f"Set `{partner}: true` too, or remove it."
        elif twin:
            cure = f"Set `{twin}: {value}` too, or remove it."
        message = f"`{key}` changes no tile of {type(model).__name__}. {cure}"
        yield Finding.inconclusive("idle_setting", f"{survey.tiling.name}: {key}", message)


def _test_of_effect(survey: Survey) -> Callable[[Setting, str], bool]:
    """A key is left out and, since its value may be the default, changed, on long latents."""

    @functools.cache
    def tiles_and_weights(axis: int, *items: tuple[str, Any]) -> object:
        along = ROWS if axis == BATCH else axis
        shape = survey.long_shapes(along)[0]
        shape = resized(shape, {BATCH: 2}) if axis == BATCH else shape
        try:
            shading = shading_of(survey.stand_in, Tiling("", setting=dict(items)), shape, along)
        except Exception as error:
            return type(error)
        return shading.calls, shading.line.tobytes()

    def has_effect(setting: Setting, key: str) -> bool:
        value = setting[key]
        others, axes = [2 * value or 64, value / 2], survey.axes
        if isinstance(value, bool):  # `use_slicing` cuts the batch.
            others, axes = [not value], [*axes, BATCH]
        without = {other: setting[other] for other in setting if other != key}
        variants = [without, *({**setting, key: type(value)(other)} for other in others)]
        return any(
            tiles_and_weights(axis, *setting.items()) != tiles_and_weights(axis, *variant.items())
            for variant in variants
            for axis in axes
        )

    return has_effect
