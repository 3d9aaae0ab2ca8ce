"""FLAC (RFC 9639) without decoding: STREAMINFO, frame headers and frame checksums.

A frame ends with its own CRC-16, so the CRC of any run of whole frames is zero. That alone would
pass a cut between frames, so the frames must also count up to STREAMINFO's total.
"""

from __future__ import annotations

import functools
import itertools
import struct

import numpy as np
from fastcrc import crc8, crc16

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import (
    Data,
    Header,
    SoundfileLimitError,
    before_trailing_tags,
)

_STREAMINFO = struct.Struct(">4xB3sHH6xQ16s")
_USUAL_START = struct.Struct(">8s2xH2xIQ")
_USUAL_FIRST_BYTES = (b"fLaC\0\0\0\x22", b"fLaC\x80\0\0\x22")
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
_SIZE_CODES = {size: code for code, size in enumerate(_BLOCK_SIZES) if size}
_RATE_CODES = {rate: code for code, rate in enumerate(_RATES[:12]) if rate}
_PAIRINGS = (0x80, 0x90, 0xA0)
_PADDING, _SEEK_TABLE, _COMMENTS = 1, 3, 4
_SEEK_POINT, _UNUSED_POINT = struct.Struct(">QQ2x"), 2**64 - 1

COMPILED_AFTER = 2**13
"""Loading compiled code takes as long as it saves on about so many clips, so fewer go without."""
_whole_clips = itertools.count()

Format = tuple[int, int, int]
"""A rate, channels and a length in samples."""
Frame = tuple[int, int, int, int, int]
"""Its number, samples, rate, channels and depth. A rate or depth of 0 defers to STREAMINFO."""
SeekPoints = list[tuple[int, int]]
"""Each a sample, and how far its frame lies from the first."""


def flac(data: Data, start: int, whole: bool) -> Header:
    """Check the last frame or, if `whole` or if that is not as usual, every frame."""
    if len(info := data[start : start + _STREAMINFO.size]) < _STREAMINFO.size:
        raise ClipError("truncated", "the FLAC ends inside STREAMINFO")
    kind, size, least_block, block, packed, md5 = _STREAMINFO.unpack(info)
    rate, total = packed >> 44, packed & 0xFFFFFFFFF
    channels, bits = (packed >> 41 & 7) + 1, (packed >> 36 & 31) + 1
    if kind & 0x7F or size != b"\0\0\x22" or not rate:
        raise ClipError("corrupt", "the FLAC does not begin with a valid STREAMINFO")
    header = Header("FLAC", rate, channels, total, False, bits, md5 if any(md5) else None)
    usual = usual_end(info)
    ends_well = bool(usual and is_whole_frame(tail := data[-usual[1] :], len(tail), usual[2]))
    if whole or not ends_well:
        content = data[:]
        first, points = read_metadata(content, start)
        if not (ends_well and _frames_count_up(content, first, header, block)):
            _check_frames(content, first, header)
        if whole and total and not _fits_frames(content, first, points, least_block, block, total):
            header = header._replace(doubt="the FLAC's metadata is damaged or unusual")
        elif ends_well and not start:
            header = Header("FLAC", rate, channels, total, False, bits, header.md5, plain=True)
    return header if bits in _USUAL_DEPTHS else header._replace(frames=None, plain=False)


def usual_end(head: bytes) -> tuple[Format, int, bytes] | None:
    """What the first bytes of a FLAC state, if it is as the common encoders write it.

    That is its format, the most bytes that its last frame has, and how that frame begins.
    """
    first, block, largest, packed = _USUAL_START.unpack_from(head)
    total, layout = packed & 0xFFFFFFFFF, _usual_layout(first, packed >> 36)
    if not (layout and 0 < total <= block << 15):
        return None
    rate, channels, bits, rate_code, code = layout
    number, last = divmod(total - 1, block)
    if size_code := _SIZE_CODES.get(last + 1):
        spelled = b""
    else:
        size_code, spelled = (7, last.to_bytes(2)) if last > 255 else (6, last.to_bytes(1))
    start = b"\xff\xf8%c%c%b%b" % (size_code << 4 | rate_code, code, chr(number).encode(), spelled)
    uncompressed, largest = (last + 1) * channels * bits // 8 + 64, largest & 0xFFFFFF
    return (rate, channels, total), largest if 0 < largest < uncompressed else uncompressed, start


@functools.lru_cache(maxsize=64)
def _usual_layout(first: bytes, stated: int) -> tuple[int, int, int, int, int] | None:
    """The rate, channels and depth, and the codes that spell them in a frame's header."""
    rate, channels, bits = stated >> 8, (stated >> 5 & 7) + 1, (stated & 31) + 1
    if first not in _USUAL_FIRST_BYTES or rate not in _RATE_CODES or bits not in _USUAL_DEPTHS:
        return None
    return rate, channels, bits, _RATE_CODES[rate], (channels - 1) << 4 | _DEPTHS.index(bits) << 1


def is_whole_frame(tail: bytes, end: int, start: bytes) -> bool:
    """Whether the bytes up to `end` close with a frame that begins as `usual_end` says."""
    at = tail.find(start, 0, end)
    if at < 0 and start[3] >> 4 == 1:  # Each stereo frame chooses how to pair its channels.
        for way in _PAIRINGS:
            paired = start[:3] + bytes([way | start[3] & 15]) + start[4:]
            at = max(at, tail.find(paired, 0, end))
    return at >= 0 and not crc16.umts(tail[at:end])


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


def read_metadata(data: bytes, start: int) -> tuple[int, SeekPoints | None]:
    """Where the first frame starts, and the seek points. No checksum covers these blocks.

    The points are None if a block is malformed or of a rare kind, which a decoder must then try.
    """
    at, is_last, is_usual = start + _STREAMINFO.size, data[start + 4] >= 0x80, True
    points: SeekPoints = []
    while not is_last and at + 4 <= len(data):
        head = int.from_bytes(data[at : at + 4])
        if not head:
            raise ClipError("corrupt", f"the FLAC's metadata runs into zeros at byte {at:,}")
        is_last, kind, size = head >= 2**31, head >> 24 & 0x7F, head & 0xFFFFFF
        at += 4 + size
        if kind == _SEEK_TABLE and at <= len(data) and size % _SEEK_POINT.size == 0:
            points += _SEEK_POINT.iter_unpack(data[at - size : at])
        elif kind != _PADDING:
            is_usual = is_usual and kind == _COMMENTS and _comments_fill(data[at - size : at])
    if not is_last or at > len(data):
        raise ClipError("truncated", "the FLAC ends inside its metadata")
    return at, points if is_usual else None


def _comments_fill(body: bytes) -> bool:
    """The encoder's name, a count, and that many comments. Each text has its length before it."""
    at = 4 + int.from_bytes(body[:4], "little")
    left = int.from_bytes(body[at : at + 4], "little")
    at += 4
    while left and at < len(body):
        at += 4 + int.from_bytes(body[at : at + 4], "little")
        left -= 1
    return not left and at == len(body)


def _fits_frames(
    data: bytes, first: int, points: SeekPoints | None, least_block: int, block: int, total: int
) -> bool:
    """Whether the metadata is usual, and what decoders seek by agrees with the frames."""
    if points is None or not (frame := frame_at(data, first)):
        return False
    is_fixed = data.startswith(_FIXED_SYNC, first)
    if is_fixed and (least_block != block or frame[1] != min(block, total)):
        return False
    for sample, offset in points:
        if sample != _UNUSED_POINT:
            frame = frame_at(data, first + offset)
            if not frame or frame[0] * (block if is_fixed else 1) != sample:
                return False
    return True


def _frames_count_up(data: bytes, first: int, header: Header, block: int) -> bool:
    """The quick proof of a usual FLAC that ends well: one CRC covers all its frames."""
    if next(_whole_clips) < COMPILED_AFTER or not data.startswith(_FIXED_SYNC, first):
        return False
    if frame_at(data, first) != (0, block, header.rate, header.channels, header.bits):
        return False
    from pytest_labgates.audio.containers.flac_frames import count_in_order

    count = count_in_order(np.frombuffer(data, np.uint8, offset=first), header.channels == 2)
    return count == (header.frames or 0) // block and not crc16.umts(memoryview(data)[first:])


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
