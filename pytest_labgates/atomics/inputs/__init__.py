"""Read graphs, spikes, recordings and tensors, and name what is wrong with them."""
