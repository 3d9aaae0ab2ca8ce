"""WAV and NIST SPHERE. Neither has a checksum, so only their length can be checked."""

from __future__ import annotations

import re
import struct

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import Data, Header, SoundfileLimitError

_PLAIN = {1: (8, 16, 24, 32), 3: (32, 64), 6: (8,), 7: (8,)}
"""The depths of integer, float, A-law and mu-law samples, by format tag."""
_EXTENSIBLE = 0xFFFE
_NEAR = 2**20
_ANOTHER_WAV = re.compile(rb"(RIFF|RIFX|RF64)....WAVE", re.DOTALL)
_TRAILER = re.compile(rb"\0*\Z|.?(ID3|TAG|APETAGEX|[ -~]{4})", re.DOTALL)
"""What may follow the samples: padding, tags or a chunk. Anything else is more samples."""
_MOST_STRAY = 4096
_DISGUISED = (b"wvpk", b"OggS")
"""libsndfile refuses a WAV whose samples begin like one of these formats."""
_DISK_BLOCK, _LEAST_ZEROS = 4096, 512
_MAX_CHUNKS = 1000
_MAX_SPHERE_HEADER = 2**16


def wav(data: Data, start: int, whole: bool) -> Header:
    magic = data[start : start + 4]
    order = ">" if magic == b"RIFX" else "<"
    chunks, at, size = _chunks(data, start + 12, order)
    tag, channels, rate, frame_bytes, bits = _format(chunks.get(b"fmt ", b""), order)
    if magic == b"RF64":
        size = int.from_bytes(chunks.get(b"ds64", b"")[8:16], "little")
    present, trait = len(data) - at, None
    riff_end = start + 8 + struct.unpack(order + "I", data[start + 4 : start + 8])[0]
    if size > present and _is_placeholder(size):
        size, trait = present, "streamed"
        if whole and b"WAVEfmt " in data[at:]:
            raise _joined()
    _require(size, present, "WAV")
    if size < present and _ANOTHER_WAV.search(data[riff_end - 1 : riff_end + 13]):
        raise _joined()
    if 0 < size < present - _MOST_STRAY and not _TRAILER.match(data[at + size : at + size + 512]):
        detail = f"the WAV header states {size:,} of {present:,} bytes, so decoders drop the rest"
        raise ClipError("corrupt", detail)
    if not size and present and not at < riff_end <= len(data):
        return Header("WAV", lossy=tag not in _PLAIN, trait="streamed")
    if bits not in _PLAIN.get(tag, ()) or frame_bytes != channels * bits // 8:
        return Header("WAV", lossy=tag not in _PLAIN, trait=trait)
    if trait:
        _require_whole_samples(data, size, frame_bytes)
    pcm_at = at if (tag, bits, order) == (1, 16, "<") else 0
    is_exact = magic == b"RIFF" and not start and riff_end == at + size == len(data)
    plain = whole and is_exact and not trait and size > 0 and data[at : at + 4] not in _DISGUISED
    if whole and not trait and bits > 8:
        trait = _trailing_zeros(data, at, at + size)
    frames = size // frame_bytes
    return Header("WAV", rate, channels, frames, trait=trait, pcm_at=pcm_at, plain=plain)


def _format(form: bytes, order: str) -> tuple[int, int, int, int, int]:
    """The codec's tag, the channels, the rate, the bytes of a frame and the bits of a sample."""
    if len(form) < 16:
        raise ClipError("corrupt", "the WAV has no format chunk before its data")
    tag, channels, rate, _, frame_bytes, bits = struct.unpack_from(order + "HHIIHH", form)
    if not (tag and channels and 0 < rate < 2**31):
        raise ClipError("corrupt", "the WAV's header gives no codec, channels or rate")
    if tag == _EXTENSIBLE and len(form) >= 26:
        (tag,) = struct.unpack_from(order + "H", form, 24)
    return tag, channels, rate, frame_bytes, bits


def _trailing_zeros(data: Data, start: int, end: int) -> str | None:
    """The trait of samples that end in zeros. A copy stops at a block, and padding starts anywhere.

    If the samples themselves begin at a block, padding may well do so too.
    """
    if end - start <= _LEAST_ZEROS or data[end - _LEAST_ZEROS : end] != bytes(_LEAST_ZEROS):
        return None
    zeros_at = start + len(data[start:end].rstrip(b"\0"))
    # The last sample before the block may itself end in zeros.
    is_at_block = -zeros_at % _DISK_BLOCK < 4 and start % _DISK_BLOCK
    return "zero_blocks" if is_at_block else "padded"


def _is_placeholder(size: int) -> bool:
    """A writer that cannot seek back states about 2**31 or 2**32, rounded to its own blocks."""
    return abs(size - 2**31) <= _NEAR or 2**32 - _NEAR <= size < 2**32


def _require_whole_samples(data: Data, size: int, frame_bytes: int) -> None:
    """A byte may pad an odd size, and some writers add their tags after the samples."""
    is_padded = size % 2 == 0 and (size - 1) % frame_bytes == 0
    if size % frame_bytes and not is_padded and b"LIST" not in data[-1024:]:
        raise ClipError("truncated", "the WAV states no length, and ends inside a sample")


def _joined() -> ClipError:
    return ClipError("format_change", "a second WAV follows, which decoders drop or misread")


def _chunks(data: Data, at: int, order: str) -> tuple[dict[bytes, bytes], int, int]:
    """The chunks that describe the audio, and the start and stated size of the audio itself."""
    chunks: dict[bytes, bytes] = {}
    for _ in range(_MAX_CHUNKS):
        if len(head := data[at : at + 8]) < 8:
            raise ClipError("truncated", "the WAV ends before its data begins")
        name, size = struct.unpack(order + "4sI", head)
        at += 8
        if name == b"data":
            return chunks, at, size
        if name in (b"fmt ", b"ds64"):
            chunks[name] = data[at : at + min(size, 40)]
        at += size + size % 2
    raise ClipError("corrupt", "the WAV has no data chunk")


def sphere(data: Data, start: int) -> Header:
    stated = data[start + 8 : start + 16].strip()
    if not stated.isdigit() or int(stated) > _MAX_SPHERE_HEADER:
        raise ClipError("corrupt", "the SPHERE header does not give its own size")
    at = start + int(stated)
    if at > len(data):
        raise ClipError("truncated", "the SPHERE file ends inside its header")
    text = data[start:at]
    if b"embedded-" in text:
        detail = "soundfile cannot load SPHERE that is packed with shorten"
        raise SoundfileLimitError(Header("SPHERE"), detail)
    fields = dict(re.findall(rb"\n(\w{1,32}) -(?:i|s\d) (\d{1,18})\b", text))
    frames, width, channels, rate = (
        int(fields.get(key, 0))
        for key in (b"sample_count", b"sample_n_bytes", b"channel_count", b"sample_rate")
    )
    _require(frames * width * channels, len(data) - at, "SPHERE")
    if not (frames and width and channels and rate):
        return Header("SPHERE")
    return Header("SPHERE", rate, channels, frames)


def _require(size: int, present: int, codec: str) -> None:
    if size > present:
        detail = f"the {codec} header promises {size:,} bytes of audio, and {present:,} are there"
        raise ClipError("truncated", detail)
