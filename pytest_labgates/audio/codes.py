"""What can be wrong with a row, what that does to a result, and what to do about it."""

from __future__ import annotations

from pytest_labgates.core.results import Status

SKIPPED = "skipped"
"""Marks an entry that names no audio to check. It is counted, and is never a finding."""

_CLEAN = "`labgates clean` writes the corpus without the bad rows."
_RECOPY = f"Copy the audio again: `labgates bad-rows --paths` lists it. Or {_CLEAN}"

CLIP_FAULTS = {
    "bad_field": f"Correct the manifest. Or {_CLEAN}",
    "duplicate": f"Remove the copy, or waive this code if it is meant. Or {_CLEAN}",
    "overlap": "Rebuild the offsets from the shard. audio.scan tells which row is wrong.",
    "missing_clip": f"Restore the file, or set `path_map` if the corpus has moved. Or {_CLEAN}",
    "missing_member": f"Pack the shard again. Or {_CLEAN}",
    "no_audio": f"If that is on purpose, set `samples_without_audio: skip`. Or {_CLEAN}",
    "split_sample": f"Pack the files of each sample next to each other. Or {_CLEAN}",
    "bad_sidecar": f"Write the sidecar again. Or {_CLEAN}",
    "bad_offset": "Rebuild the offsets from the shard.",
    "bad_size": "Rebuild the offsets and sizes from the shard.",
    "truncated": _RECOPY,
    "corrupt": _RECOPY,
    "md5_mismatch": _RECOPY,
    "empty": _RECOPY,
    "non_finite": f"Correct the step that wrote the samples. Or {_CLEAN}",
    "out_of_range": "Divide the samples by their range, such as 32768, and write them again.",
    "unloadable": (
        "The file may be sound. If your loader uses FFmpeg, as torchcodec does, set "
        "`decoder: ffmpeg`. If not, encode it as 16-bit FLAC or WAV, into a file and not a pipe."
    ),
    "format_change": "Encode the audio again as one stream of one format.",
    "sample_rate": "Resample the audio, correct its row, or set `sample_rate`.",
    "channels": "Remix the audio, correct its row, or set `channels`.",
    "duration": "Measure the durations again, or set `duration_tolerance_s`.",
    "missing_label": f"Restore the label. Or {_CLEAN}",
    "odd_suffix": f"Pack it as the others are, or waive this code if it is meant. Or {_CLEAN}",
    "speaking_rate": f"See that the transcript is this clip's, or widen the limit. Or {_CLEAN}",
    "alphabet": f"Normalise the text, or add to `alphabet`. Or {_CLEAN}",
    "decoder_crash": f"A loader would crash on it too. {_CLEAN}",
    "decoder_hang": f"A loader would hang on it too. {_CLEAN}",
}
"""Bad rows that are held to `min_success`."""

SHARD_FAULTS = {
    "missing_shard": "Restore the shard, or set `path_map` if the corpus has moved.",
    "short_shard": "Copy the shard again. If it is whole, rebuild its manifest.",
    "corrupt_shard": "Copy or pack the shard again.",
    "copied_shard": f"Copy the right shard in its place. Or {_CLEAN}",
    "bad_line": f"A loader stops at this line. Correct it. Or {_CLEAN}",
    "unpaired": f"A loader pairs rows with members by position, and stops here. {_CLEAN}",
    "lost_member": f"A loader stops at this cut. Pack the shard again. Or {_CLEAN}",
    "repeated_cut": f"A loader stops at this cut. {_CLEAN}",
    "repeated_member": f"A loader stops at it. Pack the shard again. Or {_CLEAN}",
    "unlisted_member": f"A loader stops at it. Restore its row. Or {_CLEAN}",
    "unlisted_shard": "Widen the range or use a glob, or give the shard a subject of its own.",
    "byte_order_mark": "Save it as UTF-8 without the mark.",
    "bad_segment": f"Correct the supervision. Or {_CLEAN}",
    "bad_features": f"Extract the features again. Or {_CLEAN}",
    "missing_reference": f"Restore the file, or set `path_map` if it has moved. Or {_CLEAN}",
    "shared_clip": f"Take it out of one of them. Or {_CLEAN}",
    "shared_speaker": f"Split the corpus by speaker. Or {_CLEAN}",
}
"""What stops a loader for a whole file or shard. It always fails, however small its share."""

LABEL_FAULTS = ("bad_segment", "bad_features", "missing_reference", "odd_suffix")
"""What a layout finds wrong with labels. Only `audio.labels` asks for these."""

WHOLE_SHARD = ("missing_shard", "short_shard", "corrupt_shard", "copied_shard")
"""Each is one fault, however many rows it costs."""

UNJUDGED = {
    "io": "The data may be sound. Check the storage and its permissions, then run again.",
    "crash": "No clip is at fault. If memory ran out, lower --lab-workers. Run again.",
    "bad_format": "Write it as a plain .tar or, unless rows give offsets in it, as a .tar.gz.",
    "bad_setting": "Only the buckets that the configuration names are contacted.",
    "too_large": "Split the recording.",
    "unsupported_source": "Save the audio as files or as Shar, and check those.",
}
"""Rows that could not be checked. They never enter `bad_rows`, by which people drop clips."""

TRAITS = {
    "silence": "the clip is silent",
    "clipping": "over 0.1% of its samples are at full scale",
    "saturated": "over half of its samples are at full scale",
    "streamed": "the clip's header does not state its length",
    "padded": "the WAV ends in zeros",
    "zero_blocks": "the WAV has only zeros from a multiple of 4,096 bytes on",
}
"""What may be notable about a sound clip. Each is a fact in the evidence, and no finding."""

REMEDIES = CLIP_FAULTS | SHARD_FAULTS | UNJUDGED


def status_of(code: str) -> Status:
    if code not in UNJUDGED:
        return Status.FAIL
    return Status.INCONCLUSIVE if code == "unsupported_source" else Status.ERROR


class ClipError(Exception):
    """Why a row is bad, or cannot be judged."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code, self.detail = code, detail
