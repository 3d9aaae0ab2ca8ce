"""Every layout, by the name that `format` gives it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pytest_labgates.core.declaration.registry import Registry

if TYPE_CHECKING:
    from pytest_labgates.audio.layouts.base import Layout
    from pytest_labgates.audio.settings import Settings
    from pytest_labgates.core.lab import Lab

LAYOUTS: Registry[type[Layout]] = Registry("labgates.audio_layouts", "audio layout")


def open_layout(lab: Lab, settings: Settings) -> Layout:
    return LAYOUTS[settings.format](lab, settings)
