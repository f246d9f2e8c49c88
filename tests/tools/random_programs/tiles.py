"""Statements that compute a tile from others."""

import math
from collections.abc import Callable

import numpy as np

from .builder import Builder, prime_factors
from .memory import fitted, load, read
from .program import DTYPES, Value

EXACT_PAIRS: dict[str, Callable] = {
    "{0} + {1}": np.add,
    "{0} - {1}": np.subtract,
    "{0} * {1}": np.multiply,
    "{0} ^ {1}": np.bitwise_xor,
    "maximum({0}, {1})": np.maximum,
    "where({0} < {1}, {0} * 3, {1})": lambda x, y: np.where(x < y, x * 3, y),
    "map(|p, q| {{ if p > q {{ return p - q; }} return q & p; }}, {0}, {1})": lambda x, y: np.where(
        x > y, x - y, y & x
    ),
    "map(|p, q| {{ var r = q; for _ in 0..p & 3 {{ r += p; }} return r; }}, {0}, {1})": (
        lambda x, y: y + (x & 3) * x
    ),
}
SMOOTH_PAIRS: dict[str, Callable] = {
    "{0} + {1}": np.add,
    "{0} - 0.5 * {1}": lambda x, y: x - 0.5 * y,
    "sin({0}) * {1}": lambda x, y: np.sin(x) * y,
    "{0} / (1 + {1} * {1})": lambda x, y: x / (1 + y * y),
    "maximum(tanh({0}), {1})": lambda x, y: np.maximum(np.tanh(x), y),
    "where({0} < 0.123, {0} * 3, {1})": lambda x, y: np.where(x < 0.123, x * 3, y),
    "map(|p, q| {{ var r = q; if p > 0.321 {{ for _ in 0..2 {{ r = sin(r) * p; }} }} "
    "return r; }}, {0}, {1})": lambda x, y: np.where(x > 0.321, np.sin(np.sin(y) * x) * x, y),
}
# Composes maps v -> p * v + q, which is associative and does not commute.
COMPOSE = "|(p, q), (r, t)| (p * r, q * r + t)"


def tile(g: Builder) -> Value:
    """Recent ones are the likeliest, which makes chains."""
    tiles = [value for value in g.values if value.shape]
    return g.random.choice(tiles[-3:] if g.chance(0.7) else tiles) if tiles else load(g)


def with_axis(g: Builder):
    t = tile(g)
    return t, g.random.randrange(len(t.shape))


def changed(shape, axis: int, length: int):
    return (*shape[:axis], length, *shape[axis + 1 :])


def sum_type(type_name: str) -> str:
    return "i32" if type_name in ("u8", "i16") else type_name


def combine(g: Builder, t: Value):
    """Gives the text and the meaning of `t` joined with a value that broadcasts to it."""
    shape = tuple(1 if g.chance(0.2) else n for n in t.shape[g.random.choice([0, 0, 1]) :])
    scalars = [v for v in g.values if not v.shape and v.type == t.type]
    if scalars and g.chance(0.2):
        other = g.random.choice(scalars)
    else:
        other = (fitted if g.chance(0.5) else load)(g, t.type, shape or (1,))
    text, function = g.random.choice(list((SMOOTH_PAIRS if g.smooth else EXACT_PAIRS).items()))
    return text.format(t, other), lambda s: function(s[t.name], s[other.name])


def elementwise(g: Builder) -> None:
    t = tile(g)
    g.let(t.type, t.shape, *combine(g, t))


def add_indices(g: Builder) -> None:
    (t, axis), to = with_axis(g), g.type()
    text = f"{to}({t}) + {to}(indices({list(t.shape)}, {axis}) % 5)"
    offsets = (np.indices(t.shape)[axis] % 5).astype(DTYPES[to])
    g.apply(to, t.shape, text, lambda x: x.astype(DTYPES[to]) + offsets, t)


def exchange(g: Builder) -> None:
    t = tile(g)
    layout = g.layout(t.shape)
    text = f"exchange({t}, {layout})"
    if g.chance(0.3):
        text = f"assemble(local({text}), {layout})[{', '.join(f'0 +: {n}' for n in t.shape)}]"
    g.apply(t.type, t.shape, text, lambda x: x, t)


def permute(g: Builder) -> None:
    t = tile(g)
    axes = g.random.sample(range(len(t.shape)), len(t.shape))
    g.apply(
        t.type, [t.shape[a] for a in axes], f"permute({t}, {axes})", lambda x: x.transpose(axes), t
    )


def reshape(g: Builder) -> None:
    t, shape = tile(g), [1] * g.between(1, 4)
    for prime in prime_factors(math.prod(t.shape)):
        shape[g.random.randrange(len(shape))] *= prime
    g.apply(t.type, shape, f"reshape({t}, {shape})", lambda x: x.reshape(shape), t)


def flip(g: Builder) -> None:
    t, axis = with_axis(g)
    g.apply(t.type, t.shape, f"flip({t}, {axis})", lambda x: np.flip(x, axis), t)


def cut(g: Builder) -> None:
    t, axis = with_axis(g)
    length, (text, origin) = g.between(1, t.shape[axis]), g.position(-2, t.shape[axis] // 2)

    def run(s):
        positions = [np.arange(n) for n in t.shape]
        positions[axis] = origin(s) + np.arange(length)
        return read(s[t.name], positions)

    g.let(t.type, changed(t.shape, axis, length), f"{t}[{':, ' * axis}{text} +: {length}]", run)


def element(g: Builder) -> None:
    t = tile(g)
    texts, places = zip(*(g.position(0, n - 1) for n in t.shape), strict=True)
    inside = [f"clamp({text}, 0, {n - 1})" for text, n in zip(texts, t.shape, strict=True)]

    def run(s):
        return s[t.name][tuple(np.clip([at(s) for at in places], 0, np.array(t.shape) - 1))]

    g.let(t.type, (), f"{t}[{', '.join(inside)}]", run)


def concat(g: Builder) -> None:
    t, axis = with_axis(g)
    more = g.between(1, t.shape[axis] + 2)
    if g.fits(shape := changed(t.shape, axis, t.shape[axis] + more)):
        other = fitted(g, t.type, changed(t.shape, axis, more))
        text = f"concat(({t}, {other}), {axis})"
        g.apply(t.type, shape, text, lambda x, y: np.concatenate([x, y], axis), t, other)


def reduce(g: Builder) -> None:
    t, axis = with_axis(g)
    name = g.random.choice(["sum", "sum", "max", "min", *([] if g.smooth else ["argmax"])])
    to = {"sum": sum_type(t.type), "argmax": "i32"}.get(name, t.type)
    options = {} if g.chance(0.25) else {"axis": axis, "keepdims": g.chance(0.5)}
    text = "".join(f", {key} = {str(value).lower()}" for key, value in options.items())
    shape = getattr(np, name)(np.zeros(t.shape), **options).shape
    g.apply(to, shape, f"{name}({t}{text})", lambda x: getattr(np, name)(x, **options), t)


def cumsum(g: Builder) -> None:
    (t, axis), exclusive, reverse = with_axis(g), g.chance(0.5), g.chance(0.3)
    order = (lambda x: np.flip(x, axis)) if reverse else (lambda x: x)

    def run(x):
        totals = np.cumsum(order(x), axis, DTYPES[sum_type(t.type)])
        if exclusive:
            totals = np.roll(totals, 1, axis)
            np.moveaxis(totals, axis, 0)[0] = 0
        return order(totals)

    text = f"cumsum({t}, {axis}, {str(exclusive).lower()}, {str(reverse).lower()})"
    g.apply(sum_type(t.type), t.shape, text, run, t)


def compose_in_order(g: Builder) -> None:
    (t, axis), keeps_all = with_axis(g), g.chance(0.5)
    scales = f"cos({t})" if g.smooth else f"{t} | 1"

    def run(x):
        steps = np.moveaxis(x, axis, 0)
        totals = [steps[0]]
        for step in steps[1:]:
            totals.append(totals[-1] * (np.cos(step) if g.smooth else step | 1) + step)
        return np.stack(totals, axis) if keeps_all else totals[-1]

    call = f"{'scan' if keeps_all else 'reduce'}({COMPOSE}, ({scales}, {t}), {axis})"
    shape = t.shape if keeps_all else t.shape[:axis] + t.shape[axis + 1 :]
    g.apply(t.type, shape, f"(|(_, second)| second)({call})", run, t)


def sort(g: Builder) -> None:
    t, axis = with_axis(g)
    if t.shape[axis] > 33:
        return
    if g.smooth or g.chance(0.5):
        g.apply(t.type, t.shape, f"sort({t}, {axis})", lambda x: np.sort(x, axis), t)
    else:
        g.apply("i32", t.shape, f"argsort({t}, {axis})", lambda x: x.argsort(axis, "stable"), t)


def shuffled_indices(g: Builder, shape, axis: int, extent: int):
    """Some are out of range, and some repeat."""
    other, step = g.random.randrange(len(shape)), g.between(1, 7)
    along, across = (f"indices({list(shape)}, {a})" for a in (axis, other))
    values = (np.indices(shape)[axis] * step + np.indices(shape)[other]) % (extent + 2) - 1
    values[values < 0] = extent
    return f"({along} * {step} + {across}) % {extent + 2} - 1", values


def gather(g: Builder) -> None:
    t, axis = with_axis(g)
    shape = changed(t.shape, axis, g.between(1, t.shape[axis]))
    text, at = shuffled_indices(g, shape, axis, t.shape[axis])
    margin = [(0, int(a == axis)) for a in range(len(shape))]

    def run(x):
        return np.take_along_axis(np.pad(x, margin, constant_values=5), at, axis)

    g.apply(t.type, shape, f"gather({t}, {text}, {axis}, fill = 5)", run, t)


def scatter(g: Builder) -> None:
    t, axis = with_axis(g)
    text, at = shuffled_indices(g, t.shape, axis, t.shape[axis])

    def run(x):
        result = np.full(changed(t.shape, axis, t.shape[axis] + 1), 5, x.dtype)
        for i in range(t.shape[axis]):
            np.put_along_axis(result, at.take([i], axis), x.take([i], axis), axis)
        return result.take(range(t.shape[axis]), axis)

    g.apply(t.type, t.shape, f"scatter({t}, {text}, {axis}, fill = 5)", run, t)


def product(g: Builder) -> None:
    (rows, depth), columns = g.shape(2), g.random.choice([1, 5, 8, 16, 24])
    if not (g.fits((rows, columns)) and g.fits((depth, columns))):
        return
    to = "f64" if g.smooth else "i32"
    x, y = fitted(g, to, (rows, depth)), fitted(g, to, (depth, columns))
    if g.smooth:
        g.apply(to, (rows, columns), f"matmul({x}, sin({y}))", lambda p, q: p @ np.sin(q), x, y)
        return
    narrow = g.random.choice(["f16", "bf16", "i8", "f32", "f8e4m3"])
    text = f"i32(matmul({narrow}({x} & 3), {narrow}(({y} & 7) - 4)))"
    g.apply(to, (rows, columns), text, lambda p, q: (p & 3) @ ((q & 7) - 4), x, y)
