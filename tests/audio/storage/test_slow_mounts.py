"""Where reads have to wait, many wait at once, and the verdicts stay the same."""

import os
import threading
import time

import pytest

from pytest_labgates import audio
from pytest_labgates.audio import clips
from pytest_labgates.audio.pipeline.examine import examine
from pytest_labgates.audio.pipeline.locate import locate
from pytest_labgates.audio.storage import session
from pytest_labgates.core.lab import Lab
from tests.audio.corpora import bad_rows, clip, corpus, findings

CLIPS = [clip(codec, 3) for codec in ("flac", "wav", "ogg", "mp3", "aiff")]
CLIPS += [data[:-900] for data in CLIPS]


class Mount:
    """Notes each read, and the most that waited at once."""

    def __init__(self, delay_s):
        self.delay_s, self.read = delay_s, os.pread
        self.waiting, self.most, self.threads = set(), 0, []

    def __call__(self, *arguments):
        self.threads.append(thread := threading.current_thread())
        self.waiting.add(thread)
        self.most = max(self.most, len(self.waiting))
        time.sleep(self.delay_s)
        self.waiting.discard(thread)
        return self.read(*arguments)


def examined(lab, settings, depth, mount, monkeypatch):
    manifest = audio.open_manifest(Lab(lab), audio.Settings(**settings))
    job, table = manifest.job(depth), clips.plain(next(manifest.layout.read((), None)))
    table = locate(job.begun(table), table)
    with monkeypatch.context() as patch:
        patch.setattr(os, "pread", mount)
        return examine(job.begun(table), table).to_pylist()


@pytest.mark.parametrize(("depth", "at_once"), [("headers", 8), ("checksums", 2)])
def test_slow_reads_overlap_and_change_no_verdict(lab, monkeypatch, depth, at_once):
    settings = corpus(lab, CLIPS * 12)
    slow, quick = Mount(0.05), Mount(0)
    found = examined(lab, settings, depth, slow, monkeypatch)
    monkeypatch.setattr(session, "SLOW_CALL_S", 60)
    assert found == examined(lab, settings, depth, quick, monkeypatch)
    assert sum(row["code"] is not None for row in found) >= 48
    assert (slow.most >= at_once, quick.most) == (True, 1)
    assert slow.threads.count(threading.main_thread()) <= 4


def count_as_slow(seconds):
    session.SLOW_CALL_S = seconds


def test_a_failed_read_on_a_thread_blames_no_clip(lab, check, trap, trapped):
    settings = corpus(lab, [CLIPS[1]] * 6 + [trap("read", "EACCES"), CLIPS[1]])
    trapped.submit(count_as_slow, -1).result()
    found = check("decode", **settings, executor=trapped)
    trapped.submit(count_as_slow, session.SLOW_CALL_S).result()
    assert (bad_rows(found), {code for code, _, _ in findings(found)}) == ({}, {"io"})
