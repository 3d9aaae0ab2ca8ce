"""The files that a capture can be read from."""
