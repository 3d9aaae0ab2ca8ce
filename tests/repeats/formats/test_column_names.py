import pytest

from pytest_labgates.repeats.formats.fields.guessing import direction_of, is_incidental

NAMES = {
    "higher": "tok_s decode_tokens_sec img_s GB/s it/s tok_per_s_per_gpu tokensPerSecond "
    "ops_per_ms items/us rps time_speedup throughput_at_100ms peak_throughput "
    "queries_sec bytes_s steps_s tokens_per_gpu_s throughput_clips_s_per_gpu jobs_per_hour",
    "lower": "ms s/it ms_per_token seconds_per_token first_token_s first_tok_s per_tok_s \u00b5s "
    "speed_ms speed_s_per_image "
    "ms_per_second latencyMs time_for_100_tokens_s end_to_end_ms cold_start_ms "
    "wall_s p99_s clip_seconds",
    None: "op start_time end_ms latency_std timeout_s warmup_s clips_s utt_sec failures_per_s "
    "dropped_frames_per_s time_saved_ms time_between_errors",
}


@pytest.mark.parametrize("better", NAMES)
def test_a_name_says_which_way_is_good(better):
    names = NAMES[better].split()
    assert {name: direction_of(name) for name in names} == dict.fromkeys(names, better)


def test_memory_used_names_no_cell_but_a_memory_setting_does():
    assert all(map(is_incidental, ["mem_bytes", "peak_mb", "max_rss"]))
    assert not any(map(is_incidental, ["gpu_memory_utilization", "mem_fraction_static", "bytes"]))
