"""Statements that read and write tensors."""

import numpy as np

from .builder import Builder
from .program import DTYPES, Shape, Value


def read(array: np.ndarray, positions, fill=0) -> np.ndarray:
    """`positions` has a list for each axis. Those outside give the fill."""
    padded = np.pad(array, [(0, 1)] * array.ndim, constant_values=fill)
    return padded[np.ix_(*outside_last(array, positions))]


def write(array: np.ndarray, positions, values, combine=None) -> None:
    padded = np.pad(array, [(0, 1)] * array.ndim)
    where = np.ix_(*outside_last(array, positions))
    if combine:
        combine.at(padded, where, values)
    else:
        padded[where] = values
    array[...] = padded[tuple(map(slice, array.shape))]


def outside_last(array: np.ndarray, positions):
    pairs = zip(map(np.asarray, positions), array.shape, strict=True)
    return [np.where((at >= 0) & (at < extent), at, extent) for at, extent in pairs]


def window(g: Builder, shape: Shape, extents: Shape, gathers: float = 0.15):
    """Gives the subscripts of a window that may hang over any edge, and its positions."""
    texts, sides = [], []
    for length, extent in zip(shape, extents, strict=True):
        text, origin = g.position(-2, max(extent - length + 2, 0)) if g.chance(0.7) else ("0", None)
        offsets = np.arange(length)
        if g.chance(gathers):
            step, period = g.between(1, 5), g.between(1, extent + 2)
            offsets = offsets * step % period
            texts.append(f"{text} + arange({length}) * {step} % {period}")
        else:
            texts.append(f"{text} +: {length}")
        sides.append((origin, offsets))
    return ", ".join(texts), lambda s: [(at(s) if at else 0) + offsets for at, offsets in sides]


def maybe_with_layout(g: Builder, place: str, shape: Shape) -> str:
    return f"window({place}, layout = {g.layout(shape)})" if g.chance(0.3) else place


def load(g: Builder, type_name: str | None = None, shape: Shape | None = None) -> Value:
    type_name, shape = type_name or g.type(), shape or g.shape()
    extents = tuple(max(length + g.random.choice([0, 0, -1, 3, 16]), 1) for length in shape)
    name, fill = g.input(type_name, extents), g.random.choice([0, 0, 7])
    subscripts, positions = window(g, shape, extents)
    text = f"load({maybe_with_layout(g, f'{name}[{subscripts}]', shape)}, fill = {fill})"
    return g.let(type_name, shape, text, lambda s: read(s[name], positions(s), fill))


def own_tensor(g: Builder):
    """The block's part of `m`, or a `shared` tensor: its text, type, shape and array."""
    if g.shared is None and g.depth == 0 and g.chance(0.5):
        shared = g.shared = Value(g.name("s"), g.type(), (g.between(1, 9), g.between(3, 80)))
        text = f"let {shared} = shared({shared.type}, {list(shared.shape)});"
        g.add(text, lambda s: np.zeros(shared.shape, DTYPES[shared.type]), shared)
    if g.shared and g.chance(0.6):
        name = g.shared.name
        return name, g.shared.type, g.shared.shape, lambda s: s[name]
    return "m[b]", g.memory.type, g.memory_shape, lambda s: s["m"][int(s["b"])]


def own_window(g: Builder, gathers: float):
    tensor, type_name, extents, array = own_tensor(g)
    while not g.fits(shape := tuple(g.between(1, extent + 1) for extent in extents)):
        pass
    subscripts, positions = window(g, shape, extents, gathers)
    place = maybe_with_layout(g, f"{tensor}[{subscripts}]", shape)
    return place, type_name, shape, array, positions


def load_back(g: Builder) -> None:
    place, type_name, shape, array, positions = own_window(g, 0.15)
    g.let(type_name, shape, f"load({place}, fill = 0)", lambda s: read(array(s), positions(s)))


def fitted(g: Builder, type_name: str, shape: Shape) -> Value:
    """A value of that type and shape, cut from one at hand if there is any."""
    sources = [v for v in g.values if len(v.shape) == len(shape)]
    if not sources:
        return load(g, type_name, shape)
    t = g.random.choice(sources)
    text = f"{type_name}({t}[{', '.join(f'0 +: {length}' for length in shape)}])"
    return g.apply(type_name, shape, text, lambda x: read(x, map(np.arange, shape)), t)


def store(g: Builder) -> None:
    place, type_name, shape, array, positions = own_window(g, 0)
    t = fitted(g, type_name, shape)
    g.add(f"store({place}, {t});", lambda s: write(array(s), positions(s), s[t.name]))


def add_atomically(g: Builder) -> None:
    place, type_name, shape, array, positions = own_window(g, 0.4)
    t = fitted(g, type_name, shape)
    g.add(f"atomic_add({place}, {t});", lambda s: write(array(s), positions(s), s[t.name], np.add))


def update_in_each_thread(g: Builder) -> None:
    if not g.states_threads:
        return
    tensor, type_name, (rows, columns), array = own_tensor(g)
    row, count, t = g.between(0, rows - 1), g.between(1, columns), fitted(g, type_name, (columns,))
    place = f"{tensor}[{row}, {columns - 1} - thread_index()]"

    def run(state):
        threads = np.arange(min(count, g.threads))
        array(state)[row, columns - 1 - threads] += state[t.name][threads]

    g.add(f"if thread_index() < {count} {{ {place} += {t}[thread_index()]; }}", run)


def product_loop(g: Builder) -> None:
    """The pattern that takes the tensor cores, with their multi-stage buffers."""
    if g.smooth or g.threads % 32 != 0:
        return
    operand, total = g.random.choice([("f16", "f32"), ("bf16", "f32"), ("i8", "i32"), ("f32",) * 2])
    rows, columns = g.random.choice([16, 24, 64, 64, 128]), g.random.choice([8, 16, 32, 40, 64])
    depth, iterations = g.random.choice([16, 32, 64]), g.between(0, 5)
    if rows * columns > 4 * g.most_elements:
        return
    inner = max(depth * iterations - g.random.choice([0, 0, 3, 16]), 1)
    height, width = rows * g.blocks - g.random.choice([0, 5]), columns - g.random.choice([0, 3])
    left = g.input(operand, (height, inner), dense=0.7)
    is_transposed = g.chance(0.4)
    right = g.input(operand, (width, inner) if is_transposed else (inner, width), dense=0.7)
    right_tile = (
        f"transpose(load({right}[0 +: {columns}, at * {depth} +: {depth}], fill = 0))"
        if is_transposed
        else f"load({right}[at * {depth} +: {depth}, 0 +: {columns}], fill = 0)"
    )
    left_tile = f"load({left}[b * {rows} +: {rows}, at * {depth} +: {depth}], fill = 0)"
    text = (
        f"(|| {{ var total = zeros({total}, [{rows}, {columns}]); for at in 0..{iterations} {{ "
        f"total += matmul({left_tile}, {right_tile}); }} return i32(total); }})()"
    )

    def run(s):
        along = np.arange(depth * iterations)
        a = read(s[left], [int(s["b"]) * rows + np.arange(rows), along])
        b = read(s[right].T if is_transposed else s[right], [along, np.arange(columns)])
        return a.astype("i8") @ b.astype("i8")

    g.let("i32", (rows, columns), text, run)
