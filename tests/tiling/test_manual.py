"""The examples of docs/tiling.md, as they are printed."""

import shlex
import sys

import pytest
import yaml
from safetensors.numpy import save_file

from pytest_labgates.cli import main
from tests.docs import blocks
from tests.tiling.support import measured
from tests.tiling.tilers import noise

PAGE = "docs/tiling.md"


@pytest.mark.slow
def test_a_diffusers_vae_is_checked_and_tuned(lab, monkeypatch, capsys):
    diffusers = pytest.importorskip("diffusers")
    import torch

    torch.manual_seed(0)
    narrow = {"block_out_channels": (8,), "norm_num_groups": 1, "mid_block_add_attention": False}
    diffusers.AutoencoderKL(sample_size=32, **narrow).save_pretrained(lab / "models/vae")
    (lab / "latents").mkdir()
    save_file({"latent": noise(1, 4, 44, 44)}, lab / "latents/street.safetensors")
    (lab / "labgates.yaml").write_text(blocks(PAGE, "yaml")[0])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(lab)
    for block in blocks(PAGE, "console"):
        capsys.readouterr()
        assert main(shlex.split(block.removeprefix("$ labgates"))) == 0
    assert yaml.safe_load(capsys.readouterr().out).keys() == {"tile_settings", "max_memory_mb"}


def test_an_own_tiler_is_red_and_then_green(own_code):
    serving, unit_test = blocks(PAGE, "python")
    subjects = yaml.safe_load(blocks(PAGE, "yaml")[1])["tiling"]
    (own_code / "serving.py").write_text(serving)
    gates = measured(own_code, subjects["mine"])
    assert [name for name, gate in gates.items() if not gate] == ["parity"]
    assert blocks(PAGE, "text")[0].strip() in gates["parity"].findings[0].message
    assert measured(own_code, subjects["needed"])["parity"].evidence.halo == 1

    sys.modules["serving"].HALO = 1
    names = {}
    exec(unit_test, names)
    names["test_bands"]()
