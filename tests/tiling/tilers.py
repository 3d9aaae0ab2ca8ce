"""Blending tilers, and decoders of each kind that they serve. Latents are NumPy arrays."""

import numpy as np

SCALE, TILE, OVERLAP = 4, 16, 4


def enlarge(latent):
    return latent.repeat(SCALE, -2).repeat(SCALE, -1)


def centring(latent):
    """Each tile comes out a little lighter or darker, as under GroupNorm."""
    return enlarge(latent - latent.mean() / 4)


def blending(weight, axis=-2, scale=SCALE):
    """A tiler that gives the later tile `weight(t)`, as t goes from 0 to 1 over the overlap."""

    def tiler(decode, latent):
        def tile(start):
            cut = latent.take(range(start, min(start + TILE, latent.shape[axis])), axis)
            return np.moveaxis(decode(cut), axis, -1)

        width = OVERLAP * scale
        later = weight(np.arange(width, dtype=np.float32) / width)
        picture = tile(0)
        for start in range(TILE - OVERLAP, latent.shape[axis] - OVERLAP, TILE - OVERLAP):
            band = tile(start)
            band[..., :width] = picture[..., -width:] * (1 - later) + band[..., :width] * later
            picture = np.concatenate([picture[..., :-width], band], -1)
        return np.moveaxis(picture, -1, axis)

    return tiler


def gradient(axis, shape=(1, 3, 1, 8, 8)):
    """A latent of 40 cells along `axis`, rising from -1 to 1."""
    shape = list(shape)
    shape[axis] = 40
    line = np.linspace(-1, 1, 40, dtype=np.float32).reshape(-1, *[1] * (-axis - 1))
    return np.broadcast_to(line, shape).copy()


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def causal(latent):
    """Makes 1 + 4 (T - 1) frames. Each reads the latent frame before it."""
    before = np.concatenate([latent[:, :, :1], latent[:, :, :-1]], 2)
    return enlarge(np.tanh(latent + before / 3).repeat(4, 2)[:, :, 3:])


def causal_encoder(video):
    """Keeps frames 0, 4, 8..., each with a trace of the sixth before it."""
    mixed = video.copy()
    mixed[:, :, 6:] += video[:, :, :-6]
    return mixed[:, :, ::4, ::2, ::2]


def pooling_encoder(picture):
    """Each cell is the mean of its 8×8 pixels, plus that of the cell above. Drops a ragged edge."""
    *rest, height, width = picture.shape
    whole = picture[..., : height // 8 * 8, : width // 8 * 8]
    cells = whole.reshape(*rest, height // 8, 8, width // 8, 8).mean((-3, -1))
    cells[..., 1:, :] += cells[..., :-1, :].copy()
    return cells


def encoder_bands(margin):
    def tiler(encode, picture):
        bands = []
        for top in range(0, picture.shape[-2] // 8 * 8, 32):
            start = max(top - margin, 0)
            bands.append(encode(picture[..., start : top + 32, :])[..., (top - start) // 8 :, :])
        return np.concatenate(bands, -2)

    return tiler
