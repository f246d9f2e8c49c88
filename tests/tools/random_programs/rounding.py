"""Programs on `f32` of every magnitude, whose results must match NumPy's to the last bit.

A product that is written inside a sum has that one use, so it is fused. Any other is rounded.
"""

import numpy as np

from . import tiles
from .builder import Builder
from .memory import maybe_with_layout
from .program import Input, Program, Shape, Value


def fma(x, y, z):
    """The product is exact in f64. An inexact sum is made odd there, so that it is never a tie."""
    product = x.astype("f8") * y
    total = product + z
    part = total - product
    error = (product - (total - part)) + (z - part)
    is_even = total.view("i8") % 2 == 0
    odd = np.nextafter(total, np.copysign(np.inf, error))
    return np.where(is_even & (abs(error) > 0), odd, total).astype("f4")


FORMULAS = {
    "{0} * {1} + {2}": fma,
    "{0} * {1} - {2}": lambda x, y, z: fma(x, y, -z),
    "{2} - {0} * {1}": lambda x, y, z: fma(-x, y, z),
    "-({0} * {1}) + {2}": lambda x, y, z: fma(-x, y, z),
    "map(|p, q, r| r + p * q, {0}, {1}, {2})": fma,
    "unfused({0} * {1}) + {2}": lambda x, y, z: x * y + z,
    "{0} * {1} - max({0} * {1})": lambda x, y, z: x * y - (x * y).max(),
    "({0} * {1} + {2}) - {0} * {1}": lambda x, y, z: (x * y + z) - x * y,
    "(|p| where(p > {2}, p - {2}, p))({0} * {1})": lambda x, y, z: np.where(
        x * y > z, x * y - z, x * y
    ),
    "minimum(sqrt(abs({0})), {1}) - {2}": lambda x, y, z: np.minimum(np.sqrt(abs(x)), y) - z,
}


def load(g: Builder, shape: Shape) -> Value:
    """Magnitudes lie close together, so that sums cancel, or span the subnormal to the huge."""
    centre, spread = g.random.choice([(0, 1), (0, 30), (60, 4), (-68, 8), (0, 126)])
    exponents = g.numbers.integers(centre - spread, centre + spread, shape)
    data = np.ldexp(g.numbers.uniform(-2, 2, shape), exponents).astype("f4")
    name = g.name("x")
    g.inputs.append(Input(name, "f32", data, name, lambda x: x))
    place = f"{name}[{', '.join(f'0 +: {length}' for length in shape)}]"
    return g.let("f32", shape, f"load({maybe_with_layout(g, place, shape)})", lambda s: s[name])


def generate_rounding(seed: int) -> Program:
    g = Builder(seed, smooth=False)
    shape = g.shape()
    for _ in range(3):
        load(g, shape)
    multiplied = set()
    unflipped: dict[str, str] = {}  # Two flips of a value may be equal.
    for _ in range(g.between(3, 8)):
        x, y, z = g.random.choices(g.values, k=3)
        factors = unflipped.get(x.name, x.name), unflipped.get(y.name, y.name)
        if factors in multiplied:  # Equal products are one value, with two uses.
            continue
        multiplied.add(factors)
        if g.chance(0.2):
            # A `var` is also a result, so the sum that takes it is a second use.
            product = g.let(
                "f32", shape, f"{x} * {y}", lambda s, x=x, y=y: s[x.name] * s[y.name], "var"
            )
            g.apply("f32", shape, f"{product} - {z}", np.subtract, product, z)
        else:
            text, function = g.random.choice(list(FORMULAS.items()))
            g.apply("f32", shape, text.format(x, y, z), function, x, y, z)
        if g.chance(0.2):
            tiles.flip(g)
            (source,) = g.statements[-1].uses
            unflipped[g.values[-1].name] = unflipped.get(source, source)
    return g.finish()
