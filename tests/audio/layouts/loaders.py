"""Corpora that the real tools write, and what the real loaders make of them.

Each corpus has nine clips that differ. A loader gives the samples and the transcript of each.
"""

import glob
import io
import os
import warnings
from pathlib import Path

import numpy as np
import soundfile
from braceexpand import braceexpand

from tests.audio.corpora import RATE, encode, tone

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"

IDS = [f"u{number}" for number in range(9)]


def flac(index):
    return encode(tone(0.2 + index / 20, seed=index), "flac")


def signature(samples):
    """Tells the clips apart, whichever loader decoded them."""
    return np.round(np.ravel(samples) * 2**15).astype(np.int16).tobytes()


def decoded(data):
    return signature(soundfile.read(io.BytesIO(data))[0])


def named(folder, patterns):
    patterns = [patterns] if isinstance(patterns, str) else patterns
    names = (str(folder / name) for pattern in patterns for name in braceexpand(pattern))
    return list(dict.fromkeys(each for name in names for each in sorted(glob.glob(name)) or [name]))


def loose_cuts(folder):
    """Its paths are relative to `folder`, as those of a recipe are."""
    import lhotse

    (folder / "download").mkdir(parents=True)
    cuts = []
    for index, name in enumerate(IDS):
        (folder / f"download/{name}.flac").write_bytes(flac(index))
        cut = lhotse.Recording.from_file(folder / f"download/{name}.flac").to_cut()
        cut.supervisions = [lhotse.SupervisionSegment(name, name, 0, cut.duration, text=name)]
        cuts.append(cut)
    return lhotse.CutSet.from_cuts(cuts)


class LhotseCuts:
    def write(self, folder):
        import lhotse

        cuts = loose_cuts(folder)
        for cut in cuts:
            cut.recording.sources[0].source = f"download/{cut.id}.flac"
        (folder / "data").mkdir()
        lhotse.CutSet.from_cuts(cuts).to_file(folder / "data/cuts.jsonl.gz")

    def load(self, folder, settings):
        import lhotse

        cuts = lhotse.load_manifest(folder / settings["manifest"])
        lhotse.validate(cuts)
        return [(signature(cut.load_audio()), cut.supervisions[0].text) for cut in cuts]


class LhotsePair:
    def write(self, folder):
        recordings, supervisions, _ = loose_cuts(folder).decompose()
        (folder / "data").mkdir()
        for recording in recordings:
            recording.sources[0].source = f"download/{recording.id}.flac"
        recordings.to_file(folder / "data/recordings.jsonl.gz")
        supervisions.to_file(folder / "data/supervisions.jsonl.gz")

    def load(self, folder, settings):
        import lhotse

        recordings, said = (
            lhotse.load_manifest(folder / settings[key]) for key in ("manifest", "supervisions")
        )
        lhotse.validate_recordings_and_supervisions(recordings, said)
        return [(signature(recordings[each.recording_id].load_audio()), each.text) for each in said]


class LhotseShar:
    def write(self, folder):
        cuts = loose_cuts(folder).to_eager()
        for cut in cuts:
            cut.speaker_note = f"note on {cut.id}"
        ones = np.ones(3, np.float32)
        cuts = type(cuts).from_cuts([cut.attach_tensor("embedding", ones) for cut in cuts])
        (folder / "shar").mkdir()
        fields = {"recording": "flac", "embedding": "numpy", "speaker_note": "jsonl"}
        cuts.to_shar(folder / "shar", fields=fields, shard_size=3)

    def load(self, folder, settings):
        import lhotse

        found = []
        for cut in lhotse.CutSet.from_shar(in_dir=folder / "shar"):
            assert (cut.speaker_note, cut.load_embedding().sum()) == (f"note on {cut.id}", 3)
            found.append((signature(cut.load_audio()), cut.supervisions[0].text))
        return found


class WebDataset:
    pattern = "tars/s-%06d.tar"

    def write(self, folder):
        import webdataset

        (folder / "tars").mkdir(parents=True)
        with webdataset.ShardWriter(str(folder / self.pattern), maxcount=3, verbose=0) as sink:
            for index, name in enumerate(IDS):
                sink.write({"__key__": name, "flac": flac(index), "json": {"text": name}})

    def load(self, folder, settings):
        import webdataset

        samples = webdataset.WebDataset(named(folder, settings["shards"]), shardshuffle=False)
        return [
            (decoded(audio), said["text"])
            for audio, said in samples.decode().to_tuple("flac", "json")
        ]


class HuggingFace:
    def dataset(self):
        import datasets
        import pyarrow as pa

        features = datasets.Features({"audio": datasets.Audio(), "text": datasets.Value("string")})
        rows = [
            {"audio": {"bytes": flac(index), "path": f"{name}.flac"}, "text": name}
            for index, name in enumerate(IDS)
        ]
        return datasets.Dataset(pa.Table.from_pylist(rows, features.arrow_schema))

    def write(self, folder):
        dataset = self.dataset()
        for number in range(3):
            path = folder / f"data/train-{number:05}-of-00003.parquet"
            path.parent.mkdir(parents=True, exist_ok=True)
            dataset.shard(3, number).to_parquet(path, batch_size=2)

    def load(self, folder, settings):
        import datasets

        files = named(folder, settings["manifest"])
        dataset = datasets.IterableDataset.from_parquet(files)
        assert isinstance(dataset.features["audio"], datasets.Audio)
        rows = dataset.cast_column("audio", datasets.Audio(decode=False))
        return [(decoded(row["audio"]["bytes"]), row["text"]) for row in rows]


class SavedDataset(HuggingFace):
    def write(self, folder):
        self.dataset().save_to_disk(folder / "data", num_shards=3)

    def load(self, folder, settings):
        import datasets

        first = named(folder, settings["manifest"])[0]
        rows = datasets.load_from_disk(os.path.dirname(first)).data.to_pylist()
        return [(decoded(row["audio"]["bytes"]), row["text"]) for row in rows]


class PackedWebDataset(WebDataset):
    pattern = "tars/s-%06d.tar.gz"


class Kaldi:
    """Lhotse writes and reads the data folder."""

    def write(self, folder):
        from lhotse.kaldi import export_to_kaldi

        recordings, supervisions, _ = loose_cuts(folder).decompose()
        for supervision in supervisions:
            supervision.speaker = "anna"
        export_to_kaldi(recordings, supervisions, folder / "data/train")
        # Lhotse writes an ffmpeg command for any file but a WAV.
        (folder / "data/train/wav.scp").write_text("".join(f"{n} download/{n}.flac\n" for n in IDS))

    def load(self, folder, settings):
        from lhotse.kaldi import load_kaldi_data_dir

        data = (folder / settings["manifest"]).parent
        recordings, segments, _ = load_kaldi_data_dir(data, RATE)
        return [
            (
                signature(recordings[each.recording_id].load_audio(0, each.start, each.duration)),
                each.text,
            )
            for each in segments
        ]


def loaded(corpus, folder, settings):
    """What the loader yields when run from `folder`, or the exception that it raises."""
    before = Path.cwd()
    os.chdir(folder)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return corpus.load(folder, settings)
    except Exception as error:
        return error
    finally:
        os.chdir(before)
