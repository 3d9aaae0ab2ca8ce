"""What a corpus says of its clips, as further columns of a table of clips.

A *label* is what a model learns from, so each row must have every label that another row has. A
*tag* only tells two examples of one clip apart.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.hashing import hashed
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.reading.columns import tidied
from pytest_labgates.core.reading.fields import canonical

LABEL, TAG = "label:", "tag:"
TEXT, SPEAKER = f"{LABEL}text", f"{TAG}speaker"
ALL = f"{LABEL}*"
"""Among the columns that `read` is asked for: every label and tag."""

TRANSCRIPTS = ("text", "txt", "sentence", "transcript", "transcription", "wrd")
_LABELS = (*TRANSCRIPTS, "translation", "tgt_text", "caption", "answer", "label")
_OTHER_TEXTS = (
    *("normalized_text", "text_normalized", "raw_text", "raw_transcription"),
    *("transcripts", "utterance", "words"),
)
"""The first of these is the transcript of a corpus that has none by a usual name."""
_SPEAKERS = ("speaker", "speaker_id", "spk_id", "spk", "client_id")
POINTERS = (
    *(f"{role}_audio_{end}" for role in ("target", "context") for end in ("filepath", "path")),
    *(f"{role}_audio_codes_path" for role in ("target", "context")),
    *(f"{role}_filepath" for role in ("target", "reference", "feature", "text", "rttm")),
    "feature_file",
)
"""The fields in which a row names a further file."""
_TAGS = ("target_lang", "taskname", "task", "question", "context", "prompt", "instruction")
NAMES = (*_LABELS, *_OTHER_TEXTS, *_SPEAKERS, *POINTERS, *_TAGS)


def sources(present: Collection[str], settings: Settings) -> dict[str, str]:
    """Each label and tag among a row's fields, by its column, with the field that has it."""
    spelled = {canonical(name): name for name in present}
    found = {LABEL + name: spelled[name] for name in _LABELS if name in spelled}
    found |= {TAG + name: spelled[name] for name in (*POINTERS, *_TAGS) if name in spelled}
    others = [spelled[name] for name in _OTHER_TEXTS if name in spelled]
    if others and spelled.keys().isdisjoint(TRANSCRIPTS):
        found[TEXT] = others[0]
    speaker = next((spelled[name] for name in _SPEAKERS if name in spelled), None)
    named = {TEXT: settings.column("text"), SPEAKER: settings.column("speaker") or speaker}
    return found | {column: name for column, name in named.items() if name}


def as_text(values: pa.Array) -> pa.Array:
    """Null where there is no value, as pandas says with NaN. A list or a record is its mark."""
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        return pc.if_else(pc.equal(pc.list_value_length(values), 0), "[]", "…")
    if pa.types.is_nested(values.type):
        return pc.if_else(values.is_valid(), "…", None)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    text = tidied(tidied(values).cast(pa.string()))
    return pc.if_else(pc.equal(text, "NaN"), None, text)


def of_value(value: object) -> str | None:
    """The same for one value of JSON. Half a surrogate pair cannot be UTF-8."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if value and isinstance(value, dict | list):
        return "…"
    return None if value is None else json.dumps(value, default=len)


def added(table: pa.Table, columns: Mapping[str, pa.Array | list[str | None]]) -> pa.Table:
    for name, values in columns.items():
        array = pa.array(values, pa.string()) if isinstance(values, list) else values
        table = table.append_column(name, as_text(array))
    return table


def of(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """The labels of a table, by name."""
    names = (name for name in table.column_names if name.startswith(LABEL))
    return {name.removeprefix(LABEL): table[name] for name in names}


def any_in(table: pa.Table) -> bool:
    """Whether some row has a label, or names a further file."""
    pointers = (table[TAG + name] for name in POINTERS if TAG + name in table.column_names)
    return any(values.null_count < len(table) for values in (*of(table).values(), *pointers))


def transcripts(table: pa.Table) -> pa.Array | pa.ChunkedArray:
    """What is said in each row. A sidecar's field has a name such as `json.text`."""
    texts = [values for name, values in of(table).items() if name.split(".")[-1] in TRANSCRIPTS]
    return pc.coalesce(*texts, pa.nulls(len(table), pa.string()))


def digested(table: pa.Table) -> pa.Table:
    """With one number, `label`, in place of the labels and tags."""
    names = sorted(name for name in table.column_names if name.startswith((LABEL, TAG)))
    if not names:
        return table
    return clips.replaced(table.drop_columns(names), label=hashed(*(table[n] for n in names)))
