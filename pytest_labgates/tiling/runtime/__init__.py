"""Load and run the lab's decoders, tilers and step loops."""
