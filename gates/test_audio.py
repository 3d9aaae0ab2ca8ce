"""The clips of a speech corpus are there, are whole, and decode as the manifest declares them.

In each gate `lower_bound` is the share of sound clips that is proven: the exact share where every
row was read, and a confidence bound where a sample was. A missing or short shard always fails.
"""

from concurrent.futures import Executor
from typing import Any

import pytest

from pytest_labgates import Measurement
from pytest_labgates.audio import (
    Manifest,
    check_disjoint,
    check_labels,
    check_manifest,
    decode_sample,
    scan_clips,
)


@pytest.mark.gate("audio.manifest")
def test_rows_are_in_place(manifest: Manifest, executor: Executor) -> Measurement[Any]:
    """Rows are well formed, and each names bytes that exist and that no other row names."""
    return check_manifest(manifest, executor)


@pytest.mark.gate("audio.scan")
def test_clips_are_whole(manifest: Manifest, executor: Executor) -> Measurement[Any]:
    """The tar and audio headers of the clips agree with their rows and with the bytes present."""
    return scan_clips(manifest, executor)


@pytest.mark.gate("audio.decode")
def test_clips_decode(manifest: Manifest, executor: Executor) -> Measurement[Any]:
    """Clips decode to finite samples of the declared rate, channels and duration."""
    return decode_sample(manifest, executor)


@pytest.mark.gate("audio.labels")
def test_labels_fit(manifest: Manifest, executor: Executor) -> Measurement[Any]:
    """Each row has every label that others have, within its recording, and what it points at."""
    return check_labels(manifest, executor)


@pytest.mark.gate("audio.disjoint")
def test_nothing_is_shared(manifest: Manifest, executor: Executor) -> Measurement[Any]:
    """No clip is also in a subject of `disjoint_from`, by content or by name, nor a speaker."""
    return check_disjoint(manifest, executor)
