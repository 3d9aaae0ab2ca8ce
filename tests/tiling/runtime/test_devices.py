"""Placement, on torch's `meta` device, and the switches that are pinned."""

import subprocess
import sys

import pytest

from pytest_labgates.core.lab import Lab
from pytest_labgates.tiling import FAMILY, Settings, measure_parity
from pytest_labgates.tiling.runtime.loading import load_decoder
from tests.tiling import models
from tests.tiling.support import TORCH, refusal

pytest.importorskip("torch")

SWITCHES = """
import torch
from torch import backends
from pytest_labgates.tiling.runtime.backend import pinned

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


def test_a_factory_that_takes_the_device_is_given_it(lab, opened):
    settings = opened(decoder="placed", tile_rows=[4], **TORCH).settings
    load_decoder(Lab(lab), settings, "meta")
    assert models.MEMORY["device"] == "meta"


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


def test_reductions_in_half_precision_are_pinned_recorded_and_restored(opened):
    import torch

    parity = measure_parity(opened(decoder="weightless", tile_rows=[4], **TORCH))
    for kind in ("fp16", "bf16"):
        switch = f"allow_{kind}_reduced_precision_reduction"
        assert parity.evidence.platform.torch_backends[f"cuda.matmul.{switch}"] is False
        assert getattr(torch.backends.cuda.matmul, switch)
