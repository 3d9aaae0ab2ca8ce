"""What a gate is lent while it runs: time, cores, a card and a child process."""
