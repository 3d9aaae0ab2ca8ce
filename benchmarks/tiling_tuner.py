"""Hold `labgates tune` to an exhaustive sweep, on three diffusers classes with narrow weights.

    python -m benchmarks.tiling_tuner [cpu|cuda] [NAME...]

The sweep judges every setting, and measures each at the served size. Its three fastest and the
tuner's choice are then timed again in turn, so that a slow spell does not pick the best. On a CPU,
every time is CPU time, which other work on the machine hardly changes.
"""

from __future__ import annotations

import math
import sys
import time
from pathlib import Path
from typing import Any

from pytest_labgates.core.lab import Lab
from pytest_labgates.tiling import Settings, open_decoder
from pytest_labgates.tiling.gates.parity import Trial
from pytest_labgates.tiling.runtime.cost import returning_memory
from pytest_labgates.tiling.runtime.decoder import Decoder
from pytest_labgates.tiling.tuning import Search

SUBJECTS = {
    "kl": ([64, 4], [64, 64], 45e6),
    "tiny": ([64, 4], [72, 72], 30e6),
    "wan": ([1, 48, 2], [2, 48, 16], 30e6),
}
"""The subject's latent, the served one, and the budget."""
LIMITS: dict[str, Any] = {"mode": "blended", "min_psnr_db": 28, "max_seam_pct": 5}
REPEATS = 2

decodes: list[int] = []


def main(device: str, names: list[str]) -> None:
    if device == "cpu":
        time.perf_counter = time.process_time
    run = Decoder.run

    def counted(decoder: Decoder, tiling: Any, latent: Any) -> Any:
        if decoder.stand_in is None:
            decodes.append(latent.size)
        return run(decoder, tiling, latent)

    Decoder.run = counted  # type: ignore[method-assign,assignment]
    with returning_memory():
        for name in names:
            print(name, _compared(name, device), flush=True)


def _compared(name: str, device: str) -> str:
    latent, served, budget = SUBJECTS[name]
    decoder = f"tests.tiling.vaes:{name}"
    settings = Settings(decoder=decoder, latent_shape=[1, 4, *latent], tile_settings=[{}], **LIMITS)

    def search() -> Search:
        decodes.clear()
        return Search(open_decoder(Lab(Path.cwd()), settings, device).live, [1, 4, *served], budget)

    tuner = search()
    chosen, ours = tuner.best(), list(decodes)
    assert chosen
    assert chosen.forecast
    sweep = search()
    for candidate in sweep.candidates:
        trial = Trial(sweep.live, candidate.tiling, explains=False)
        if not sweep.passes_and_fits(candidate, trial) and not candidate.measured:
            candidate.measured = sweep.measure(candidate.tiling, sweep.shape)
    theirs = list(decodes)
    good = [one for one in sweep.candidates if not one.fault and one.fits(budget)]
    fastest = sorted(good, key=lambda one: one.cost.seconds)[:3]
    times = {(one.tile, one.overlap): math.inf for one in (chosen, *fastest)}
    for one in (chosen, *fastest) * REPEATS:
        key = one.tile, one.overlap
        times[key] = min(times[key], sweep.measure(one.tiling, sweep.shape).seconds)
    errors = [
        abs((ours.forecast.peak_bytes or 0) / (theirs.cost.peak_bytes or 1) - 1)
        for ours, theirs in zip(tuner.candidates, sweep.candidates, strict=True)
        if ours.forecast and math.isfinite(ours.forecast.seconds) and theirs.fits(budget)
    ]
    for forecast, swept in zip(tuner.candidates, sweep.candidates, strict=True):
        fault = swept.fault and swept.fault.code
        print(
            f"  {forecast.tile}/{forecast.overlap}", forecast.forecast, swept.measured, fault or ""
        )
    error = (chosen.forecast.peak_bytes or 0) / (chosen.cost.peak_bytes or 1) - 1
    return (
        f"chose {chosen.tile}/{chosen.overlap} of {len(sweep.candidates)} settings; "
        f"{len(good)} good; "
        f"memory forecast {error:+.1%} (worst of {len(errors)} that fit: {max(errors):.1%}); "
        f"time {times[chosen.tile, chosen.overlap] / min(times.values()) - 1:+.1%} over the best; "
        f"{len(ours)} of {len(theirs)} decodes, {sum(ours) / sum(theirs):.0%} of the cells"
    )


if __name__ == "__main__":
    main([*sys.argv[1:], "cpu"][0], sys.argv[2:] or list(SUBJECTS))
