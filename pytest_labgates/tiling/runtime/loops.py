"""Drive step loops as a serving runtime does, one call of the protocol at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from pytest_labgates.core.results import InputError

MAX_STEPS = 10_000
MAX_PASSES = 256
"""How many times over a loop may decode its latent. Slow steps take hours to reach MAX_STEPS."""

Outputs = Mapping[str, Any]
Steps = Iterator[Outputs | None]
"""Yields None between a request's calls, and its outputs after the last."""


class Model:
    """What a loop is given as `model`. Every component of it is the decoder."""

    def __init__(self, decode: Callable[[Any], Any]) -> None:
        self.card = SimpleNamespace(model_id="labgates")
        self.values_decoded = 0
        self._decode = decode
        self._vae = SimpleNamespace(decode=self._counted)

    def component(self, name: str) -> SimpleNamespace:
        return self._vae

    def _counted(self, tile: Any) -> Any:
        self.values_decoded += math.prod(tile.shape)
        return self._decode(tile)


@dataclass(frozen=True)
class Loop:
    """A factory of loops, and its `module:name`."""

    name: str
    factory: Callable[[], Any]

    def create(self) -> Any:
        loop = self.factory()
        for method in ("init", "next", "advance", "finalize"):
            if not hasattr(loop, method):
                message = f"has no `{method}`. A loop needs init, next, advance and finalize."
                raise InputError("bad_code", self.name, message)
        return loop

    def steps(self, loop: Any, model: Model, request_id: str, latent: Any) -> Steps:
        """One request through `loop`, pausing wherever a scheduler could turn to another."""
        context = SimpleNamespace(profile="labgates", slots={"denoise_out": latent})
        state = loop.init(SimpleNamespace(request_id=request_id), model, context)
        yield None
        steps = decoded = 0
        while type(plan := loop.next(state)).__name__ != "Done":
            self._check(plan, steps, passes=decoded / math.prod(latent.shape))
            yield None
            before = model.values_decoded
            result = plan.run(model)
            steps += 1
            decoded += model.values_decoded - before
            yield None
            state = loop.advance(state, result)
            yield None
        yield None
        outputs = getattr(loop.finalize(state), "outputs", None)
        if not isinstance(outputs, Mapping):
            message = "`finalize` must return an object whose `outputs` is a mapping."
            raise InputError("bad_code", self.name, message)
        yield outputs

    def tiler(self, decode: Callable[[Any], Any], latent: Any) -> Any:
        """The picture of a request that has a new loop and a new model to itself."""
        outputs = finish(self.steps(self.create(), Model(decode), "A", latent))
        if "video" not in outputs:
            message = f"has the outputs {list(outputs)}. Put the picture under 'video'."
            raise InputError("bad_code", self.name, message)
        return outputs["video"]

    def _check(self, plan: object, steps: int, passes: float) -> None:
        if not hasattr(plan, "run"):
            message = f"`next` gave {type(plan).__name__}. Return a plan with `run`, or a Done."
            raise InputError("bad_code", self.name, message)
        if steps >= MAX_STEPS or min(steps, passes) > MAX_PASSES:
            message = f"has not ended after {steps:,} steps. Make `next` return a Done at the end."
            raise InputError("bad_code", self.name, message)


def finish(steps: Steps) -> Outputs:
    """Make all of a request's calls."""
    return next(outputs for outputs in steps if outputs is not None)
