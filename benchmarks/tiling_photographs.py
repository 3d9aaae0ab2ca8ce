"""Calibrate `mode: blended` on a pretrained VAE and scikit-image's photographs.

    python -m benchmarks.tiling_photographs SKIMAGE_DATA WORK_FOLDER [VAE]

It takes about ten minutes of one core. Every decoded tile is kept in the work folder, so a second
run takes seconds. The pictures that were judged are written there too, to be looked at.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

from pytest_labgates.tiling import Settings
from pytest_labgates.tiling.compare.judgement import Outcome
from pytest_labgates.tiling.gates.parity import Trial
from pytest_labgates.tiling.runtime import loading
from pytest_labgates.tiling.runtime.backend import Backend
from pytest_labgates.tiling.runtime.pictures import Array, Picture, Seams
from pytest_labgates.tiling.subject import Live

SIDE = 320
CORNERS = {
    "astronaut.png": (0, 80),
    "rocket.jpg": (40, 160),
    "coffee.png": (20, 140),
    "camera.png": (20, 100),
    "chelsea.png": (0, 60),
    "motorcycle_left.png": (100, 220),
}
SMALL_TILES = {"tile_latent_min_size": 16, "tile_sample_min_size": 128}
BLENDS: dict[str, Callable[[Any], Any]] = {
    "no ramp": torch.ones_like,
    "ramp reversed": lambda share: 1 - share,
}


def main(photographs: Path, work: Path, name: str) -> None:
    work.mkdir(exist_ok=True)
    torch.set_grad_enabled(False)
    vae = diffusers.AutoencoderKL.from_pretrained(name, low_cpu_mem_usage=False).eval()
    for network in (vae.encoder, vae.decoder):
        network.forward = _kept_in(work, network.forward)
    print("photograph, tiling, verdict, step %, tint, detail %, speck %, PSNR")
    for file, (top, left) in CORNERS.items():
        pixels = np.asarray(Image.open(photographs / file).convert("RGB"))[top:, left:][
            :SIDE, :SIDE
        ]
        values = pixels[: len(pixels) // 8 * 8].astype(np.float32) / 127.5 - 1
        picture = torch.from_numpy(values).permute(2, 0, 1)[None].contiguous()
        latent = vae.encode(picture).latent_dist.mode().contiguous().numpy()
        for tiling, outcome, tiled in _outcomes(vae, latent):
            one = outcome.evidence
            measures = one.seam_pct, one.tint, one.detail_pct, one.speck_pct, one.psnr_db
            figures = (f"{measure or 0:.1f}" for measure in measures)
            print(
                file, tiling, "fail" if outcome.findings else "pass", *figures, sep=", ", flush=True
            )
            if tiled is not None:
                shown = (tiled[0].transpose(1, 2, 0).clip(-1, 1) * 127.5 + 128).astype(np.uint8)
                Image.fromarray(shown).save(work / f"{Path(file).stem} {tiling}.png")


def _outcomes(vae: Any, latent: Array) -> Iterator[tuple[str, Outcome, Array | None]]:
    settings = Settings(
        decoder="a:vae", latent="z", tile_settings=[{}, SMALL_TILES], mode="blended"
    )
    decoder = loading.decoder_around(vae, "vae", settings, Backend(True, "float32", "cpu"))
    live = Live.of(settings, decoder, latent)
    stock, small = (Trial(live, tiling, explains=False) for tiling in live.tilings)
    tiled = live.run(live.tilings[0]).picture.values
    yield "256 px", (outcome := stock.configured()), tiled
    for derived in () if outcome.findings else stock.derived():
        yield derived.evidence.name.replace("default tiling", "256 px"), derived, None
    yield "256 px, saved", live.reference.outcome("", _picture(tiled), Seams(), lambda _: ""), None
    yield "128 px", small.configured(), live.run(live.tilings[1]).picture.values
    for name, weigh in BLENDS.items():
        vae.blend_v = blend = _blend(weigh)
        vae.blend_h = lambda left, right, width, blend=blend: blend(left.mT, right.mT, width).mT
        yield name, stock.configured(), live.run(live.tilings[0]).picture.values
        del vae.blend_v, vae.blend_h

    oneshot = live.oneshot.picture.values
    ramp = np.clip((np.arange(SIDE, dtype=np.float32) - 192) / 64, 0, 1)
    tile = (1 - ramp[: oneshot.shape[2], None]) * ramp
    faults = {
        "tile 5% lighter": 0.1,
        "tile 8% redder": np.array([0.16, 0, 0], np.float32)[:, None, None],
        "tile blurred": gaussian_filter(oneshot, (0, 0, 1.5, 1.5)) - oneshot,
    }
    for name, error in faults.items():
        planted = oneshot + error * tile
        yield name, live.reference.outcome("", _picture(planted), Seams(), lambda _: ""), planted


def _picture(values: Array) -> Picture:
    return Picture(values, "float32", "BCHW")


def _blend(weigh: Callable[[Any], Any]) -> Callable[[Any, Any, int], Any]:
    def blend(earlier: Any, later: Any, rows: int) -> Any:
        rows = min(earlier.shape[2], later.shape[2], rows)
        weights = weigh(torch.arange(rows) / rows)[:, None]
        later[:, :, :rows] = torch.lerp(earlier[:, :, -rows:], later[:, :, :rows], weights)
        return later

    return blend


def _kept_in(work: Path, forward: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def kept(tile: Any) -> Any:
        key = hashlib.sha256(repr(tuple(tile.shape)).encode() + tile.numpy().tobytes()).hexdigest()
        if not (path := work / f"{key}.npy").exists():
            output = forward(tile.contiguous(memory_format=torch.channels_last))
            np.save(path, output.contiguous().numpy())
        return torch.from_numpy(np.load(path))

    return kept


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), [*sys.argv[3:], "stabilityai/sd-vae-ft-mse"][0])
