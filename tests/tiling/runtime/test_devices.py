"""Placement, on torch's `meta` device, and the switches that are pinned."""

import subprocess
import sys

import pytest

from pytest_labgates.tiling import FAMILY, Settings, measure_parity
from pytest_labgates.tiling.gates.parity import parity_of
from tests.tiling import models
from tests.tiling.support import TORCH, held, refusal
from tests.tiling.tilers import noise

pytest.importorskip("torch")

SWITCHES = """
import torch
from torch import backends
from pytest_labgates.tiling.runtime.switches import pinned

NEW = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv]
OLD = [
    torch.get_float32_matmul_precision,
    lambda: backends.cuda.matmul.allow_tf32,
    lambda: backends.cudnn.allow_tf32,
]

def attempt(read):
    try:
        return read()
    except RuntimeError:
        return "raises"

def state():
    return [switch.fp32_precision for switch in NEW] + [attempt(read) for read in OLD]

for change in [
    "pass",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'none'; assert backends.mkldnn.conv.fp32_precision == 'none'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "torch.set_float32_matmul_precision('medium')",
    "backends.cuda.matmul.fp32_precision = 'ieee'",
    "backends.cudnn.allow_tf32 = False; backends.cudnn.conv.fp32_precision = 'tf32'",
]:
    exec(change)
    before = state()
    with pinned():
        assert state() == ["ieee"] * 4 + ["highest", False, False], (change, state())
    assert state() == before, (change, before, state())
"""


def test_a_module_and_its_latent_go_to_the_device(opened):
    opened(device="meta", decoder="reports_its_devices", tile_rows=[4], **TORCH).oneshot()
    assert models.MEMORY["devices"] == {"meta"}


def test_a_factory_that_takes_the_device_is_given_it(opened):
    decoder = opened(device="meta", decoder="placed", tile_rows=[4], **TORCH).source.decoder
    assert (models.MEMORY["device"], decoder.was_placed) == ("meta", True)


def test_a_factory_that_cannot_be_placed_is_told_what_to_do(opened):
    keys = {"decoder": "left_on_the_cpu", "tile_rows": [4], **TORCH}
    assert measure_parity(opened(**keys))
    finding = refusal(opened(device="meta", **keys).oneshot)
    assert finding.code == "bad_code"
    assert "a parameter `device`" in finding.message


@pytest.mark.parametrize(("devices", "card"), [(["cuda"], True), (["cpu", "cuda"], False)])
def test_geometry_takes_a_card_if_the_decoder_may_not_run_on_the_cpu(devices, card):
    settings = Settings(decoder="m:f", tiler="m:t", devices=devices, **TORCH)
    assert FAMILY.gate("tiling.geometry").needs_card(settings) == card


def test_old_and_new_tf32_switches_agree_inside_and_are_restored():
    done = subprocess.run([sys.executable, "-c", SWITCHES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1500:]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_shows_what_tiles_save():
    def hungry(latent):
        return latent + latent.repeat(1024, 0).mean(0)

    evidence = parity_of(held(hungry, noise(1, 256, 64), tile_rows=[16], mode="close")).evidence
    whole, tiled = evidence.oneshot_cost, evidence.tilings[0].cost
    assert whole.peak_bytes > 60e6 > 4 * tiled.peak_bytes
    assert min(whole.seconds, tiled.seconds) > 0
