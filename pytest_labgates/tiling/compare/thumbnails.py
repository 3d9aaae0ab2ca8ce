"""Small pictures of a difference, for the report's page."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from dataclasses import dataclass

import numpy as np

from pytest_labgates.core.declaration.rules import NonNegative
from pytest_labgates.tiling.runtime.pictures import Array, Place

SIDE = 80
"""The longer side of a whole picture, at most."""
ZOOM = 32
LEVELS = 64
"""Shades of each colour. Fewer than 256 make a third less to store."""


@dataclass(frozen=True)
class View:
    """Three PNG files in base64."""

    oneshot: str
    tiled: str
    difference: str
    white: NonNegative
    """The absolute error that `difference` draws as white."""


@dataclass(frozen=True)
class Thumbnails:
    """One frame of one tiling: whole, and around `centre` at full size."""

    tiling: str
    centre: Place
    """Where the picture is worst."""
    whole: View
    zoom: View


def thumbnails_of(name: str, tiled: Array, oneshot: Array, centre: Place) -> Thumbnails:
    tiled, oneshot = _frame(tiled, centre), _frame(oneshot, centre)
    height, width = oneshot.shape[1:]
    top = max(min(centre.row - ZOOM // 2, height - ZOOM), 0)
    left = max(min(centre.column - ZOOM // 2, width - ZOOM), 0)
    window = np.s_[:, top : top + ZOOM, left : left + ZOOM]
    low, high = float(oneshot.min()), float(oneshot.max())
    zoom = _view(tiled[window], oneshot[window], low, high)
    return Thumbnails(name, centre, _view(tiled, oneshot, low, high), zoom)


def _frame(picture: Array, place: Place) -> Array:
    """(C, H, W) at a place: three channels, or else the one that the place is in."""
    channels = picture[place.item or 0, :, place.frame or 0].astype(np.float64)
    return channels if len(channels) == 3 else channels[place.channel or 0][None]


def _view(tiled: Array, oneshot: Array, low: float, high: float) -> View:
    error = np.abs(tiled - oneshot).max(axis=0, keepdims=True)
    white = float(error.max())
    counts = _shrunk(np.ones_like(error), np.add)
    right, given = (_png(_shrunk(one, np.add) / counts, low, high) for one in (oneshot, tiled))
    return View(right, given, _png(_shrunk(error, np.maximum), 0, white), white)


def _shrunk(frame: Array, combine: np.ufunc) -> Array:
    step = math.ceil(max(frame.shape[1:]) / SIDE)
    for axis in (1, 2):
        frame = combine.reduceat(frame, np.arange(0, frame.shape[axis], step), axis=axis)
    return frame


def _png(frame: Array, black: float, white: float) -> str:
    """8-bit grey or RGB. Each row is stored as its difference from the row above (filter 2)."""
    channels, height, width = frame.shape
    shades = np.clip((frame - black) / (white - black or 1), 0, 1)
    levels = np.round(shades * (LEVELS - 1)).astype(np.uint8) * np.uint8(256 // LEVELS)
    rows = np.moveaxis(levels, 0, -1).reshape(height, -1)
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if channels == 3 else 0, 0, 0, 0)
    chunks = {b"IHDR": header, b"IDAT": zlib.compress(filtered.tobytes(), 9), b"IEND": b""}
    file = b"\x89PNG\r\n\x1a\n"
    for kind, data in chunks.items():
        file += struct.pack(">I", len(data)) + kind + data
        file += struct.pack(">I", zlib.crc32(kind + data))
    return base64.b64encode(file).decode("ascii")
