import sys

import pytest

from pytest_labgates.core.lab import Lab
from pytest_labgates.tiling import Settings, open_decoder
from tests.tiling import models
from tests.tiling.support import SHAPE


@pytest.fixture(autouse=True)
def _forgetful_tilers():
    models.MEMORY.clear()


@pytest.fixture
def own_code(lab, monkeypatch):
    """A lab whose modules are forgotten after the test."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lab
    own = {path.stem for path in lab.iterdir()}
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        del sys.modules[name]


@pytest.fixture
def opened(lab, monkeypatch):
    """Open a subject. Code is named as in models.py and loops.py. The decoder is `local`."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def open_subject(device="cpu", **keys):
        if not keys.keys() & {"tiled", "diffusers"}:
            keys.setdefault("decoder", "local")
        if not keys.keys() & {"tiled", "latent"}:
            keys.setdefault("latent_shape", SHAPE)
        for key in keys.keys() & {"decoder", "tiler", "loop"}:
            keys[key] = _reference(keys[key])
        if "alongside" in keys:
            keys["alongside"] = [_reference(name) for name in keys["alongside"]]
        return open_decoder(Lab(lab), Settings(**keys), device)

    return open_subject


def _reference(name):
    module = "loops" if name[0].isupper() else "models"
    return name if ":" in name else f"tests.tiling.{module}:{name}"
