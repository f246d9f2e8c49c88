"""Per-thread code on arrays and structs: run-time indices, and accesses that may become wide."""

import numpy as np

from .batches import Batch, BatchBuilder
from .memory import read
from .program import Value

LENGTHS = [2, 3, 4, 4, 6, 8, 9, 12, 17]


def index(g: BatchBuilder, length: int):
    """One that differs from thread to thread, and may lie just outside."""
    step, other = g.between(1, 7), g.random.choice(g.indices)
    text = f"(b * {step} + {other}) % {length + 2} - 1"
    return text, lambda s: int(s["b"] * step + s[other]) % (length + 2) - 1


def read_row(g: BatchBuilder) -> Value:
    shape = (*[g.between(2, 3)] * g.chance(0.3), g.random.choice(LENGTHS))
    name, shift = g.input(g.element, (g.blocks, *shape), dense=0.8), g.random.choice([0, 0, 1, -1])
    rest = [np.arange(length) for length in shape]
    text = f"read({name}[b + {shift}])"
    return g.let(g.element, shape, text, lambda s: read(s[name], [[s["b"] + shift], *rest])[0])


def read_run(g: BatchBuilder) -> None:
    """From a flat tensor, whose end may cut it."""
    length, start = g.random.choice(LENGTHS), g.random.choice([0, 0, 1, 2, 4, -2])
    name = g.input(g.element, (g.blocks * length - g.random.choice([0, 0, 1]),), dense=0.8)
    text = ", ".join(f"{name}[b * {length} + {start + i}]" for i in range(length))
    places = start + np.arange(length)
    g.let(g.element, [length], f"[{text}]", lambda s: read(s[name], [s["b"] * length + places]))


def array(g: BatchBuilder) -> Value:
    arrays = [value for value in g.values if value.shape]
    return g.random.choice(arrays) if arrays else read_row(g)


def combine(g: BatchBuilder) -> None:
    x = array(g)
    y = g.some(g.random.choice([x.shape, x.shape[1:]])) or x
    text, function = g.random.choice(
        [
            ("{0} * {1} + {0}", lambda p, q: p * q + p),
            ("where({0} < {1}, {0} - {1}, {0})", lambda p, q: np.where(p < q, p - q, p)),
            ("flip({0}, -1) - {1}", lambda p, q: p[..., ::-1] - q),
            ("(Pair({0}, {1}) * 3 - Pair({1}, {0})).u", lambda p, q: p * 3 - q),
        ]
    )
    g.apply(g.element, x.shape, text.format(x, y), function, x, y)


def pick(g: BatchBuilder) -> None:
    x = array(g)
    text, at = index(g, x.shape[0])
    rest = [np.arange(length) for length in x.shape[1:]]
    g.let(g.element, x.shape[1:], f"{x}[{text}]", lambda s: read(s[x.name], [[at(s)], *rest])[0])


def update(g: BatchBuilder) -> None:
    variables = [value for value in g.values if value in g.variables]
    if not variables:
        return
    x = g.random.choice(variables)
    part, (text, at) = g.some(x.shape[1:]), index(g, x.shape[0])
    adds = g.chance(0.5)

    def run(s):
        if 0 <= at(s) < x.shape[0]:
            s[x.name] = s[x.name].copy()
            s[x.name][at(s)] = s[x.name][at(s)] * adds + (s[part.name] if part else 3)

    g.add(f"{x}[{text}] {'+=' if adds else '='} {part or 3};", run)


def shuffle_pair(g: BatchBuilder) -> None:
    """A struct that a loop carries, and whose fields take run-time indices."""
    x = array(g)
    y, n = g.some(x.shape), x.shape[0]

    def run(s):
        u, w = s[x.name].copy(), s[y.name].copy()
        for i in range(s["b"] % 4):
            u[(s["b"] + i) % n] += w[i % n]
            u, w = (w, u) if (s["b"] + i) % 3 == 0 else (u, w)
        return u + u - w

    body = f"p.u[(b + i) % {n}] += p.w[i % {n}]; p = where((b + i) % 3 == 0, Pair(p.w, p.u), p);"
    text = f"var p = Pair({x}, {y}); for i in 0..b % 4 {{ {body} }} return p.u + p.u - p.w;"
    g.let(g.element, x.shape, f"(|| {{ {text} }})()", run)


def access_memory(g: BatchBuilder) -> None:
    """Writes and reads of a thread's own rows, in an order that no merging may change."""
    for _ in range(g.between(2, 4)):
        length = g.random.choice([2, 3, 4])
        row, start = g.between(0, 1), g.between(0, g.memory_shape[1] - length)
        place, x = f"m[b, {row}, {start}:{start + length}]", g.some((length,))

        def view(s, row=row, start=start, length=length):
            return s["m"][int(s["b"]), row, start : start + length]

        if x is None or g.chance(0.4):
            g.let(g.element, [length], f"read({place})", view)
        elif g.chance(0.5):
            g.add(f"{place} = {x};", lambda s, x=x, view=view: np.copyto(view(s), s[x.name]))
        else:
            text = f"atomic_add({place}, {x});" if g.chance(0.5) else f"{place} += {x};"
            g.add(text, lambda s, x=x, view=view: np.copyto(view(s), view(s) + s[x.name]))


def nest(g: BatchBuilder) -> None:
    if g.depth == 2:
        return
    x = array(g)
    g.variables.add(g.let(x.type, x.shape, x.name, lambda s: s[x.name], keyword="var"))
    counter, period = g.name("k"), g.between(2, 5)
    if g.chance(0.3):
        block = g.block(f"if b % {period} != 1", lambda s: range(int(s["b"] % period != 1)))
    else:
        header = f"for {counter} in 0..b % {period}"
        block = g.block(header, lambda s: range(s["b"] % period), counter)
    with block:
        g.fill(WEIGHTS, g.between(1, 3))
        update(g)


WEIGHTS = {
    read_row: 2,
    read_run: 1.5,
    combine: 2,
    pick: 3,
    update: 2,
    shuffle_pair: 1,
    access_memory: 2,
    nest: 3,
}


def generate_arrays(seed: int, smooth: bool) -> Batch:
    g = BatchBuilder(seed, smooth, rows=[1, 7, 33])
    read_row(g)
    g.fill(WEIGHTS, g.between(3, 8))
    return g.batch(f"threads({g.blocks})")
