"""One module for each way in which a corpus names its clips."""
