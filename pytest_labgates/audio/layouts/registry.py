"""Every layout, by the name that `format` gives it."""

from __future__ import annotations

from collections.abc import Callable

from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.lhotse import Lhotse
from pytest_labgates.audio.layouts.nemo import Nemo
from pytest_labgates.audio.layouts.offsets import Offsets
from pytest_labgates.audio.layouts.webdataset import WebDataset
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.lab import Lab

_LAYOUTS: dict[str, Callable[[Lab, Settings], Layout]] = {
    "offsets": Offsets,
    "nemo": Nemo,
    "lhotse": Lhotse,
    "webdataset": WebDataset,
}


def open_layout(lab: Lab, settings: Settings) -> Layout:
    return _LAYOUTS[settings.format](lab, settings)
