"""Which keys of a VAE's tile setting do nothing. diffusers accepts any of them in silence."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from pytest_labgates.core.results import Finding
from pytest_labgates.tiling.diagnose.blends import shading_of
from pytest_labgates.tiling.diagnose.survey import Survey
from pytest_labgates.tiling.runtime import vae
from pytest_labgates.tiling.runtime.axes import BATCH, ROWS, resized
from pytest_labgates.tiling.runtime.decoder import Tiling

Setting = Mapping[str, Any]


def idle_keys(survey: Survey) -> list[str]:
    """The keys whose value changes no tile and no weight, on latents long enough to cut."""
    setting, trials = survey.tiling.setting or {}, _Trials(survey)
    return [key for key in setting if not trials.has_effect(setting, key)]


def idle_findings(survey: Survey) -> Iterator[Finding]:
    setting, model, name = (
        survey.tiling.setting or {},
        survey.stand_in.real.model,
        survey.tiling.name,
    )
    idle, trials = idle_keys(survey), _Trials(survey)
    plain = vae.plain_attributes(model) if idle else {}
    switches = [key for key, on in {**plain, **setting}.items() if on is False and "use_" in key]
    for key in idle:
        twin, value = vae.twin_of(model, key, setting[key]) or ("", 0)
        if setting.get(twin) == value and twin not in idle:
            continue  # The same size in the other unit, which the other direction reads.
        partners = (s for s in switches if trials.has_effect({**setting, s: True}, key))
        cure = "Remove it."
        if partner := next(partners, None):
            cure = f"Set `{partner}: true` too, or remove it."
        elif twin:
            cure = f"Set `{twin}: {value}` too, or remove it."
        message = f"`{key}` changes no tile of {type(model).__name__}. {cure}"
        yield Finding.inconclusive("idle_setting", f"{name}: {key}", message)


class _Trials:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._seen = functools.cache(self._tiles_and_weights)

    def has_effect(self, setting: Setting, key: str) -> bool:
        """A value may be the default, so it is changed as well as left out."""
        value = setting[key]
        others = [not value] if isinstance(value, bool) else [2 * value or 64, value / 2]
        without = {other: setting[other] for other in setting if other != key}
        variants = [without, *({**setting, key: type(value)(other)} for other in others)]
        return any(
            self._seen(axis, *setting.items()) != self._seen(axis, *variant.items())
            for variant in variants
            for axis in (*self._survey.axes, BATCH)
        )

    def _tiles_and_weights(self, axis: int, *items: tuple[str, Any]) -> object:
        survey, tiling = self._survey, Tiling(self._survey.tiling.name, setting=dict(items))
        shape = self._long_shapes[axis]
        try:
            shading = shading_of(survey.stand_in, tiling, shape, axis or ROWS)
        except Exception as error:
            return type(error)
        return shading.calls, shading.line.tobytes()

    @functools.cached_property
    def _long_shapes(self) -> dict[int, tuple[int, ...]]:
        shapes = {axis: self._survey.long_shapes(axis)[0] for axis in self._survey.axes}
        return shapes | {BATCH: resized(shapes[ROWS], {BATCH: 2})}
