"""The `vllm` backend: records are aligned by their times and durations."""
