"""Each layout's reader against a plain loop over the same manifest. No audio is read.

And the memory of `audio.disjoint` beside a long training set.
"""

from __future__ import annotations

import csv
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import soundfile

from benchmarks.audio_corpus import write_long_manifest
from benchmarks.harness import Figure, Prepare, in_turn
from pytest_labgates import Measurement, audio
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor

ROWS = 200_000
FILES = 10_000
PER_FOLDER = 1000
MOST_ADDED_MB = 200
MOST_DISJOINT_MB = 500
MOST_TIMES = 4

Work = Callable[[], object]


def _write_lines(path: Path, lines: Iterator[str], first: str = "") -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        file.write(first)
        file.writelines(f"{line}\n" for line in lines)


def _write_corpora(folder: Path, rows: int, files: int) -> None:
    each = range(rows)
    texts = ['"Hello, he said.', *["Hello, he said."] * 19]
    sentences = (f"{n:064x}\tu{n}.mp3\t{texts[n % 20]}\ten" for n in each)
    _write_lines(folder / "cv.tsv", sentences, "client_id\tpath\tsentence\tlocale\n")
    _write_lines(folder / "train.tsv", (f"{n // 100}/u{n}.flac\t160000" for n in each), "/audio\n")
    _write_lines(folder / "kaldi/wav.scp", (f"r{n:07} /audio/r{n}.wav" for n in range(rows // 10)))
    _write_lines(folder / "kaldi/segments", (f"u{n:07} r{n // 10:07} 1.00 9.50" for n in each))
    _write_lines(folder / "kaldi/text", (f"u{n:07} hello he said" for n in each))
    _write_lines(folder / "kaldi/utt2spk", (f"u{n:07} s{n // 100}" for n in each))
    (folder / "hub").mkdir()
    for number in range(rows // 5000):
        cells = [{"bytes": os.urandom(64), "path": f"u{n}.flac"} for n in range(5000)]
        table = pa.table({"audio": cells})
        pq.write_table(table, folder / f"hub/{number}.parquet", row_group_size=100)
    for number in range(files):
        path = folder / f"tree/{number // PER_FOLDER}/u{number}.flac"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def reader(folder: Path, keys: dict[str, Any], rows: int) -> Work:
    settings = audio.Settings(**keys)

    def work() -> None:
        manifest = audio.open_manifest(Lab(folder), settings)
        assert sum(map(len, manifest.batches(["row", "tar_path"]))) == rows

    pc.utf8_length(pa.array([""]))  # Arrow sets itself up on first use.
    return work


def split_lines(*paths: Path) -> Work:
    def work() -> None:
        for path in paths:
            with path.open() as file:
                for _ in csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
                    pass

    return work


def kaldi_dictionaries(folder: Path) -> Work:
    def work() -> object:
        texts = (path.read_text() for path in folder.iterdir())
        return [dict(line.split(None, 1) for line in text.splitlines()) for text in texts]

    return work


def parquet_paths(folder: Path) -> Work:
    return lambda: [len(pq.ParquetFile(path).read(["audio.path"])) for path in folder.iterdir()]


def walk(folder: Path) -> Work:
    return lambda: sum(len(names) for _, _, names in os.walk(folder))


def _write_splits(folder: Path, millions: int) -> None:
    """No training clip has the size of the test clip, so the shards can be holes."""
    write_long_manifest(folder / "long.parquet", millions)
    (folder / "train").mkdir()
    for number in range(500 * millions):
        with (folder / f"train/shard-{number:06}.tar").open("wb") as shard:
            shard.truncate(2**29)
    soundfile.write(folder / "test.wav", np.ones(1000) / 2, 16000)


def beside_train(folder: Path, gate: Callable[..., Measurement[Any]], subject: str) -> Work:
    siblings = {
        "train": audio.Settings(manifest="long.parquet"),
        "test": audio.Settings(format="files", files="test.wav", disjoint_from=["train"]),
    }
    lab = Lab(folder, path_map={"/data/corpus": "."}, siblings=siblings)

    def work() -> None:
        with open_executor(1) as executor:
            assert gate(audio.open_manifest(lab, siblings[subject]), executor)

    return work


def run(scale: int, folder: Path) -> Iterator[Figure]:
    rows, files = ROWS * scale, FILES * scale
    _write_corpora(folder, rows, files)
    baselines: dict[str, tuple[str, str, Prepare]] = {
        "table": ("cv.tsv", "`csv.reader`", split_lines),
        "fairseq": ("train.tsv", "`csv.reader`", split_lines),
        "kaldi": ("kaldi", "a dictionary for each table", kaldi_dictionaries),
        "huggingface": ("hub", "read the column of paths", parquet_paths),
        "files": ("tree", "`os.walk`", walk),
    }
    for layout, (name, baseline, plain) in baselines.items():
        key, count = ("files", files) if layout == "files" else ("manifest", rows)
        read = partial(reader, folder, {"format": layout, key: name}, count)
        ours, theirs = in_turn(read, partial(plain, folder / name), repeats=3)
        if layout in ("table", "fairseq", "kaldi"):
            target, met = f"≤ {MOST_TIMES}× its time", ours.seconds <= MOST_TIMES * theirs.seconds
        else:
            target, met = f"adds ≤ {MOST_ADDED_MB} MB", ours.added_mb <= MOST_ADDED_MB
        yield Figure(f"List {count:,} rows of `{layout}`", baseline, ours, theirs, target, met)
    _write_splits(folder, millions := 2 * scale)
    disjoint = partial(beside_train, folder, audio.check_disjoint, "test")
    in_place = partial(beside_train, folder, audio.check_manifest, "train")
    ours, theirs = in_turn(disjoint, in_place, repeats=1)
    work, target = f"`audio.disjoint` from {millions}M rows", f"adds ≤ {MOST_DISJOINT_MB} MB"
    met = ours.added_mb <= MOST_DISJOINT_MB
    yield Figure(work, "`audio.manifest` on those rows", ours, theirs, target, met)
