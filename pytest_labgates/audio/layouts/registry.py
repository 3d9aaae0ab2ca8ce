"""Every layout, by the name that `format` gives it."""

from __future__ import annotations

from collections.abc import Callable

from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.lhotse import Lhotse
from pytest_labgates.audio.layouts.members import by_name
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
    layout = _LAYOUTS[settings.format](lab, settings)
    given = settings.manifest or settings.shards
    layout.name = given if isinstance(given, str) else given[0]
    layout.pair, layout.extract = getattr(layout, "pair", by_name), None
    layout.timed = settings.format != "webdataset"
    return layout
