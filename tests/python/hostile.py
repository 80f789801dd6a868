"""Seeded operands that are hard on a transform: the faint beside the bright, zeros, large weights
where the input is small, and sums that cancel. Both arrays are (outer, channels, ...)."""

import numpy as np


def per_axis(rng, shape, axes, decades):
    """Scales that vary over so many decades, along some axes only."""
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return 10.0 ** rng.uniform(-decades, 0, sizes)


def spatial(shape):
    return range(2, len(shape))


def halves(rng, shape):
    """1 for the first half of each run of channels, and -1 for the other."""
    period = max(2, min(rng.choice([64, 128]), shape[1]))
    signs = np.where(np.arange(shape[1]) % period < period // 2, 1.0, -1.0)
    return signs.reshape(1, -1, *[1] * (len(shape) - 2))


def alternating(shape):
    return 1.0 - 2 * (np.indices(shape[2:]).sum(0) % 2)


def waves(rng, shape):
    """Stripes of 1 and -1 along the first spatial axis."""
    return 1.0 - 2 * (np.indices(shape[2:])[0] // rng.choice([2, 4, 7, 14]) % 2)


# The values, before the brightness of each place is chosen.
TEXTURES = {
    "noise": lambda rng, shape: rng.normal(size=shape),
    "rectified": lambda rng, shape: np.maximum(rng.normal(size=shape) - 0.5, 0),
    "flat": lambda rng, shape: np.full(shape, rng.uniform(1, 2)),
    "offset": lambda rng, shape: 1 + 0.01 * rng.normal(size=shape),
    "checkered": lambda rng, shape: rng.uniform(1, 1.1, shape) * alternating(shape),
    "halves": lambda rng, shape: rng.uniform(1, 1.1, shape) * halves(rng, shape),
    "waves": lambda rng, shape: rng.uniform(1, 1.1, shape) * waves(rng, shape),
    "heavy": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.uniform(-6, 0, shape),
    "sparse": lambda rng, shape: rng.uniform(0.5, 1, shape) * (rng.random(shape) < 0.03),
}


def stars(rng, shape, axes):
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    bright = rng.random(sizes) < rng.choice([0.001, 0.01, 0.03])
    return np.where(bright, 10.0 ** rng.uniform(1, rng.choice([3, 5, 12]), sizes), 1)


def patches(rng, shape):
    """Regions of a few pixels, each with a brightness of its own. Some are black."""
    side = rng.choice([4, 7, 40])
    coarse = [-(-size // side) for size in shape[2:]]
    levels = 10.0 ** rng.uniform(-rng.choice([2, 4]), 0, coarse) * (rng.random(coarse) < 0.8)
    return levels[np.ix_(*(np.arange(size) // side for size in shape[2:]))]


LIGHTS = {
    "even": lambda rng, shape: 1,
    "stars": lambda rng, shape: stars(rng, shape, spatial(shape)),
    "hot values": lambda rng, shape: stars(rng, shape, range(len(shape))),
    "patches": patches,
    "channels": lambda rng, shape: per_axis(rng, shape, [1], 5),
    "pixels": lambda rng, shape: per_axis(rng, shape, spatial(shape), 8),
}


def one_tap(rng, shape):
    mask = np.full(shape[2:], rng.choice([0, 1e-3, 0.05]))
    mask.flat[rng.integers(mask.size)] = 1
    return mask


EMPHASES = {
    "even": lambda rng, shape: 1,
    "one tap": one_tap,
    "taps": lambda rng, shape: per_axis(rng, shape, spatial(shape), 5),
    "channels": lambda rng, shape: per_axis(rng, shape, [1], 5),
    "dead channels": lambda rng, shape: per_axis(rng, shape, [1], 1) < 0.5,
    "filters": lambda rng, shape: per_axis(rng, shape, [0], 20),
}


def draw(rng, shape, scalings):
    texture, scaling = (str(rng.choice(list(kinds))) for kinds in (TEXTURES, scalings))
    return TEXTURES[texture](rng, shape) * scalings[scaling](rng, shape), f"{texture}, {scaling}"


def operands(seed, image, kernel, dtype=np.float32, second=EMPHASES):
    """An image, a weight (or with `second=LIGHTS` another image), and what kind they are."""
    rng = np.random.default_rng(seed)
    (x, x_kind), (w, w_kind) = draw(rng, image, LIGHTS), draw(rng, kernel, second)
    if second is EMPHASES and image[1] == kernel[1] and rng.random() < 0.2:
        opposed = per_axis(rng, kernel, [1], 6)
        x, w, w_kind = x / opposed, w * opposed, f"{w_kind}, opposed"
    x = x * rng.choice([1, 1, 1, 1e-12, 1e12])
    return x.astype(dtype), w.astype(dtype), f"seed {seed}: {x_kind} by {w_kind}"


def repeated_channels(seed, channels):
    """A few kinds of channel take turns, with bright pixels, and under signs that the weights
    share. So a sum grows for half of its terms, which may round alike, and then cancels."""
    rng = np.random.default_rng(seed)
    kinds, kernel = rng.choice([1, 2, 3, 4, 8]), (32, channels, 3, 3)
    turns, signs = np.arange(channels) % kinds, rng.choice([-1, 1], (channels, 1, 1))
    planes = rng.uniform(1, 2, (kinds, 32, 32))
    planes *= np.where(rng.random(planes.shape) < 0.01, 10 ** rng.uniform(1, 3, (kinds, 1, 1)), 1)
    filters = rng.uniform(0.5, 1, (32, kinds, 3, 3)) * rng.choice([-1, 1], (32, kinds, 3, 3))
    w = filters[:, turns] * signs * halves(rng, kernel)
    w *= rng.normal(1, rng.choice([0, 0.1, 0.3, 0.45]), kernel)
    return np.float32([planes[turns] * signs]), np.float32(w)


def worst_error(found, exact, magnitude):
    """In units of each output's magnitude, apart from underflow."""
    excess = np.abs(found - exact) - 1000 * np.finfo(found.dtype).tiny
    return float(np.max(np.where(excess <= 0, 0, excess / np.maximum(magnitude, 1e-300))))
