"""Read shards and files, wherever they lie."""
