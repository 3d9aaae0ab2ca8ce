"""torch.profiler traces, and the streaming reader under them."""

import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_labgates.alignment import check_capture
from pytest_labgates.alignment.formats import json_stream
from pytest_labgates.core.results import InputError
from tests.alignment.helpers import places


def event(category, name, start, length, **args):
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length, "args": args}


GPU_EVENTS = [
    event("kernel", "ncclDevKernel_AllReduce_Sum_f32_RING_LL", 2100, 300, correlation=7),
    event("kernel", "ncclDevKernel_AllGather_RING_LL", 2300, 200, correlation=8),
    event("kernel", "ampere_sgemm_128x64_nn", 1200, 800, correlation=6),
    event("gpu_user_annotation", "ProfilerStep#4", 1200, 1300),
    event("gpu_user_annotation", "nccl:all_reduce", 2100, 300),
    event("user_annotation", "ProfilerStep#6", 3000.5, 1000.25),
    event("user_annotation", "ProfilerStep#5", 2000, 1000),
    event("user_annotation", "ProfilerStep#4", 1000, 1000),
    event("user_annotation", "nccl:all_reduce", 1500, 40),
    event("cuda_runtime", "cudaLaunchKernelExC", 1510, 5, correlation=7),
    event("cuda_driver", "cuLaunchKernelEx", 1610, 5, correlation=8),
    event("kernel", "ncclKernel_SendRecv", 2700, 50, correlation=9),
    {"ph": "M", "name": "process_name", "args": {"name": 'ProfilerStep#9 }, {"'}},
]
TRACE = {
    "distributedInfo": {"backend": "nccl", "rank": 3, "world_size": 8},
    "traceEvents": GPU_EVENTS,
    "baseTimeNanoseconds": 10**18,
}
TEXT = json.dumps(TRACE)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json", TEXT.encode()),
        ("t.json.gz", gzip.compress(TEXT.encode())),
        ("t.json", b"\xef\xbb\xbf" + json.dumps(TRACE, indent=2).replace("\n", "\r\n").encode()),
        ("t.json", json.dumps(TRACE, sort_keys=True, separators=(",", ":")).encode()),
    ],
)
def test_a_gpu_trace_has_each_step_once_with_the_kernels_that_it_launched(
    lab, opened, name, content
):
    (lab / name).write_bytes(content)
    table = opened(name, "steps", [3]).table().to_pydict()
    assert table["counter_id"] == [4, 5, 6]
    assert table["received_at_ns"] == [10**18 + ns for ns in (2_000_000, 3_000_000, 4_000_750)]
    assert table["wall_time"] == [1e-3, 1e-3, 1.00025e-3]
    assert table["collective_time"] == [400e-6, 50e-6, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT[:-200], "t.json:1: is not valid JSON"),
        (TEXT + "\n" + TEXT, "t.json:2: is not valid JSON .more text"),
        (json.dumps(TRACE | {"traceEvents": []}), "has no step, kernel or collective"),
        (TEXT.replace("distributedInfo", "x"), r"Put `\{rank\}` in `capture`"),
        (TEXT.replace('"dur": 300', '"dur": null'), "an event that torch.profiler does not write"),
        (TEXT.replace('"ts": 1000,', '"ts": NaN,'), "out of range"),
        (TEXT.replace('"dur": 800', '"dur": NaN'), "out of range"),
    ],
)
def test_a_trace_that_cannot_be_used_says_why(lab, opened, text, message):
    (lab / "t.json").write_text(text)
    with pytest.raises(InputError, match=message):
        opened("t.json", "steps", [3])


def test_a_record_is_named_by_its_step_and_the_pattern_can_give_the_rank(lab, opened):
    text = TEXT.replace("distributedInfo", "x").replace('2000, "dur": 1000', '2000, "dur": -1')
    (lab / "gpu2.json").write_text(text)
    result = check_capture(opened("gpu{rank}.json", "steps", [2]))
    assert places(result) == [("bad_duration", "gpu2.json step 5")]


@pytest.mark.parametrize("name", [b"cfg.py(0): \xa0\xc8", b'load "train"', b'"', b"C:\\data\\x"])
@pytest.mark.parametrize("indent", [None, 1])
def test_names_that_torch_writes_unescaped_are_read(lab, opened, name, indent):
    odd = {"ph": "X", "cat": "user_annotation", "name": "@", "pid": 1, "ts": 1, "dur": 1}
    text = json.dumps(TRACE | {"traceEvents": [odd, *GPU_EVENTS, odd]}, indent=indent)
    (lab / "t.json").write_bytes(text.encode().replace(b"@", name))
    assert opened("t.json", None, [3]).table()["counter_id"].to_pylist() == [4, 5, 6]


def test_damage_inside_a_whole_trace_is_not_blamed_on_a_cut(lab, opened):
    (lab / "t.json").write_text(json.dumps(TRACE, indent=1).replace('"dur": 300', '"dur" 300'))
    with pytest.raises(InputError, match="Repair that line"):
        opened("t.json", None, [3])


VALUES = st.recursive(
    st.none() | st.floats(allow_nan=False) | st.integers() | st.text('a",]}\\\né', max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text("ab", max_size=2), inner),
    max_leaves=12,
)
OBJECTS = st.sampled_from([{}, {"a": "}, {"}, {"a": [{}, {"b": 1}]}, {"a": {"b": 2.5}}])


def streamed(text):
    stream = json_stream.JsonStream(io.StringIO(text), "t.json")
    return {k: list(stream.items()) if k == "list" else stream.value() for k in stream.members()}


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(VALUES | OBJECTS, max_size=8), VALUES, st.integers(1, 40), st.sampled_from([None, 1])
)
def test_the_stream_agrees_with_json_loads_wherever_blocks_end(items, value, block, indent):
    text = json.dumps({"before": value, "list": items, "after": value}, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "BLOCK_CHARS", block)
        patch.setattr(json_stream, "RUN_CHARS", block // 2)
        patch.setattr(json_stream, "SINGLES", 1)
        assert streamed(text) == json.loads(text)
        with pytest.raises(InputError):
            streamed(text[: -1 - block])


def test_a_value_past_the_limit_is_refused():
    with pytest.raises(InputError, match="a value of over 16 MiB"):
        streamed('{"list": ["' + "x" * 2**25)
