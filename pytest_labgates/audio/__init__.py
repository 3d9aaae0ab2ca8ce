"""The clips of a speech corpus are there, are whole, and decode as the manifest declares them."""

from pytest_labgates.audio.charts import charts
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.discover import discover
from pytest_labgates.audio.gates.decode import DecodeEvidence, decode_sample
from pytest_labgates.audio.gates.disjoint import DisjointEvidence, check_disjoint
from pytest_labgates.audio.gates.labels import LabelsEvidence, check_labels, has_labels
from pytest_labgates.audio.gates.manifest import ManifestEvidence, check_manifest
from pytest_labgates.audio.gates.scan import ScanEvidence, scan_clips
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.manifest import Manifest, open_manifest
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.declaration.family import Family, Gate

__all__ = [
    "BadRows",
    "Layout",
    "Manifest",
    "Output",
    "Settings",
    "check_disjoint",
    "check_labels",
    "check_manifest",
    "decode_sample",
    "open_manifest",
    "scan_clips",
]

FAMILY = Family(
    settings=Settings,
    fixture="manifest",
    open=open_manifest,
    gates=[
        Gate("audio.manifest", ManifestEvidence),
        Gate("audio.scan", ScanEvidence, applies=lambda settings: settings.scan != "none"),
        Gate("audio.decode", DecodeEvidence),
        Gate("audio.labels", LabelsEvidence, has_input=has_labels),
        Gate(
            "audio.disjoint",
            DisjointEvidence,
            applies=lambda settings: bool(settings.disjoint_from),
        ),
    ],
    charts=charts,
    discover=discover,
    looks_for=(
        "audio files, tars of them (WebDataset), datasets with embedded audio (Hugging Face), "
        "tables with a column of audio paths or of tar offsets, and the manifests of NeMo, Lhotse, "
        "Kaldi, fairseq, WeNet, SpeechBrain, LJSpeech and VITS"
    ),
)
