"""The `sglang` backend: the n-th record of every rank is one iteration."""
