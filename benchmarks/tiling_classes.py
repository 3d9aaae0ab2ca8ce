"""What the gates say of each diffusers class that can tile, against docs/tiling-diffusers.md.

    python -m benchmarks.tiling_classes [CLASS...]

Each class is built narrow, with random weights and small tiles. It takes some minutes.
"""

from __future__ import annotations

import inspect
import re
import sys
from pathlib import Path
from typing import Any

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling import Settings, measure_geometry, open_decoder
from pytest_labgates.tiling.gates.parity import Trial

PAGE = Path(__file__).parents[1] / "docs/tiling-diffusers.md"


def sides(**keys: int) -> dict[str, int]:
    return {f"tile_{k}_{side}": v for k, v in keys.items() for side in ("height", "width")}


KL = {"tile_sample_min_size": 64, "tile_latent_min_size": 8}
TINY = {"tile_sample_min_size": 128, "tile_latent_min_size": 16}
SMALL, LARGE = sides(sample_min=64, sample_stride=48), sides(sample_min=128, sample_stride=96)
COG = {"tile_sample_min_height": 96, "tile_sample_min_width": 80}
AUDIO = {"tile_latent_min_length": 32, "tile_latent_overlap": 12}
AUDIO |= {"tile_sample_min_length": 256, "tile_sample_overlap": 96}

# The factory, a latent's and a picture's size, and a tile setting.
CLASSES: dict[str, tuple[str, list[int], list[int], dict[str, int]]] = {
    "AutoencoderDC": ("dc", [12, 12], [96, 96], SMALL),
    "AutoencoderKL": ("kl", [12, 12], [96, 96], KL),
    "AutoencoderKLAllegro": ("allegro", [6, 4, 4], [24, 32, 32], {}),
    "AutoencoderKLCogVideoX": ("cogvideox", [3, 14, 2], [9, 112, 16], COG),
    "AutoencoderKLCosmos": ("cosmos", [1, 10, 2], [1, 80, 16], SMALL),
    "AutoencoderKLFlux2": ("flux2", [12, 12], [96, 96], KL),
    "AutoencoderKLHunyuanImage": ("hunyuan_image", [12, 12], [48, 48], {}),
    "AutoencoderKLHunyuanImageRefiner": ("hunyuan_refiner", [1, 6, 2], [1, 96, 32], SMALL),
    "AutoencoderKLHunyuanVideo": ("hunyuan", [2, 10, 2], [5, 80, 16], SMALL),
    "AutoencoderKLHunyuanVideo15": (
        "hunyuan15",
        [2, 6, 2],
        [5, 96, 32],
        sides(sample_min=64, latent_min=4),
    ),
    "AutoencoderKLKVAE": ("kvae", [20, 8], [40, 16], {}),
    "AutoencoderKLKVAEVideo": ("kvae_video", [2, 2, 2], [5, 16, 16], {}),
    "AutoencoderKLLTX2Video": ("ltx2", [2, 6, 2], [9, 192, 64], LARGE),
    "AutoencoderKLLTXVideo": ("ltx", [2, 6, 2], [9, 192, 64], LARGE),
    "AutoencoderKLMagvit": ("magvit", [3, 10, 2], [9, 80, 16], SMALL),
    "AutoencoderKLMiniMaxH3": (
        "minimax",
        [7, 12, 4],
        [17, 48, 16],
        sides(sample_min=32, sample_min_overlap=8),
    ),
    "AutoencoderKLMochi": ("mochi", [2, 10, 2], [7, 80, 16], SMALL),
    "AutoencoderKLQwenImage": ("qwen", [1, 10, 4], [1, 80, 32], SMALL),
    "AutoencoderKLQwenImage21": ("qwen21", [1, 6, 4], [1, 96, 64], SMALL),
    "AutoencoderKLWan": ("wan_with_patches", [2, 6, 2], [5, 160, 32], SMALL),
    "AutoencoderOobleck": ("oobleck", [64], [512], AUDIO),
    "AutoencoderTiny": ("tiny", [20, 12], [160, 96], TINY),
    "AutoencoderVidTok": ("vidtok", [3, 10, 2], [12, 80, 16], sides(sample_min=64)),
    "ConsistencyDecoderVAE": ("consistency", [20, 8], [40, 16], {}),
    "LTX2VideoDiffusionDecoderModel": (
        "ltx2_diffusion",
        [1, 3, 1],
        [1, 96, 32],
        sides(sample_min=64, sample_stride=32),
    ),
}


def documented(name: str) -> list[str]:
    (row,) = re.findall(rf"^\| `{name}` \| `?(\w+)`? \| `?(\w+)`? \|", PAGE.read_text(), re.M)
    return list(row)


def outcomes(name: str) -> list[str]:
    """For decoding and for encoding: `pass`, or the code of geometry's first finding."""
    factory, latent, picture, setting = CLASSES[name]
    keys: dict[str, Any] = {"decoder": f"tests.tiling.vaes:{factory}", "tile_settings": [setting]}
    channels = 2 if factory == "oobleck" else 3
    return [
        _outcome(Settings(latent_shape=[1, 4, *latent], **keys)),
        _outcome(Settings(latent_shape=[1, channels, *picture], direction="encode", **keys)),
    ]


def _outcome(settings: Settings) -> str:
    subject = open_decoder(Lab(Path.cwd()), settings)
    try:
        parity = Trial(subject.live, subject.live.tilings[0], explains=False).configured()
        findings = measure_geometry(subject).findings
    except InputError as error:
        return error.finding.code
    except (ValueError, RuntimeError):
        if "diffusers" not in inspect.trace()[-1].filename:
            raise
        return "crash"
    if findings:
        print("   ", len(findings), findings[0].where, findings[0].message)
        return findings[0].code
    return "pass" if parity.evidence.max_abs_error is not None else parity.findings[0].code


if __name__ == "__main__":
    wrong = 0
    for name in sys.argv[1:] or CLASSES:
        found = outcomes(name)
        wrong += found != documented(name)
        print(name, *found, "" if found == documented(name) else "(not as documented)", flush=True)
    sys.exit(bool(wrong))
