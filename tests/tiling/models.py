"""Decoders and tilers, sound and faulty. NumPy latents are (C, T, H, W)."""

import contextlib
import functools
import itertools
import random
import threading

import numpy as np

SCALE = 4


def enlarge(latent):
    return latent[:3].repeat(SCALE, -2).repeat(SCALE, -1)


def local():
    return enlarge


def reads_two_rows_up():
    def decode(latent):
        mixed = latent.copy()
        mixed[..., 2:, :] += latent[..., :-2, :]
        return enlarge(mixed)

    return decode


def centred():
    return lambda latent: enlarge(latent - latent.mean())


def depends_on_height():
    return lambda latent: enlarge(latent) + np.float32(latent.shape[-2] * 1e-6)


def to_bytes():
    smear = reads_two_rows_up()
    return lambda latent: (np.nan_to_num(smear(latent)) * 20 + 128).astype(np.uint8)


def refuses_nan():
    smear = reads_two_rows_up()
    return lambda latent: smear(np.asarray_chkfinite(latent))


def even_rows_only():
    smear = reads_two_rows_up()
    return lambda latent: smear(latent) if latent.shape[-2] % 2 == 0 else 1 / 0


def black():
    return lambda latent: np.zeros_like(enlarge(latent))


def infinite():
    return lambda latent: enlarge(latent) + np.inf


def noisy():
    counter = itertools.count()
    return lambda latent: enlarge(latent) + next(counter)


def reuses_its_buffer():
    canvas = np.zeros((3, 2, 56, 48), np.float32)

    def decode(latent):
        view = canvas[..., : latent.shape[-2] * SCALE, :]
        view[...] = enlarge(latent - latent.mean())
        return view

    return decode


def one_row_more():
    return lambda latent: np.pad(enlarge(latent), [(0, 0), (0, 0), (0, 1), (0, 0)])


def grey():
    return lambda latent: enlarge(latent)[:1]


def in_time():
    return lambda latent: enlarge(latent).repeat(4, axis=1)


def returns_a_tuple():
    return lambda latent: (enlarge(latent),)


def returns_nothing():
    return None


def convolutions(*middle):
    from torch import nn

    first, last = nn.Conv2d(4, 8, 3, padding=1), nn.Conv2d(8, 3 * SCALE**2, 5, padding=2)
    return nn.Sequential(first, nn.Dropout(), *middle, nn.SiLU(), last, nn.PixelShuffle(SCALE))


def with_global_modules():
    from torch import nn

    class Centre(nn.Module):
        def forward(self, hidden):
            return hidden - hidden.mean()

    block = nn.Sequential(nn.GroupNorm(2, 8), nn.ReLU(inplace=True), nn.BatchNorm2d(8))
    return convolutions(block, Centre())


def insists_on_pins():
    import torch

    backends = torch.backends

    def decode(latent):
        assert not backends.cudnn.benchmark
        assert not torch.is_grad_enabled()
        assert backends.cuda.matmul.fp32_precision != "tf32"
        return latent[:, :3]

    return decode


def wide():
    import torch

    decoder = torch.nn.Conv2d(4, 3, 1)
    decoder.unused = torch.nn.Conv2d(4, MEMORY["channels"], 1)
    decoder.register_forward_hook(lambda *_: MEMORY["threads"].add(torch.get_num_threads()))
    return decoder


def bands(decode, latent, rows=4):
    tops = range(0, latent.shape[-2], rows)
    return np.concatenate([decode(latent[..., top : top + rows, :]) for top in tops], axis=-2)


def columns(decode, latent):
    return np.concatenate(
        [decode(latent[..., x : x + 5]) for x in range(0, latent.shape[-1], 5)], -1
    )


def frames(decode, latent):
    return np.concatenate([decode(latent[:, [t]]) for t in range(latent.shape[1])], axis=1)


def torch_bands(decode, latent):
    import torch

    return torch.cat([decode(band) for band in latent.split(4, dim=-2)], dim=-2)


def averaged(decode, latent, weight=1.0, dtype=np.float32):
    """Bands of 6 rows, every 2 rows, averaged where they overlap."""
    height = latent.shape[-2]
    total = np.zeros((3, latent.shape[1], height * SCALE, latent.shape[-1] * SCALE), dtype)
    count = np.zeros((height * SCALE, 1), dtype)
    for top in range(0, height, 2):
        rows = slice(top * SCALE, (top + 6) * SCALE)
        total[..., rows, :] += decode(latent[..., top : top + 6, :]) * weight
        count[rows] += 1
    return total / count


def dim_blend(decode, latent):
    return averaged(decode, latent, weight=0.995)


def half_canvas(decode, latent):
    return averaged(decode, latent, dtype=np.float16)


def darker_spot(decode, latent):
    picture = bands(decode, latent)
    picture[2, 1:2, 21:22, 7:8] -= 0.5
    return picture


def leaves_nan(decode, latent):
    picture = bands(decode, latent)
    picture[..., -1, -1] = np.nan
    return picture


def doubles(decode, latent):
    return bands(decode, latent).astype(np.float64)


def trips_on_one_tile(decode, latent):
    return bands(decode, latent) if latent.shape[-2] != 4 else 1 / 0


def fixed_width(decode, latent):
    return np.resize(
        bands(decode, latent), (3, latent.shape[1], latent.shape[-2] * SCALE, 12 * SCALE)
    )


def ragged_if_large(decode, latent):
    return drops_ragged(decode, latent) if latent[0, 0].size > 100 else decode(latent)


def half_canvas_one_row_off(decode, latent):
    picture = bands(decode, latent).astype(np.float16)
    picture[..., 0, :] = picture[..., min(SCALE, picture.shape[-2] - 1), :]
    return picture


def drops_ragged(decode, latent):
    return bands(decode, latent[..., : latent.shape[-2] // 4 * 4, :])


def trips_on_ragged(decode, latent):
    if latent.shape[-2] % 4:
        raise ValueError("cannot broadcast")
    return bands(decode, latent)


def needs_a_whole_tile(decode, latent):
    if min(latent.shape[-2:]) < 4:
        raise ValueError("too small")
    return bands(decode, latent)


def mirrors_columns(decode, latent):
    return bands(decode, latent)[..., ::-1]


def reverses_frames(decode, latent):
    return frames(decode, latent[:, ::-1])


def spoils_its_latent(decode, latent):
    latent *= 2
    return bands(decode, latent)


def whole(decode, latent):
    return decode(latent)


def tiles_for_show(decode, latent):
    bands(decode, latent)
    return decode(latent)


def ignores_decode(decode, latent):
    return enlarge(latent)


def crashes(decode, latent):
    raise KeyError("the lab's own bug")


MEMORY = {}
"""What the faulty tilers below keep between requests."""


def caches_by_shape(decode, latent):
    return MEMORY.setdefault(latent.shape, bands(decode, latent))


def reuses_its_canvas(decode, latent):
    picture = bands(decode, latent)
    canvas = MEMORY.setdefault(latent.shape, picture)
    canvas[...] = picture
    return canvas


def two_canvases(decode, latent):
    picture = bands(decode, latent)
    pair = MEMORY.setdefault(picture.shape, [picture.copy(), picture.copy()])
    pair.reverse()
    pair[0][...] = picture
    return pair[0]


def bleeds_from_the_last_request(decode, latent):
    picture = bands(decode, latent)
    picture[0, 0, 0, 0] += MEMORY.get("last", latent.flat[0]) - latent.flat[0]
    MEMORY["last"] = latent.flat[0]
    return picture


def flips_a_zero_for_the_next_request(decode, latent):
    picture = bands(decode, latent)
    picture.flat[0] = 0.0 if MEMORY.get("last", latent.flat[0]) == latent.flat[0] else -0.0
    MEMORY["last"] = latent.flat[0]
    return picture


def counts_requests(decode, latent):
    MEMORY["served"] = MEMORY.get("served", 0) + 1
    return bands(decode, latent) + MEMORY["served"]


def keeps_its_first_offset():
    kept = {}
    return lambda latent: enlarge(latent) - kept.setdefault("first", latent.flat[0])


def keeps_it_in_the_module():
    return lambda latent: enlarge(latent) - MEMORY.setdefault("first", latent.flat[0])


def _keeps_a_table_for(axis):
    """A cache whose key forgets one axis. Latents are (B, C, T, H, W)."""
    kept = {}

    def decode(latent):
        key = tuple(np.delete(latent.shape, axis))
        return latent.repeat(2, -1) + kept.setdefault(key, latent.shape[axis])

    return decode


forgets_the_batch, forgets_the_frames, forgets_the_width = (
    functools.partial(_keeps_a_table_for, axis) for axis in (0, 2, 4)
)


def stages_its_tiles(lock=None):
    buffers = {}

    def decode(latent):
        with lock or contextlib.nullcontext():
            staged = buffers.setdefault(latent.shape, np.empty_like(latent))
            staged[...] = latent
            return enlarge(staged)

    return decode


def stages_its_tiles_under_a_lock():
    return stages_its_tiles(threading.Lock())


def hungry():
    """Needs 4 kB for each value of its latent."""
    return lambda latent: latent[:, :3] + latent[None].repeat(1024, 0).max(0)[:, :3]


def unseeded():
    offset = np.random.default_rng().random(dtype=np.float32)
    return lambda latent: enlarge(latent) + offset


def unseedable():
    offset = np.float32(random.SystemRandom().uniform(-1, 1))
    return lambda latent: enlarge(latent) + offset


def globally_random():
    offset = np.float32(np.random.rand())
    return lambda latent: enlarge(latent) + offset


def one_scratch_list(decode, latent):
    done = MEMORY.setdefault("done", [])
    done.clear()
    for top in range(0, latent.shape[-2], 4):
        done.append(decode(latent[..., top : top + 4, :]))
    return np.concatenate(done, axis=-2)


def one_scratch_list_under_a_lock(decode, latent):
    with MEMORY.setdefault("lock", threading.Lock()):
        return one_scratch_list(decode, latent)


def reuses_its_tensor(decode, latent):
    picture = torch_bands(decode, latent)
    return MEMORY.setdefault(picture.shape, picture.clone()).copy_(picture)


def weightless():
    return lambda latent: latent[:, :3] * 2


def placed(device):
    MEMORY["device"] = device
    return weightless()


def left_on_the_cpu():
    import torch

    weights = torch.ones(1, 4, 1, 1)
    return lambda latent: latent * weights


def reports_its_devices():
    import torch

    class Reporting(torch.nn.Conv2d):
        def forward(self, latent):
            MEMORY["devices"] = {latent.device.type, self.weight.device.type}
            return torch.zeros(latent.shape)

    return Reporting(4, 4, 1)
