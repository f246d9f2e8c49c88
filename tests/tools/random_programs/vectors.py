"""Tiles of short vectors, in windows that are often one run of memory."""

import numpy as np

from .batches import Batch, BatchBuilder
from .memory import read
from .program import Shape


def load(g: BatchBuilder, shape: Shape) -> None:
    rows, shift = shape[0], g.random.choice([0, 0, 4, 1, -3, -4])
    name = g.input(g.element, (g.blocks * rows - g.between(0, 9), *shape[1:]), dense=0.85)
    rest, fill = [np.arange(length) for length in shape[1:]], g.random.choice([0, 7])

    def run(s):
        return read(s[name], [s["b"] * rows + shift + np.arange(rows), *rest], fill)

    g.let(g.element, shape, f"load({name}[b * {rows} + {shift} +: {rows}], fill = {fill})", run)


STEPS = {
    "{0} * {1} + 2": lambda p, q: p * q + 2,
    "where({0} < {1}, {0}, {1} + {1})": lambda p, q: np.where(p < q, p, q + q),
    "{0} - max({1}, axis = -1, keepdims = true)": lambda p, q: p - q.max(-1, keepdims=True),
    "{0} + {T}(sum({0} * {1}, axis = 0))": lambda p, q: p + (p * q).sum(0),
    "stack(flip(unstack({0}), 0) * unstack({1})[0])": lambda p, q: p[..., ::-1] * q[..., :1],
    "stack(map(|(u, w)| u * w[1], (unstack({0}), unstack({1}))))": lambda p, q: p * q[..., 1:2],
    "{T}(sum({0}[:, new] * {1}[:5][new], axis = 1))": lambda p, q: p * q[:5].sum(0),
}


def generate_vectors(seed: int, smooth: bool) -> Batch:
    g = BatchBuilder(seed, smooth, rows=[1, 2, 3])
    vector = g.random.choice([[3], [3], [5], [3, 3], [2, 3]])
    shape = g.random.choice([32, 50, 64, 128, 256]), *vector
    for _ in range(2):
        load(g, shape)
    for text, function in g.random.choices(list(STEPS.items()), k=g.between(1, 3)):
        x, y = g.random.choices(g.values, k=2)
        g.apply(g.element, shape, text.format(x, y, T=g.element), function, x, y)
    threads = g.random.choice(["", "", "threads(32)", "threads(96)"])
    return g.batch(f"blocks({g.blocks}) {threads}")
