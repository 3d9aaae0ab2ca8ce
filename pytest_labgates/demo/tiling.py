"""Demo: video decoders under tilers, a step loop and chunks in time, and a torch decoder."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from pytest_labgates.demo.section import Section

VIDEO = {"decoder": "demo_tiling:smoothing_decoder", "latent_shape": [4, 1, 16, 16]}
BANDS = {"framework": "torch", "latent_shape": [1, 4, 32, 40], "tile_rows": [8], "mode": "close"}
BLEND = {
    "decoder": "demo_tiling:centring_decoder",
    "latent": "tiling/sunset.npy",
    "mode": "blended",
}
CHUNKS = {
    "decoder": "demo_tiling:remembering_decoder",
    "latent_shape": [4, 12, 6, 8],
    "tile_frames": [3],
}

SOUND: dict[str, dict[str, Any]] = {
    "strips": {**VIDEO, "loop": "demo_tiling:StripLoop"},
    "bands": {"decoder": "demo_tiling:convolutional_decoder", **BANDS, "halo": "auto"},
    "blend": {**BLEND, "tiler": "demo_tiling:blended_bands", "threads": 2},
    "chunks": {**CHUNKS, "halo": "auto"},
}
BROKEN: dict[str, dict[str, Any]] = {
    "blend": {**BLEND, "tiler": "demo_tiling:bands_without_a_ramp"},
    "small": {**VIDEO, "tiler": "demo_tiling:squares_and_a_rest"},
    "threads": {**VIDEO, "tiler": "demo_tiling:squares_from_one_queue", "threads": 2},
}
PLANTED = {
    "tiling.parity[blend]": "seam",
    "tiling.geometry[small]": "tiler_raised",
    "tiling.isolation[threads]": "interference",
}


def _sunset() -> Any:
    """A latent that fades from top to bottom, with a disc in it. Seams show most on a sky."""
    rows, columns = np.mgrid[-1:1:40j, -1:1:40j]
    sun = np.exp(-((rows**2 + columns**2) ** 2) * 150)
    return np.stack([rows + sun, rows / 2 + sun, -rows]).astype(np.float32)


def build(folder: Path, broken: bool) -> Section:
    shutil.copyfile(Path(__file__).with_name("tiling_code.py"), folder / "demo_tiling.py")
    (folder / "tiling").mkdir(exist_ok=True)
    np.save(folder / "tiling/sunset.npy", _sunset())
    return Section(BROKEN, frozenset(), PLANTED) if broken else Section(SOUND, frozenset({"bands"}))
