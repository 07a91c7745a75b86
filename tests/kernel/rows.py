"""Inputs for the kernel tests: rows of many kinds, grids of settings, masks and memory layouts."""

import itertools
import math

import torch

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
FILTER_ORDERS = ["sequential", "min_p_first", "joint"]
COMMON_DEFAULTS = dict(temperature=1.0, top_k=0, top_p=1.0, min_p=0.0)
SETTING_NAMES = list(COMMON_DEFAULTS)


def pick(noise, values):
    """One of `values` for each entry of Gaussian `noise`."""
    return torch.tensor(values, dtype=noise.dtype, device=noise.device)[(noise.abs() * 1000).long() % len(values)]


def crowded(noise):
    """The best tokens sit side by side, so that a few chunks hold all of them."""
    ids = torch.arange(noise.shape[1], device=noise.device)
    return noise + 12 * ((ids - noise.argmax(1, keepdim=True)).abs() < 150)


def striped(noise):
    """Chunks of 32 tokens take six levels in turn, so a sample of evenly spaced chunks can mislead either way."""
    return 0.5 * noise + 3 * noise[:, torch.arange(noise.shape[1], device=noise.device) // 32 % 6]


def extreme(noise, dtype):
    info = torch.finfo(dtype)
    return pick(noise, [info.max, info.min, info.max / 2, info.tiny, -info.tiny, 1.0, 0.0, -math.inf])


# Each turns Gaussian noise [rows, vocab] into logits that suit `dtype`.
KINDS = {
    "peaked": lambda noise, dtype: 2.5 * noise + 0.6 * noise.relu() ** 2,
    "broad": lambda noise, dtype: 3 * noise,
    "flat": lambda noise, dtype: noise,
    "nearly_equal": lambda noise, dtype: 5 + 1e-5 * noise,
    "all_equal": lambda noise, dtype: noise[:, :1].expand_as(noise),
    "ascending": lambda noise, dtype: 2 * noise.sort(1).values,
    "descending": lambda noise, dtype: 2 * noise.sort(1, descending=True).values,
    "tied": lambda noise, dtype: (2 * noise).round(),
    "plateau": lambda noise, dtype: 8.0 * (noise == noise.amax(1, keepdim=True)),
    "crowded": lambda noise, dtype: crowded(noise),
    "striped": lambda noise, dtype: striped(noise),
    "mostly_banned": lambda noise, dtype: noise.where(noise > noise.amax(1, keepdim=True) - 0.4, -math.inf),
    "half_banned": lambda noise, dtype: (3 * noise).where(pick(noise, [0, 1]) > 0, -math.inf),
    "far_negative": lambda noise, dtype: 4 * noise - 3000,
    "signed_zeros": lambda noise, dtype: pick(noise, [0.0, -0.0, -1.0]),
    "subnormal": lambda noise, dtype: noise * (torch.finfo(dtype).tiny / 8),
    "extreme": extreme,
}
BROKEN_KINDS = {
    "nan": lambda noise, dtype: noise.where(noise < noise.amax(1, keepdim=True), math.nan),
    "negative_nan": lambda noise, dtype: noise.where(noise < noise.amax(1, keepdim=True), -math.nan),
    "infinite": lambda noise, dtype: noise.where(noise < noise.amax(1, keepdim=True), math.inf),
    "empty": lambda noise, dtype: torch.full_like(noise, -math.inf),
}

# (temperature, top_k, top_p, min_p): each filter alone from tight to loose, then mixtures.
SETTINGS = [
    *[(temperature, 0, 1.0, 0.0) for temperature in (0.0, 1e-4, 1.0, 50.0)],
    *[(1.0, k, 1.0, 0.0) for k in (1, 2, 50, 257, 1025, 5000, 100_000)],
    *[(1.0, 0, p, 0.0) for p in (0.0, 0.1, 0.6, 0.95, 0.9999)],
    *[(1.0, 0, 1.0, p) for p in (1e-6, 0.05, 1.0)],
    (0.7, 50, 0.9, 0.0),
    (0.8, 40, 0.95, 0.05),
    (1.3, 600, 0.8, 0.01),
    (2.0, 20_000, 0.9, 0.001),
    (1.5, 0, 0.9, 0.02),
]
# The settings that few requests have, with their defaults. Then each from tight to loose, and mixtures.
RARE_DEFAULTS = dict(
    temperature_last=False,
    top_n_sigma=0.0,
    typical_p=1.0,
    epsilon_cutoff=0.0,
    eta_cutoff=0.0,
    xtc_probability=0.0,
    xtc_threshold=0.1,
)
RARE_SETTINGS = [
    *[dict(top_n_sigma=n) for n in (0.5, 4.5)],
    *[dict(typical_p=p) for p in (0.0, 0.2, 0.95)],
    *[dict(epsilon_cutoff=cutoff) for cutoff in (0.02, 3e-6)],
    *[dict(eta_cutoff=cutoff) for cutoff in (0.3, 3e-4)],
    *[dict(xtc_probability=1.0, xtc_threshold=threshold) for threshold in (0.05, 1e-5, 0.0)],
    dict(temperature_last=True, temperature=2.0, top_p=0.9),
    dict(temperature_last=True, temperature=0.0, typical_p=0.5),
    dict(temperature_last=True, temperature=1e-3, top_k=40, min_p=0.02, xtc_probability=0.7, xtc_threshold=0.02),
    dict(temperature=0.0, typical_p=0.2, xtc_probability=1.0),
    dict(temperature=1.5, top_n_sigma=3.0, top_k=5000, top_p=0.8),
    dict(temperature=0.7, top_k=600, typical_p=0.6, epsilon_cutoff=1e-3, eta_cutoff=0.02),
    dict(top_n_sigma=1.0, xtc_probability=1.0, xtc_threshold=1e-5),  # what the first drops stays dropped
    dict(top_n_sigma=5.0, top_p=0.99, typical_p=0.9, eta_cutoff=1e-4, xtc_probability=0.5, xtc_threshold=1e-3),
    {},
]
PER_REQUEST = [*SETTING_NAMES, *RARE_DEFAULTS, "seed", "position"]


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def make(kind, rows, vocab, dtype=torch.float32, seed=0):
    noise = torch.randn(rows, vocab, generator=generator(seed))
    return (KINDS | BROKEN_KINDS)[kind](noise, dtype).to(dtype).contiguous()


def zipf(exponents, vocab):
    """A row for each exponent, in which the n-th best token has a weight of n to minus that power."""
    places = torch.stack([torch.randperm(vocab, generator=generator(seed)) for seed in range(len(exponents))])
    return -exponents[:, None] * places.log1p()


def one_of_each(vocab, dtype=torch.float32, seed=0):
    """A row of every kind, the broken ones last."""
    return torch.cat([make(kind, 1, vocab, dtype, seed + i) for i, kind in enumerate(KINDS | BROKEN_KINDS)])


def settings(requests, shift=0):
    """Tensor arguments that cycle through SETTINGS, with seeds and positions that use their high words."""
    columns = zip(*itertools.islice(itertools.cycle(SETTINGS), shift, shift + requests), strict=True)
    seed, position = torch.randint(2**63 - 2**10, (2, requests), generator=generator(shift))
    seed[::2] *= -1
    position[1::3] %= 4096
    return dict(zip(SETTING_NAMES, map(torch.tensor, columns), strict=True), seed=seed, position=position)


def rare_settings(requests, shift=0):
    """Like `settings`, for RARE_SETTINGS."""
    chosen = list(itertools.islice(itertools.cycle(RARE_SETTINGS), shift, shift + requests))
    return settings(requests, shift) | {
        name: torch.tensor([one.get(name, default) for one in chosen])
        for name, default in (COMMON_DEFAULTS | RARE_DEFAULTS).items()
    }


def for_score(arguments):
    """Less the keywords that only a draw takes."""
    of_a_draw = ("seed", "position", "xtc_probability", "xtc_threshold", "max_kept")
    return {name: value for name, value in arguments.items() if name not in of_a_draw}


def random_mask(rows, vocab, seed=0):
    """Allows about three tokens in four. The spare bits of the last word are random too."""
    words = torch.randint(-(2**31), 2**31, (2, rows, -(-vocab // 32)), generator=generator(seed))
    return (words[0] | words[1]).int()


def mask_allowing(ids_per_row, vocab):
    words = torch.zeros(len(ids_per_row), -(-vocab // 32), dtype=torch.int64)
    for row, ids in enumerate(ids_per_row):
        for token in ids:
            words[row, token // 32] |= 1 << token % 32
    return words.int()


def embedded(rows, offset, gap, fill=math.nan):
    """A view equal to `rows` that starts `offset` elements into its buffer, with `gap` elements between rows."""
    count, width = rows.shape
    buffer = rows.new_full((offset + count * (width + gap) - gap,), fill)
    return buffer.as_strided((count, width), (width + gap, 1), offset).copy_(rows)


def moved(value, device):
    """A tensor, or a dict of arguments, on `device`. Unlike `Tensor.to`, it keeps strides and misalignment."""
    if isinstance(value, dict):
        return {name: moved(item, device) for name, item in value.items()}
    if not isinstance(value, torch.Tensor):
        return value
    whole = value.as_strided((value.untyped_storage().nbytes() // value.itemsize,), (1,), 0)
    return whole.to(device).as_strided(value.shape, value.stride(), value.storage_offset())
