"""Tile's float types, with their values held in float64."""

import numpy as np

# The bits of precision, and the least and greatest exponents of normal numbers.
FORMATS = {
    "f16": (11, -14, 15),
    "bf16": (8, -126, 127),
    "f32": (24, -126, 127),
    "f64": (53, -1022, 1023),
}


def largest(name):
    bits, _, most = FORMATS[name]
    return np.ldexp(2 - 2.0 ** (1 - bits), most)


def spacing(name, x):
    """The distance between the type's values around x."""
    bits, least, _ = FORMATS[name]
    size = np.nan_to_num(np.abs(x), posinf=0)
    exponent = np.where(size == 0, least, np.maximum(np.frexp(size)[1] - 1, least))
    return np.ldexp(1.0, exponent + 1 - bits)


def rounded(name, x):
    x = np.asarray(x, np.float64)
    with np.errstate(all="ignore"):
        nearest = np.rint(x / spacing(name, x)) * spacing(name, x)
    return np.where(np.abs(nearest) > largest(name), np.copysign(np.inf, x), nearest)


def extremes(name):
    _, least, most = FORMATS[name]
    sizes = [0, spacing(name, 0.0), 2.0**least, 2.0 ** (least // 2), 1, 2.0 ** (most // 2 + 1)]
    sizes += [largest(name), np.inf]
    return np.array([*sizes, *np.negative(sizes), np.nan])
