"""FLAC (RFC 9639) without decoding: STREAMINFO, frame headers and frame checksums.

A frame ends with its own CRC-16, so the CRC of any run of whole frames is zero. That alone would
pass a cut between frames, so the frames must also count up to STREAMINFO's total.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Mapping

import numpy as np
from fastcrc import crc8, crc16

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.flac_metadata import Metadata, read_metadata
from pytest_labgates.audio.containers.header import (
    Data,
    Header,
    SoundfileLimitError,
    before_trailing_tags,
)

_STREAMINFO = struct.Struct(">4xB3sHH3x3sQ16s")
_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << shift for shift in range(8)))
_RATES = (
    *(0, 88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000),
    *(1000, 1, 10),  # The units of a rate that is spelled out.
)
_SIZE_BYTES, _RATE_BYTES = {6: 1, 7: 2}, {12: 1, 13: 2, 14: 2}
"""The codes with which a block size or a rate is spelled out, and in how many bytes."""
_FIELD_BYTES = [
    _SIZE_BYTES.get(byte >> 4, 0) + _RATE_BYTES.get(byte & 15, 0) for byte in range(256)
]
_NUMBER_BYTES = [max(7 - (byte ^ 0xFF).bit_length(), 0) for byte in range(256)]
"""How many bytes follow the first of a frame's number, which is spelled as in UTF-8."""
_DEPTHS = (0, 8, 12, 0, 16, 20, 24, 32)
_USUAL_DEPTHS = (8, 16, 24)
_FIXED_SYNC, _VARIABLE_SYNC = b"\xff\xf8", b"\xff\xf9"
_STEREO_LAYOUTS = (1, 8, 9, 10)
_MOST_PREDICTED = 2048
"""Frames. Later ones have numbers of three bytes."""

Frame = tuple[int, int, int, int, int]
"""Its number, samples, rate, channels and depth. A rate or depth of 0 defers to STREAMINFO."""


def flac(data: Data, start: int, whole: bool) -> Header:
    """Check the last frame or, if `whole` or in doubt, every frame."""
    if len(info := data[start : start + _STREAMINFO.size]) < _STREAMINFO.size:
        raise ClipError("truncated", "the FLAC ends inside STREAMINFO")
    kind, size, least_block, block, largest, packed, md5 = _STREAMINFO.unpack(info)
    rate, total = packed >> 44, packed & 0xFFFFFFFFF
    channels, bits = (packed >> 41 & 7) + 1, (packed >> 36 & 31) + 1
    if kind & 0x7F or size != b"\0\0\x22" or not rate:
        raise ClipError("corrupt", "the FLAC does not begin with a valid STREAMINFO")
    header = Header("FLAC", rate, channels, total, False, bits, md5 if any(md5) else None)
    tail_bytes = int.from_bytes(largest) or block * channels * bits // 8 + 64
    ends_well = _ends_well(data[-tail_bytes:], header, block)
    if whole or not ends_well:
        content = data[:]
        metadata = read_metadata(content, start)
        plain = ends_well and _frames_are_as_predicted(content, metadata.end, header, block)
        if not plain:
            _check_frames(content, metadata.end, header)
        if whole and total and not _fits_frames(content, metadata, least_block, block, total):
            header = header._replace(doubt="the FLAC's metadata is damaged or unusual")
        elif plain and not start:
            header = Header("FLAC", rate, channels, total, False, bits, header.md5, plain=True)
    return header if bits in _USUAL_DEPTHS else header._replace(frames=None, plain=False)


def frame_at(data: bytes, at: int) -> Frame | None:
    """The frame header that starts with the sync code at `at`, if it is a valid one."""
    if at + 6 > len(data):
        return None
    return _frame(data[at : at + 6 + _FIELD_BYTES[data[at + 2]] + _NUMBER_BYTES[data[at + 4]]])


@functools.lru_cache(maxsize=2**12)
def _frame(head: bytes) -> Frame | None:
    """Cached, because the nth frame of most clips of a corpus has the very same header."""
    size_code, rate_code, layout = head[2] >> 4, head[2] & 15, head[3] >> 4
    if not size_code or rate_code == 15 or layout > 10 or head[3] & 1 or crc8.smbus(head):
        return None
    more = _NUMBER_BYTES[head[4]]
    number = head[4] & 0x3F >> more if more else head[4]
    for byte in head[5 : 5 + more]:
        number = number << 6 | byte & 0x3F
    fields, width = head[5 + more : -1], _SIZE_BYTES.get(size_code, 0)
    samples = int.from_bytes(fields[:width]) + 1 if width else _BLOCK_SIZES[size_code]
    rate = _RATES[rate_code] * (int.from_bytes(fields[width:]) if rate_code in _RATE_BYTES else 1)
    return number, samples, rate, layout + 1 if layout < 8 else 2, _DEPTHS[head[3] >> 1 & 7]


def _ends_well(tail: bytes, header: Header, block: int) -> bool:
    """Whether the bytes end with a whole frame of the stated format that holds the last sample."""
    at = len(tail) - 1
    while (at := tail.rfind(0xFF, 0, at)) >= 0:  # `rfind` is quick only for one byte.
        if tail[at + 1] in (0xF8, 0xF9) and (frame := frame_at(tail, at)):
            samples_per_number = block if tail[at + 1] == 0xF8 else 1
            if frame[0] * samples_per_number + frame[1] == header.frames:
                stated = (header.rate, header.channels, header.bits)
                return frame[2:] == stated and not crc16.umts(tail[at:])
    return False


def _fits_frames(data: bytes, metadata: Metadata, least_block: int, block: int, total: int) -> bool:
    """Whether the metadata is well formed, and what decoders seek by agrees with the frames."""
    first = frame_at(data, metadata.end)
    if not (metadata.is_usual and first):
        return False
    is_fixed = data.startswith(_FIXED_SYNC, metadata.end)
    if is_fixed and (least_block != block or first[1] != min(block, total)):
        return False
    for sample, offset in metadata.seek_points:
        frame = frame_at(data, metadata.end + offset)
        if not frame or frame[0] * (block if is_fixed else 1) != sample:
            return False
    return True


def _frames_are_as_predicted(data: bytes, first: int, header: Header, block: int) -> bool:
    """The quick proof of a usual FLAC that ends well. Anything else is for `_check_frames`.

    One CRC covers all frames, and the header of each whole block is known before it is read.
    """
    if frame_at(data, first) != (0, block, header.rate, header.channels, header.bits):
        return False
    count = (header.frames or 0) // block
    if count > _MOST_PREDICTED or not data.startswith(_FIXED_SYNC, first):
        return False
    head = data[first : first + 5 + _FIELD_BYTES[data[first + 2]]]
    number_of = _predicted(head, header.channels).get
    # Every header starts with the same three bytes, of which two fall in one aligned pair.
    pairs = np.frombuffer(data, "<u2", (len(data) - first) // 2, first)
    is_start = pairs == head[0] | head[1] << 8
    is_start |= pairs == head[1] | head[2] << 8
    find, pair, found = is_start.tobytes().find, 0, 0
    while pair >= 0:
        at = first + 2 * pair
        if data[at] != 0xFF:
            at -= 1
        if (number := number_of(data[at : at + 6])) is not None:
            if number != found:
                return False
            found += 1
        pair = find(1, pair + 1)
    return found == count and not crc16.umts(memoryview(data)[first:])


@functools.lru_cache(maxsize=64)
def _predicted(first: bytes, channels: int) -> Mapping[bytes, int]:
    """From the first six bytes of each frame that is laid out like the first, to its number."""
    numbers = {}
    for layout in _STEREO_LAYOUTS if channels == 2 else (channels - 1,):
        start = first[:3] + bytes([layout << 4 | first[3] & 15])
        for number in range(_MOST_PREDICTED):
            head = start + chr(number).encode() + first[5:]
            head += bytes([crc8.smbus(head)])
            numbers[head[:6]] = number
    return numbers


def _syncs(data: bytes, start: int, end: int) -> list[int]:
    """Where the two bytes at `start` occur. `find` is quick only for one byte, hence the mask."""
    values = np.frombuffer(data, np.uint8, end)
    is_sync = values[:-1] == 0xFF
    is_sync &= values[1:] == data[start + 1]
    mask, found, at = is_sync.tobytes(), [], start
    while at >= 0:
        found.append(at)
        at = mask.find(1, at + 1)
    return found


def _check_frames(data: bytes, first: int, header: Header) -> None:
    end, total = before_trailing_tags(data), header.frames or 0
    if end - first < 2:
        if total:
            raise ClipError("truncated", f"the FLAC has none of its {total:,} samples")
        return
    if data[first : first + 2] not in (_FIXED_SYNC, _VARIABLE_SYNC):
        raise ClipError("corrupt", "no FLAC frame follows the metadata")
    syncs = _syncs(data, first, end)
    samples, last = _follow(data, syncs, header)
    if not samples or samples < total or crc16.umts(data[last:end]):
        later = [frame_at(data, at) for at in syncs if at > last]
        goes_on = any(frame and frame[3] == header.channels for frame in later)
        if 0 < samples < total and not goes_on:
            raise ClipError("truncated", f"the FLAC ends by sample {samples:,} of {total:,}")
        raise ClipError("corrupt", f"the FLAC frame at byte {last:,} is damaged or cut")
    if not total:
        detail = "soundfile cannot load FLAC that does not state its length"
        raise SoundfileLimitError(header._replace(frames=samples), detail)
    if samples > total:
        raise ClipError("corrupt", f"the FLAC has {samples:,} samples, and states {total:,}")


def _follow(data: bytes, syncs: list[int], header: Header) -> tuple[int, int]:
    """The samples in the run of consecutive frames, and the start of its last, yet unchecked."""
    view, stated = memoryview(data), (header.rate, header.channels, header.bits)
    count = samples = crc = 0
    last = checked = syncs[0]
    for at in syncs:
        # Audio can look like a header, but hardly where the CRC also comes to zero.
        crc, checked = crc16.umts(view[checked:at], crc), at
        if crc or not (frame := frame_at(data, at)):
            continue
        if frame[0] not in (count, samples):
            if frame[0] < count and frame[2:] == stated:
                raise ClipError("corrupt", f"the FLAC repeats frame {frame[0]:,} at byte {at:,}")
            continue
        if frame[2:] != stated:
            _check_format(frame, header, samples)
        count, samples, last = count + 1, samples + frame[1], at
    return samples, last


def _check_format(frame: Frame, header: Header, sample: int) -> None:
    stated = {"rate": header.rate, "channel count": header.channels, "depth": header.bits}
    for (name, before), now in zip(stated.items(), frame[2:], strict=True):
        if now not in (0, before):
            detail = f"the {name} changes from {before} to {now} at sample {sample:,}"
            raise ClipError("format_change", detail)
