"""Judge the bytes of one clip."""
