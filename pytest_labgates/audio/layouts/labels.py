"""What a corpus says of its clips, as further columns of a table of clips.

A *label* is what a model learns from, so each row must have every label that another row has. A
*tag* only tells two examples of one clip apart.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.hashing import hashed
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.reading.columns import tidied
from pytest_labgates.core.reading.fields import canonical

LABEL, TAG = "label:", "tag:"
POINTER = f"{TAG}file:"
"""A tag that names a further file."""
TEXT, SPEAKER = f"{LABEL}text", f"{TAG}speaker"
ALL = f"{LABEL}*"
"""Among the columns that `read` is asked for: every label and tag."""
UNUSABLE = "\uffff"
"""A label that starts with this noncharacter cannot be learned from, and the rest says why."""
NO_TEXT = f"{UNUSABLE}is a number, true, false or an error, and no text"

TRANSCRIPTS = ("text", "txt", "sentence", "transcript", "transcription", "wrd")
_LABELS = (*TRANSCRIPTS, "translation", "tgt_text", "caption", "answer", "label")
_OTHER_TEXTS = (
    *("normalized_text", "text_normalized", "raw_text", "raw_transcription"),
    *("transcripts", "utterance", "words"),
)
"""The first of these is the transcript of a corpus that has none by a usual name."""
_SPEAKERS = ("speaker", "speaker_id", "spk_id", "spk", "client_id")
_POINTERS = (
    *(f"{role}_audio_{end}" for role in ("target", "context") for end in ("filepath", "path")),
    *(f"{role}_audio_codes_path" for role in ("target", "context")),
    *(f"{role}_filepath" for role in ("target", "reference", "feature", "text", "rttm")),
    "feature_file",
)
_TAGS = ("target_lang", "taskname", "task", "question", "context", "prompt", "instruction")
NAMES = (*_LABELS, *_OTHER_TEXTS, *_SPEAKERS, *_POINTERS, *_TAGS)


def sources(present: Collection[str], settings: Settings) -> dict[str, str]:
    """Each label and tag among a row's fields, by its column, with the field that has it."""
    spelled = {canonical(name): name for name in present}
    kinds = {LABEL: _LABELS, POINTER: _POINTERS, TAG: _TAGS}
    found = {kind + n: spelled[n] for kind, names in kinds.items() for n in names if n in spelled}
    others = [spelled[name] for name in _OTHER_TEXTS if name in spelled]
    if others and spelled.keys().isdisjoint(TRANSCRIPTS):
        found[TEXT] = others[0]
    speaker = next((spelled[name] for name in _SPEAKERS if name in spelled), None)
    named = {TEXT: settings.column("text"), SPEAKER: settings.column("speaker") or speaker}
    return found | {column: name for column, name in named.items() if name}


def is_transcript(name: str) -> bool:
    """Of a label, or of its column. A sidecar's field has a name such as `json.text`."""
    return name.removeprefix(LABEL).rpartition(".")[2] in TRANSCRIPTS


def is_checked(column: str) -> bool:
    """Whether `audio.labels` has to see it: it is a label, or names a further file."""
    return column.startswith((LABEL, POINTER))


def added(table: pa.Table, columns: Mapping[str, pa.Array | Sequence[object]]) -> pa.Table:
    """With these labels and tags as text. Each is an array, or the values that JSON gave.

    A table may keep the transcripts of spoken digits as whole numbers.
    """
    for name, values in columns.items():
        is_said = is_transcript(name)
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array([_of_json(value, is_said) for value in values], pa.string())
        text = _as_text(values)
        if is_said and (pa.types.is_boolean(values.type) or pa.types.is_floating(values.type)):
            text = pc.if_else(text.is_valid(), NO_TEXT, None)
        table = table.append_column(name, text)
    return table


def _of_json(value: object, must_be_text: bool) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass").decode(errors="replace")
    if must_be_text and isinstance(value, int | float):
        return NO_TEXT
    if value and isinstance(value, dict | list):
        return "…"
    return None if value is None else json.dumps(value, default=len)


def _as_text(values: pa.Array) -> pa.Array:
    """Null where there is no value, as pandas says with NaN. A list or a record becomes `…`."""
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        return pc.if_else(pc.equal(pc.list_value_length(values), 0), "[]", "…")
    if pa.types.is_nested(values.type):
        return pc.if_else(values.is_valid(), "…", None)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    text = tidied(tidied(values).cast(pa.string()))
    return pc.if_else(pc.equal(text, "NaN"), None, text)


def of(table: pa.Table, kind: str = LABEL) -> dict[str, pa.ChunkedArray]:
    """The labels or the pointers of a table, by name."""
    names = (name for name in table.column_names if name.startswith(kind))
    return {name.removeprefix(kind): table[name] for name in names}


def transcripts(table: pa.Table) -> pa.Array | pa.ChunkedArray:
    """What is said in each row."""
    texts = [values for name, values in of(table).items() if is_transcript(name)]
    return pc.coalesce(*texts, pa.nulls(len(table), pa.string()))


def digested(table: pa.Table) -> pa.Table:
    """With one number, `label`, in place of the labels and tags."""
    names = sorted(name for name in table.column_names if name.startswith((LABEL, TAG)))
    if not names:
        return table
    return clips.replaced(table.drop_columns(names), label=hashed(*(table[n] for n in names)))
