"""Probe a decoder or a tiler with made-up latents, to find out why pictures differ."""
