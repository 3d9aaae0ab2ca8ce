"""After a red result: list a subject's bad rows, and write the corpus without them."""
