"""Scans of a corpus in MinIO on loopback, and on a mount that is made slow.

The server and its delaying proxy are not held to the measured core.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.audio_gates import Work, against, first_rows, gate, scaled, within
from benchmarks.harness import Figure, in_turn
from tests.object_storage import minio, object_server

DELAY_S = 0.02
BUCKET = "corpus"
_SERIAL_CLIPS = 20
_ONE_AT_A_TIME = "read both ends of each clip, one request at a time"


def _ends(folder: Path) -> list[tuple[str, int, int]]:
    """What a check of the headers needs of the first clips: their start and their last frame."""
    rows = first_rows(folder, _SERIAL_CLIPS)
    ranges = []
    for row in rows:
        start = row["tar_offset_data"]
        ranges.append((row["tar_path"], start - 512, 1536))
        ranges.append((row["tar_path"], start + row["tar_nbytes"] - 8192, 8192))
    return ranges


def _store() -> object:
    from obstore.store import S3Store

    return S3Store(
        BUCKET,
        endpoint=os.environ["AWS_ENDPOINT_URL"],
        region=os.environ["AWS_REGION"],
        access_key_id=os.environ["AWS_ACCESS_KEY_ID"],
        secret_access_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        client_options={"allow_http": True},
    )


def serial_requests(folder: Path) -> Work:
    store, ranges = _store(), _ends(folder)
    return lambda: [store.get_range(key, start=start, length=size) for key, start, size in ranges]


def bare_download(folder: Path) -> Work:
    store, keys = _store(), [path.name for path in folder.glob("*.tar")]
    return lambda: sum(len(piece) for key in keys for piece in store.get(key).stream(2**20))


def slow_down_reads() -> None:
    read = os.pread

    def slowly(descriptor: int, size: int, offset: int) -> bytes:
        time.sleep(DELAY_S)
        return read(descriptor, size, offset)

    os.pread = slowly


def serial_reads(folder: Path) -> Work:
    slow_down_reads()
    ranges = _ends(folder)
    descriptor = os.open(folder / ranges[0][0], os.O_RDONLY)
    return lambda: [os.pread(descriptor, size, start) for _, start, size in ranges]


def run(folder: Path) -> Iterator[Figure]:
    clips = pq.read_metadata(folder / "manifest.parquet").num_rows
    times = clips / _SERIAL_CLIPS
    ours, theirs = in_turn(
        partial(gate, folder, "headers", manifest="manifest.parquet", in_worker=slow_down_reads),
        partial(serial_reads, folder),
        repeats=1,
    )
    work = f"`scan: headers`, {clips:,} FLAC clips, 20 ms for each read of a mount"
    yield against(work, _ONE_AT_A_TIME, ours, scaled(theirs, times), 30)
    if not minio():
        print("minio is not on PATH, so object storage is not timed.", file=sys.stderr)
        return
    with object_server() as s3:
        s3.upload(folder, f"s3://{BUCKET}")
        in_bucket = partial(gate, folder, manifest=f"s3://{BUCKET}/manifest.parquet")
        ours, theirs = in_turn(
            partial(in_bucket, "checksums"), partial(bare_download, folder), repeats=5
        )
        work = f"`scan: checksums`, {clips:,} FLAC clips in S3"
        yield within(work, "only download the shards", ours, theirs, 2.5)
        s3.delay_s = DELAY_S
        ours, theirs = in_turn(
            partial(in_bucket, "headers"), partial(serial_requests, folder), repeats=1
        )
        work = f"`scan: headers`, {clips:,} FLAC clips in S3, 20 ms of delay"
        yield against(work, _ONE_AT_A_TIME, ours, scaled(theirs, times), 30)
