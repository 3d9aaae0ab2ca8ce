"""Say that a file is in a format that is not read, without blaming the file."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_labgates.core.results import InputError

_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, as .xlsx, .npz and .pt files are",
    b"\xd0\xcf\x11\xe0": "an Excel 97 workbook",
    b"\x1f\x8b": "compressed with gzip under a name that does not say so",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\xfd7zXZ\x00": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"\x04\x22\x4d\x18": "compressed with LZ4",
    b"\x89HDF\r\n": "an HDF5 file",
    b"MATLAB ": "a MATLAB file",
    b"SQLite format 3": "an SQLite database",
    b"\x80\x02": "a Python pickle",
    b"\x80\x03": "a Python pickle",
    b"\x80\x04": "a Python pickle",
    b"\x80\x05": "a Python pickle",
    b"\x93NUMPY": "a NumPy array",
    b"PAR1": "a Parquet file",
    b"ARROW1": "a Feather file",
    b"\xff\xff\xff\xff": "an Arrow stream",
    b"Obj\x01": "an Avro file",
    b"\x89PNG": "a PNG image",
    b"<!DOCTYPE": "an HTML page",
    b"<!doctype": "an HTML page",
    b"<html": "an HTML page",
    b"<?xml": "an XML document",
    b"version https://git-lfs": "a Git LFS pointer (`git lfs pull` fetches its file)",
}


def unread_format(
    where: str, reads: Sequence[str], *, seen: str = "", advice: str = ""
) -> InputError:
    """The file may be sound. `reads` lists what is read, and `seen` says what it is."""
    what = f"is {seen}, which is a format" if seen else "is in a format"
    message = f"{what} that labgates does not read here. It reads: {', '.join(reads)}."
    remedy = advice or "Export the data in one of those, under that format's extension."
    return InputError("bad_format", where, f"{message} {remedy}")


def named_by(head: bytes) -> str:
    """The format that starts with these bytes, or nothing."""
    return next((name for start, name in _SIGNATURES.items() if head.startswith(start)), "")
