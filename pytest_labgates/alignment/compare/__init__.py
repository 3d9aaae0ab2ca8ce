"""Tests of whether two ranks' records fit together, which every backend uses."""
