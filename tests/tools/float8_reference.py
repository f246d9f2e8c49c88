"""The 8-bit floats as the OCP's specification defines them: a table, and a search of it."""

import math

import numpy as np

CODES = np.arange(256, dtype="u1")


def e4m3(exponent, fraction):
    if (exponent, fraction) == (15, 7):
        return math.nan
    return 2.0 ** (exponent - 7) * (1 + fraction / 8) if exponent else 2.0**-6 * fraction / 8


def e5m2(exponent, fraction):
    if exponent == 31:
        return math.nan if fraction else math.inf
    return 2.0 ** (exponent - 15) * (1 + fraction / 4) if exponent else 2.0**-14 * fraction / 4


# By code.
VALUES = {
    "f8e4m3": np.array([s * e4m3(e, f) for s in (1, -1) for e in range(16) for f in range(8)]),
    "f8e5m2": np.array([s * e5m2(e, f) for s in (1, -1) for e in range(32) for f in range(4)]),
}


def magnitudes(name):
    positive = VALUES[name][:128]
    return positive[np.isfinite(positive)]


def nearest(name, numbers):
    """The closest finite value, and of two the one with an even code. NaN stays."""
    table = magnitudes(name)
    with np.errstate(invalid="ignore"):  # Some NaNs signal.
        numbers = numbers.astype("f8")
    size = np.minimum(np.abs(numbers), table[-1])
    above = np.clip(np.searchsorted(table, size), 1, len(table) - 1)
    middle = (table[above - 1] + table[above]) / 2
    goes_up = (size > middle) | ((size == middle) & (above % 2 == 0))
    result = np.copysign(table[np.where(goes_up, above, above - 1)], numbers)
    return np.where(np.isnan(numbers), np.nan, result)


def boundaries(name, dtype):
    """Every value and every tie, the ends of `dtype`, and their neighbours in `dtype`."""
    table = magnitudes(name)
    table = np.append(table, 2 * table[-1] - table[-2])
    info = np.finfo(dtype)
    ends = [info.smallest_normal, info.max / 2, np.inf, np.nan]
    points = np.concatenate([table, (table[1:] + table[:-1]) / 2, ends]).astype(dtype)
    around = [np.nextafter(points, np.array(to, dtype)) for to in (0, np.inf)]
    points = np.concatenate([points, *around])
    return np.concatenate([points, -points])
