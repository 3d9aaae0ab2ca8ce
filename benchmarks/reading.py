"""The shared readers, and `decoder: ffmpeg`, each against the plain way to do the same."""

from __future__ import annotations

import csv
import glob
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np

from benchmarks.harness import Figure, in_turn
from pytest_labgates.audio.containers.verdict import judge
from pytest_labgates.config import configure
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.tables import read_batches
from pytest_labgates.core.reading.yaml_file import read_yaml

ROWS, FILES, CLIPS = 100_000, 5_000, 100
RATE, SECONDS = 16000, 7
Work = Callable[[], object]


def our_table(path: Path) -> Work:
    file = Lab(path.parent).file(path)
    columns = [Column("path", "text"), Column("seconds", "float")]
    return lambda: sum(len(batch.data) for batch in read_batches(file, columns))


def plain_table(path: Path) -> Work:
    def work() -> object:
        with path.open(newline="") as text:
            rows = csv.DictReader(text, delimiter="\t", quoting=csv.QUOTE_NONE)
            return [(row["path"], float(row["seconds"])) for row in rows]

    return work


def our_pattern(folder: Path) -> Work:
    return lambda: Lab(folder).find("**/*.json")


def plain_pattern(folder: Path) -> Work:
    return lambda: sorted(glob.glob("**/*.json", root_dir=folder, recursive=True))


def load_waivers(path: Path, count: int, times: int) -> Work:
    waiver = "- {{result: 'audio.scan[a]', where: {}.wav, reason: known, expires: 2030-01-31}}\n"
    waivers = "".join(map(waiver.format, range(count)))
    path.write_text(f"version: 1\naudio: {{a: {{manifest: m}}}}\nwaivers:\n{waivers}")
    lab = Lab(path.parent)

    def load() -> object:
        return configure(lab, read_yaml(lab.file(path)), path.name)

    load()
    return lambda: [load() for _ in range(times)]


def our_decode(path: Path, clips: int) -> Work:
    data = path.read_bytes()
    return lambda: [judge(data, "decode", "ffmpeg", lambda: None) for _ in range(clips)]


def plain_decode(path: Path, clips: int) -> Work:
    data = path.read_bytes()

    def work() -> None:
        for _ in range(clips):
            with av.open(io.BytesIO(data), "r") as container:
                np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], axis=1)

    return work


def _write_table(path: Path, rows: int) -> None:
    """As Common Voice is: one sentence in twenty opens a quote and leaves it open."""
    with path.open("w") as text:
        print("path\tsentence\tseconds", file=text)
        for row in range(rows):
            quote = "" if row % 20 else '"'
            print(f"{row}.mp3\t{quote}Well, she said, and left the room\t{row % 9}.5", file=text)


def _write_tree(folder: Path, files: int) -> None:
    for number in range(files):
        path = folder / str(number // 1000) / str(number // 20) / f"{number}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def _write_m4a(path: Path) -> None:
    noise = np.random.default_rng(0).normal(0, 0.1, (1, RATE * SECONDS)).astype(np.float32)
    with av.open(str(path), "w") as output:
        stream = output.add_stream("aac", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(noise, "flt", "mono")
        frame.rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])


def run(scale: int, folder: Path) -> Iterator[Figure]:
    table, tree, clip = folder / "a.tsv", folder / "tree", folder / "a.m4a"
    rows, files, clips = ROWS * scale, FILES * scale, CLIPS * scale
    _write_table(table, rows)
    costs = in_turn(partial(our_table, table), partial(plain_table, table), repeats=2)
    yield Figure(f"A TSV of {rows:,} rows, with bare quotes", "`csv.DictReader`", *costs)
    _write_tree(tree, files)
    costs = in_turn(partial(our_pattern, tree), partial(plain_pattern, tree), repeats=2)
    yield Figure(f"`**/*.json`, {files:,} files", "`glob`, sorted", *costs)
    many, few = in_turn(
        partial(load_waivers, folder / "many.yaml", 7000, 1),
        partial(load_waivers, folder / "few.yaml", 700, 10),
        repeats=2,
    )
    is_linear = many.seconds <= 2 * few.seconds
    yield Figure("Load 7,000 waivers", "700, ten times", many, few, "≥ 0.5×", is_linear)
    _write_m4a(clip)
    costs = in_turn(partial(our_decode, clip, clips), partial(plain_decode, clip, clips), repeats=2)
    yield Figure(f"`decoder: ffmpeg`, {clips:,} M4A clips", "decode each with PyAV", *costs)
