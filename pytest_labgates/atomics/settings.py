"""The settings of an `atomics` subject."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pytest_labgates.atomics.numerics.floats import Dtype, Reduce, holds
from pytest_labgates.core.declaration.rules import NonNegative, Positive, Rules, Text
from pytest_labgates.core.declaration.settings import SubjectSettings

Steps = Annotated[int, Rules(minimum=0, maximum=2**53)]

_COLUMNS = (
    "pre",
    "post",
    "weight",
    "delay",
    "id",
    "neurotransmitter",
    "step",
    "time",
    "trial",
    "neuron_idx",
)
_RENAMED = Rules(
    properties={name: {"type": "string", "minLength": 1} for name in _COLUMNS},
    additionalProperties=False,
)
_SIGN = {"enum": [-1, 0, 1]}
_POLICY = Rules(
    properties={
        "neurotransmitter_sign": {"type": "object", "additionalProperties": _SIGN},
        "unclear_sign": _SIGN,
        "unknown_sign": _SIGN,
    },
    required=["neurotransmitter_sign"],
    additionalProperties=False,
)
_KERNEL = Rules(pattern=r"^(scatter_add|index_add|index_put|[\w.]+:[\w.]+)$")
_FUNCTION = Rules(pattern=r"^[\w.]+:[\w.]+$")
_DEVICES = Rules(minItems=1, uniqueItems=True)

_WITH_FUNCTION = {"function", "accept_rounding", "runs", "devices", "timeout_s"}
_GRAPH_ONLY = ("columns", "neurons", "model", "sign_policy", "weight_scale", "events", "focus")
_NEEDED_BY = {
    "function": ["accept_rounding"],
    "events": ["step", "dt_s", "trial", "other_events"],
    "other_events": ["inputs", "other_inputs", "potentials"],
    "threshold": ["potentials"],
    "potentials": ["threshold"],
    "values": ["weights"],
    "index": ["ignore_index"],
    "neurons": ["sign_policy"],
}


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    function: Annotated[str, _FUNCTION] | None = None
    """`module:name` of a function that runs torch, as `name()` or `name(device)`. It gives
    `atomics.repeatable`, in place of the other gates."""
    accept_rounding: bool = False
    """Whether runs of `function` may differ where that is proven to be rounding."""
    index: Text | None = None
    """A `.npy` or `.safetensors` file of integers: the row to which each value is added."""
    values: Text | None = None
    """The same kind of file, with a number or an array for each entry of `index`."""
    weights: Text | None = None
    """The same kind of file, with a factor for each entry of `index`. Terms are then products."""
    recorded: Text | None = None
    """The same kind of file, with one output or a stack of them. It is judged in place of a
    kernel. With `events` it needs `step`."""
    kernel: Annotated[str, _KERNEL] = "scatter_add"
    """Use `scatter_add`, `index_add`, `index_put`, or `module:name` for your own."""
    dtype: Dtype | None = None
    """The type of the output, and without `accumulate` of the sums: `float32`, `float16`,
    `bfloat16` or `float64`. By default that of a recording, else of `values`, else float32."""
    accumulate: Dtype | None = None
    """A wider type in which the sums run, before they are rounded once to `dtype`."""
    reduce: Reduce = "sum"
    """`sum`, `mean`, `max` or `min`. A mean divides by its target's number of writes."""
    ignore_index: int | None = None
    """The value of `index` that marks a dropped token, such as -1."""
    runs: Annotated[int, Rules(minimum=1, maximum=1_000_000)] | None = None
    """How often the code runs: by default 100 times for a kernel, and 5 for a `function`."""
    shuffle: bool = True
    """Whether the kernel also runs in shuffled orders. Turn it off if it needs a sorted index."""
    require_deterministic: bool = False
    """Whether any difference between runs in the given order fails."""
    devices: Annotated[Sequence[Literal["cpu", "cuda"]], _DEVICES] = ("cpu", "cuda")
    """Where the code runs. On a GPU, the gate's name ends in `_cuda`."""
    max_error: NonNegative | None = None
    """The largest bound that any step may have. It adds `atomics.budget`."""
    graph: Text | None = None
    """In place of `index` and `values`: a CSR folder, a SciPy `.npz` or a table of edges."""
    neurons: Text | None = None
    """A table with a row for each neuron, and the column `neurotransmitter` for a sign policy."""
    model: Text | None = None
    """A YAML file with `sign_policy` and the scale, `model.w_syn_mv_per_anatomical_synapse`."""
    sign_policy: Annotated[Mapping[str, Any], _POLICY] | None = None
    """In place of `model`: `neurotransmitter_sign` (1, -1 or 0 for each name, in any letter case),
    `unclear_sign` for "unclear" and `unknown_sign` for a blank. Without it, weights are signed."""
    weight_scale: float | None = None
    """In place of `model`: what each of the graph's weights is multiplied by."""
    events: Text | None = None
    """A table of spikes. Without it, every neuron fires once."""
    dt_s: Positive | None = None
    """The length of a step in seconds, for spikes and delays that are given as times."""
    trial: int | str | None = None
    """The trial to take from a table of spikes that has several."""
    step: Steps | None = None
    """Judge the spikes that arrive at this step. By default, those of the three hardest steps."""
    delay: Steps | None = None
    """The steps between a spike and its arrival, unless the edges have delays of their own."""
    focus: Annotated[Sequence[int | str], Rules(maxItems=100)] = ()
    """Up to 100 neurons whose sums, outputs and bounds the evidence always has."""
    other_events: Text | None = None
    """The spikes of a second run of the same simulation. It adds `atomics.divergence`."""
    inputs: Text | None = None
    """A `.npy` or `.safetensors` file of steps × neurons: the summed input of the first run."""
    other_inputs: Text | None = None
    """The same, of the second run."""
    potentials: Text | None = None
    """The same kind of file: either run's potentials, as its threshold test saw them."""
    threshold: float | None = None
    """The potential at which a neuron fires."""
    columns: Annotated[Mapping[str, str], _RENAMED] = field(default_factory=dict)
    """Other names for the columns `pre`, `post`, `weight`, `delay`, `id`, `neurotransmitter`,
    `step`, `time`, `trial` and `neuron_idx`."""

    def runs_on(self, device: str) -> bool:
        return device == "cpu" if self.recorded else device in self.devices

    def check(self) -> None:
        given = {key for key, value in self.given().items() if value not in ([], {})}
        find = self._mistakes_beside_function if self.function else self._mistakes_in_inputs
        if mistakes := [*find(given), *self._mistakes_in_runs(given)]:
            raise ValueError(mistakes[0])

    def _mistakes_beside_function(self, given: set[str]) -> Iterator[str]:
        if stray := sorted(given - _WITH_FUNCTION):
            yield f"has `function`, so it cannot use {', '.join(stray)}. Remove that."
        if self.runs == 1:
            yield "has `function`, so it needs 2 `runs` or more to compare."

    def _mistakes_in_inputs(self, given: set[str]) -> Iterator[str]:
        if given & {"graph", "index", "values"} not in ({"graph"}, {"index", "values"}):
            yield "needs either `graph`, or both `index` and `values`, or `function`."
        stray = [key for key in _GRAPH_ONLY if key in given]
        if stray and "graph" not in given:
            yield f"has no `graph`, so it cannot use {', '.join(stray)}. Remove that."
        if "model" in given and given & {"sign_policy", "weight_scale"}:
            yield "has `model`, which holds the signs and the scale. Remove the inline ones."
        if "delay" in given and not given & {"step", "other_events"}:
            yield "needs both `step` and `delay`, or neither, unless it has `other_events`."
        for needed, keys in _NEEDED_BY.items():
            if needed not in given:
                yield from (f"has `{key}`, so it needs `{needed}`." for key in keys if key in given)

    def _mistakes_in_runs(self, given: set[str]) -> Iterator[str]:
        if {"recorded", "events"} <= given and "step" not in given:
            yield "has `recorded` and `events`. Say which step it is, with `step` and `delay`."
        if {"recorded", "kernel"} <= given:
            yield "has `recorded`, so no `kernel` runs. Remove one of the two."
        if self.reduce in ("max", "min") and given & {"weights", "accumulate", "max_error"}:
            yield f"has `reduce: {self.reduce}`: remove `weights`, `accumulate` and `max_error`."
        if self.accumulate and self.dtype and not holds(self.accumulate, self.dtype):
            yield f"has `accumulate: {self.accumulate}`, which must be wider than {self.dtype}."
