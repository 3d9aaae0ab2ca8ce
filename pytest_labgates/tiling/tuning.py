"""Find the fastest tile size that fits a memory budget and passes the gates.

A rehearsal of the tiler and a few real tiles forecast each size's cost. Sizes are then tried in the
order of their forecast time.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.tiling.diagnose.effects import idle_keys
from pytest_labgates.tiling.diagnose.stand_in import Network, Probe, StandIn
from pytest_labgates.tiling.diagnose.survey import Survey, latent_like, other_sizes
from pytest_labgates.tiling.gates import geometry
from pytest_labgates.tiling.gates.parity import Trial
from pytest_labgates.tiling.runtime import loading, vae
from pytest_labgates.tiling.runtime.axes import (
    CHANNELS,
    COLUMNS,
    FRAMES,
    ROWS,
    Shape,
    ordered_shape,
    resized,
)
from pytest_labgates.tiling.runtime.cost import Cost, held_bytes, with_cost
from pytest_labgates.tiling.runtime.decoder import Tiling, described, is_out_of_memory
from pytest_labgates.tiling.runtime.pictures import Array, dimensions
from pytest_labgates.tiling.subject import Live, on_a_corner

MOST_SIZES = 24
CLIP_FRAMES = 9
OVERLAPS = (8, 4, 2)
"""A VAE's tiles overlap by one part in so many."""
MARGIN = 1.15
"""How far a forecast of memory may be off. A setting that may fit is measured."""
FAR_SLOWER = 1.5
"""Once tiles are so much slower than larger ones that fit, no smaller ones are rehearsed."""
HOPELESS = 3
"""So many larger tiles that look wrong rule a smaller one out. One alone may be a bad fit."""


@dataclass(frozen=True)
class Rehearsal:
    own: Cost
    """Of the tiler alone."""
    terms: Array
    """For each tile: 1, its volume, and that squared, which is how attention grows."""
    held: Array
    """For each tile, the bytes that the tiler held while it was decoded."""

    @property
    def held_at_peak(self) -> float:
        """The network needs most for the largest tiles."""
        volumes = self.terms[:, 1]
        return float(self.held[volumes == volumes.max()].max())


def rehearse(stand_in: StandIn, tiling: Tiling, shape: Shape) -> Rehearsal:
    """Run the real tiler at full size on blank tiles: its own time and memory, and every tile."""
    probe, backend = Probe.of(shape), stand_in.real.backend
    blank = _BlankNetwork(stand_in, Network(stand_in, probe))
    decoder, latent = dataclasses.replace(stand_in.real, stand_in=blank), probe.values()
    (before, decoded), cost = with_cost(
        lambda: (held_bytes(backend), decoder.run(tiling, latent)), backend
    )
    volumes = np.array([math.prod(call.shape[FRAMES:]) for call in decoded.calls], float)
    own = dataclasses.replace(cost, seconds=cost.seconds - blank.seconds)
    return Rehearsal(own, volumes[:, None] ** [0, 1, 2], np.array(blank.held) - before)


@dataclass
class _BlankNetwork:
    """Asks the stand-in for one cell of each tile, and repeats that to the tile's size."""

    stand_in: StandIn
    network: Any
    seconds: float = 0
    held: list[int] = field(default_factory=list)

    def __call__(self, tile: Any, *arguments: Any, **options: Any) -> Any:
        start, real = time.perf_counter(), self.stand_in.real
        self.held.append(held_bytes(real.backend))
        given, made = self.stand_in.axes_of(tile.ndim)
        scales = {"H": self.stand_in.scale.along(ROWS), "W": self.stand_in.scale.along(COLUMNS)}
        cell = tuple(slice(scales[axis].input_step if axis in scales else None) for axis in given)
        output = self.network(tile[cell], *arguments, **options)
        first = output[0] if isinstance(output, tuple) else output
        shape = list(first.shape)
        for axis, scale in scales.items():
            length = scale.output_length(scale.cells(tile.shape[given.index(axis)]))
            shape[made.index(axis)] = length
        first = first[tuple(slice(1 if axis in scales else None) for axis in made)]
        if isinstance(first, np.ndarray):
            first = np.broadcast_to(first, shape).astype(real.backend.dtype)
        else:
            first = first.to(tile.dtype).expand(shape).clone()
        self.seconds += time.perf_counter() - start
        return (first, *output[1:]) if isinstance(output, tuple) else first


@dataclass
class Forecast:
    """The network's time and memory for a tile, fitted to real decodes."""

    seen: list[tuple[Rehearsal, Cost]] = field(default_factory=list)

    def of(self, rehearsal: Rehearsal) -> Cost:
        time_fit = _fit([(r.terms.sum(0), c.seconds - r.own.seconds) for r, c in self.seen])
        memory_fit = _fit(
            [(r.terms.max(0), (c.peak_bytes or 0) - r.held_at_peak) for r, c in self.seen]
        )
        seconds = rehearsal.own.seconds + float(rehearsal.terms.sum(0) @ time_fit)
        decoding = (rehearsal.held + rehearsal.terms @ memory_fit).max()
        return Cost(seconds, int(max(decoding, rehearsal.own.peak_bytes or 0)))


def _fit(points: Sequence[tuple[Array, float]]) -> Array:
    """Coefficients of at least zero. It takes three points to show a square, and two a constant."""
    from scipy.optimize import nnls

    terms, values = (np.array(column) for column in zip(*points, strict=True))
    terms = terms * [len(points) > 1, 1, len(points) > 2]
    weights = np.sqrt(terms[:, 1])  # Large tiles matter more, and small ones still count.
    sizes = np.maximum(terms.max(axis=0), 1)
    fitted: Array = nnls(terms / sizes / weights[:, None], values / weights)[0] / sizes
    return fitted


@dataclass
class Candidate:
    """One setting, in cells, and what the search has learnt of it."""

    tile: int
    overlap: int
    settings: Mapping[str, Any]
    """What to put in the configuration."""
    tiling: Tiling
    forecast: Cost | None = None
    measured: Cost | None = None
    share: float | None = None
    """Its worst figure on the subject's latent, as a share of the limit."""
    fault: Finding | None = None

    @property
    def cost(self) -> Cost:
        return self.measured or self.forecast or Cost(math.inf, None)

    def fits(self, budget: float) -> bool:
        return self.cost.peak_bytes is not None and self.cost.peak_bytes <= budget

    @contextmanager
    def blamed_for_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            self.fault = Finding("tiler_raised", self.tiling.name, described(error))


class Search:
    """`shape` is the latent that will be served, and `budget` the bytes that its decode may add."""

    def __init__(self, live: Live, shape: Sequence[int], budget: float) -> None:
        if live.settings.tiler or live.settings.loop:
            message = "has no size to vary. Tune a subject with `tile_settings`, or with bands."
            raise InputError("bad_setting", live.tilings[0].name, message)
        self.live, self.budget = live, budget
        self.shape = ordered_shape(shape, live.decoder.layout.given)
        channels = live.latent.shape[CHANNELS]
        if len(shape) != len(live.decoder.layout.given) or self.shape[CHANNELS] != channels:
            own = live.decoder.shown(live.latent.shape)
            message = f"is not like the subject's latent, {own}. Give as many axes and channels."
            raise InputError("bad_setting", f"--shape={dimensions(shape)}", message)
        oneshot = live.oneshot
        if live.latent.shape[FRAMES] == 1 < self.shape[FRAMES]:  # A still shows no scale in time.
            frames = {FRAMES: min(self.shape[FRAMES], CLIP_FRAMES)}
            clip = latent_like(live.latent, resized(live.latent.shape, frames))
            oneshot = on_a_corner(clip, live.settings, live.decoder.oneshot)
        stand_in = StandIn.learnt_from(live.decoder, oneshot, [])
        self._stand_in = geometry.survey_of(live, live.tilings[0], stand_in).stand_in
        self._axes = [live.bands.axis] if live.settings.band_lengths else [ROWS, COLUMNS]
        self._forecast = Forecast()
        self.candidates = list(self._bands() if live.settings.band_lengths else self._vae_tiles())
        """The smallest tiles first."""
        if not self.candidates:
            message = "is too small to cut, as is the subject's latent perhaps. Give larger ones."
            raise InputError("bad_setting", f"--shape={dimensions(shape)}", message)

    def best(self) -> Candidate | None:
        """The first setting, by forecast time, that passes and fits."""
        self._calibrate()
        untried = self._rehearsed()
        while untried := [one for one in untried if self._is_worth_trying(one)]:
            untried.sort(key=lambda candidate: candidate.cost.seconds)
            candidate = untried.pop(0)
            trial = Trial(self.live, candidate.tiling, explains=False)
            if self.passes_and_fits(candidate, trial) and self._passes_the_rest(candidate, trial):
                return candidate
        return None

    def passes_and_fits(self, candidate: Candidate, trial: Trial) -> bool:
        """Judge it on the subject's latent, and then measure it at the served size."""
        with candidate.blamed_for_errors():
            outcome = trial.configured()
            candidate.share, candidate.fault = outcome.share, next(iter(outcome.findings), None)
            if not candidate.fault:
                candidate.measured = self.measure(candidate.tiling, self.shape)
        return not candidate.fault and candidate.fits(self.budget)

    def _passes_the_rest(self, candidate: Candidate, trial: Trial) -> bool:
        """What else parity and geometry ask of a tile size, so that the pasted lines are green."""
        if self.live.settings.own_tiling:
            survey = Survey(self._stand_in, candidate.tiling, self.live.latent.shape)
            findings = geometry.judge(self.live, survey)[1] or [
                finding for one in trial.on_each(other_sizes(survey)) for finding in one.findings
            ]
            candidate.fault = next(iter(findings), None)
        return candidate.fault is None

    def _is_worth_trying(self, candidate: Candidate) -> bool:
        """It may fit, and no setting that was tried rules it out, by memory or by its picture."""
        too_large = [one for one in self.candidates if one.measured and not one.fits(self.budget)]
        if any(one.tile == candidate.tile and one.overlap < candidate.overlap for one in too_large):
            return False
        wrong = [one for one in self.candidates if (one.share or 0) > 1]
        larger = {
            one.tile
            for one in wrong
            if one.tile > candidate.tile and one.overlap >= candidate.overlap
        }
        return candidate.fits(MARGIN * self.budget) and len(larger) < HOPELESS

    def measure(self, tiling: Tiling, shape: Shape) -> Cost:
        latent = latent_like(self.live.latent, shape)
        decoder = self.live.decoder
        try:
            return with_cost(lambda: decoder.run(tiling, latent), decoder.backend)[1]
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        return Cost(math.inf, None)

    def _calibrate(self) -> None:
        """Decode single tiles, growing up to threefold each time, to the largest that may fit."""
        by_tile = {candidate.tile: candidate for candidate in reversed(self.candidates)}
        ways = {tile: (one.tiling, self._one_tile(tile)) for tile, one in by_tile.items()}
        rehearsals = {tile: rehearse(self._stand_in, *way) for tile, way in ways.items()}
        tile = min(by_tile)
        while (cost := self.measure(*ways[tile])).peak_bytes is not None:
            self._forecast.seen.append((rehearsals[tile], cost))
            for one in self.candidates:  # Until it is rehearsed, one tile's memory is all there is.
                one.forecast = Cost(math.inf, self._forecast.of(rehearsals[one.tile]).peak_bytes)
            fitting = [one.tile for one in self.candidates if one.fits(MARGIN * self.budget)]
            if not (larger := [other for other in fitting if other >= 1.5 * tile]):
                break
            tile = max([other for other in larger if other <= 3 * tile] or larger[:1])

    def _rehearsed(self) -> list[Candidate]:
        """Rehearse from the largest tiles down, since many small ones take long even when blank."""
        fitting: list[Candidate] = []
        for _, group in itertools.groupby(reversed(self.candidates), lambda one: one.tile):
            same = [candidate for candidate in group if candidate.fits(MARGIN * self.budget)]
            for candidate in same:
                with candidate.blamed_for_errors():
                    rehearsal = rehearse(self._stand_in, candidate.tiling, self.shape)
                    candidate.forecast = self._forecast.of(rehearsal)
            same = [one for one in same if not one.fault and one.fits(MARGIN * self.budget)]
            fitting += same
            times = [one.cost.seconds for one in fitting if one.fits(self.budget / MARGIN)]
            if same and times and min(one.cost.seconds for one in same) > FAR_SLOWER * min(times):
                break
        return fitting

    def _one_tile(self, tile: int) -> Shape:
        scales = {axis: self._stand_in.outer_scale.along(axis) for axis in self._axes}
        lengths = {a: min(s.input_length(tile), self.shape[a]) for a, s in scales.items()}
        return resized(self.shape, lengths)

    def _tiles(self, step: int, margin: int = 0) -> range:
        """Those that cut both the served latent and the subject's, on which they are judged."""
        along = self._stand_in.outer_scale.along
        shapes = self.shape, self.live.latent.shape
        end = min(max(along(a).cells(shape[a]) for a in self._axes) for shape in shapes) - margin
        step *= math.ceil(max(end, 1) / step / MOST_SIZES)
        return range(step, end, step)

    def _bands(self) -> Iterator[Candidate]:
        bands, settings, halo = self.live.bands, self.live.settings, self.live.halo
        key = "tile_frames" if settings.tile_frames else "tile_rows"
        margin = 2 * bands.scale.cells(halo)
        # Bands keep to the multiples of whatever stride the subject's own keep to.
        for cells in self._tiles(math.gcd(8, bands.scale.cells(settings.band_lengths[0])), margin):
            length = cells * bands.scale.input_step
            keys = {key: [length], "halo": halo}
            yield Candidate(cells + margin, margin, keys, bands.tiling(length, halo))

    def _vae_tiles(self) -> Iterator[Candidate]:
        model, pixels = self.live.decoder.model, self._stand_in.outer_scale.rows
        base = self.live.tilings[0].setting or {}
        sizes = [
            (tile, tile // parts)
            for tile in self._tiles(8 if pixels < 16 else 4)
            for parts in OVERLAPS
            if tile % parts == 0
        ]
        idle: list[str] | None = None
        for tile, overlap in sizes:
            setting = {**base, **vae.setting_for(model, tile, overlap, pixels)}
            if idle is None:
                tiling = loading.vae_tiling(setting)
                idle = idle_keys(Survey(self._stand_in, tiling, self.live.latent.shape))
            setting = {key: value for key, value in setting.items() if key not in idle}
            tiling = loading.vae_tiling(setting)
            yield Candidate(tile, overlap, {"tile_settings": [setting]}, tiling)
