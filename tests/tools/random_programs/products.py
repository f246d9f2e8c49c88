"""Loops of matrix products, whose operands are spelled in the ways that serving's kernels have.

All values are small whole numbers, so every sum is exact on any tensor core.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from .builder import Builder
from .memory import read
from .program import Input, Program, Shape, Value

SUMS = {"f16": "f32", "bf16": "f32", "f8e4m3": "f32", "i8": "i32"}
MOST_ITERATIONS = 7


@dataclass(frozen=True)
class Position:
    text: str
    of: Callable
    most: int

    def __str__(self):
        return self.text

    def window(self, state, length: int) -> np.ndarray:
        return self.of(state) + np.arange(length)


ZERO = Position("0", lambda s: 0, 0)


def multiple(index: str, step: int, count: int) -> Position:
    return Position(f"{index} * {step}", lambda s: int(s[index]) * step, (count - 1) * step)


@dataclass(frozen=True)
class Matrix:
    """A tile to load, and where in its tensor that starts."""

    type: str
    rows: int
    columns: int
    row: Position
    column: Position
    iteration: str

    @property
    def shape(self) -> Shape:
        return self.rows, self.columns

    @property
    def height(self) -> int:
        return self.row.most + self.rows

    def tensor(self, g: Builder, *leading: int) -> str:
        width = max(
            self.column.most + self.columns - g.random.choice([0, 0, 0, 0, 0, 0, 16, 4, 2, 3]), 1
        )
        return g.input(self.type, (*leading, width), dense=0.9)

    def let(self, g: Builder, text: str, run) -> Value:
        return g.let(SUMS.get(self.type, self.type), self.shape, text, run)

    def across(self, state) -> np.ndarray:
        return self.column.window(state, self.columns)

    def across_text(self) -> str:
        return f"{self.column} +: {self.columns}"


def table(g: Builder, shape: Shape, low: int, high: int, type_name: str = "i32") -> str:
    name = g.name("x")
    data = g.numbers.integers(low, high, shape, {"i32": "i4", "i64": "i8", "u8": "u1"}[type_name])
    g.inputs.append(Input(name, type_name, data, name, lambda x: x))
    return name


def window(g: Builder, m: Matrix) -> Value:
    x = m.tensor(g, max(m.height - g.random.choice([0, 0, 5]), 1))
    text = f"load({x}[{m.row} +: {m.rows}, {m.across_text()}], fill = 0)"
    return m.let(g, text, lambda s: read(s[x], [m.row.window(s, m.rows), m.across(s)]))


def gathered_rows(g: Builder, m: Matrix) -> Value:
    height = g.between(1, 90)
    x = m.tensor(g, height)
    ids = table(g, (max(m.height - 3, 1),), -2, height + 2, g.random.choice(["i32", "i64"]))
    text = f"load({x}[load({ids}[{m.row} +: {m.rows}], fill = -1), {m.across_text()}], fill = 0)"
    return m.let(
        g, text, lambda s: read(s[x], [read(s[ids], [m.row.window(s, m.rows)], -1), m.across(s)])
    )


def one_page(g: Builder, m: Matrix) -> Value:
    x, pages = m.tensor(g, 3, m.rows), table(g, (MOST_ITERATIONS,), 0, 3)
    at = f"{pages}[{m.iteration}]"
    text = g.random.choice(
        [
            f"load({x}[{at}, 0 +: {m.rows}, {m.across_text()}], fill = 0)",
            f"reshape(load({x}[{at} +: 1, 0 +: {m.rows}, {m.across_text()}], fill = 0), "
            f"{list(m.shape)})",
        ]
    )
    return m.let(
        g, text, lambda s: read(s[x][s[pages][s[m.iteration]]], [range(m.rows), m.across(s)])
    )


def several_pages(g: Builder, m: Matrix) -> Value:
    size = g.random.choice([4, 8])
    count = m.rows // size
    x, pages = m.tensor(g, 5, size, 2), table(g, (MOST_ITERATIONS, count), -1, 6)
    numbers = f"load({pages}[{m.iteration}, 0 +: {count}], fill = 0)"
    text = f"reshape(load({x}[{numbers}, 0 +: {size}, 1, {m.across_text()}], fill = 0), "

    def run(s):
        positions = [s[pages][s[m.iteration]], range(size), m.across(s)]
        return read(s[x][:, :, 1], positions).reshape(m.shape)

    return m.let(g, f"{text}{list(m.shape)})", run)


def patch(g: Builder, m: Matrix) -> Value:
    """A convolution's, which hangs over each edge in turn."""
    height, at = m.rows // 4, m.iteration
    x = m.tensor(g, height, 5)
    sides = f"{at} / 3 - 1 +: {height}, {at} % 3 * 2 - 1 +: 4"

    def run(s):
        down, across = divmod(int(s[at]), 3)
        positions = [down - 1 + np.arange(height), across * 2 - 1 + np.arange(4), m.across(s)]
        return read(s[x], positions).reshape(m.shape)

    text = f"reshape(load({x}[{sides}, {m.across_text()}], fill = 0), {list(m.shape)})"
    return m.let(g, text, run)


def position_from_a_tile(g: Builder, m: Matrix) -> Value:
    x, rows = m.tensor(g, m.rows + 9), table(g, (MOST_ITERATIONS, 8), -20, 14)
    at = g.random.choice([m.iteration, "b"])
    candidates, picked = f"load({rows}[{at}, 0 +: 8], fill = 0)", g.chance(0.5)
    first = f"{candidates}[3]" if picked else f"max({candidates})"
    places = [3] if picked else list(range(8))
    return m.let(
        g,
        f"load({x}[{first} +: {m.rows}, {m.across_text()}], fill = 0)",
        lambda s: read(s[x], [s[rows][s[at], places].max() + np.arange(m.rows), m.across(s)]),
    )


def ragged_view(g: Builder, m: Matrix) -> Value:
    x = m.tensor(g, m.height + 9)
    starts, stops = table(g, (3,), 0, 9), table(g, (3,), 9, m.height + 10)
    view = f"{x}[{starts}[b]:{stops}[b]]"

    def run(s):
        rows = s[x][s[starts][s["b"]] : s[stops][s["b"]]]
        return read(rows, [m.row.window(s, m.rows), m.across(s)])

    return m.let(g, f"load({view}[{m.row} +: {m.rows}, {m.across_text()}], fill = 0)", run)


def packed(g: Builder, m: Matrix) -> Value:
    """Two values in a byte."""
    half = m.columns // 2
    x = table(g, (m.height, m.column.most // 2 + half), 0, 256, "u8")
    raw = g.let(
        "u8",
        (m.rows, half),
        f"load({x}[{m.row} +: {m.rows}, {m.column} / 2 +: {half}], fill = 0)",
        lambda s: read(s[x], [m.row.window(s, m.rows), m.column.of(s) // 2 + np.arange(half)]),
    )
    pairs = f"reshape({raw}, [{m.rows}, {half}, 1]) >> u8(4 * arange(2))"
    return m.let(
        g,
        f"{m.type}(reshape(({pairs}) & 3, {list(m.shape)}))",
        lambda s: (s[raw.name][..., None] >> np.array([0, 4], "u1") & 3).reshape(m.shape),
    )


def scaled(g: Builder, m: Matrix) -> Value:
    tile = g.random.choice([window, gathered_rows])(g, m)
    scale = column_of_scales(g, m.rows, m.iteration)
    text = f"{m.type}(i32({tile}) * {scale})"
    return m.let(g, text, lambda s: s[tile.name] * s[scale.name])


def column_of_scales(g: Builder, rows: int, at: str) -> Value:
    x = table(g, (rows, MOST_ITERATIONS - g.between(0, 2)), -1, 2)
    text = g.random.choice(
        [
            f"load({x}[0 +: {rows}, {at} +: 1], fill = 1)",
            f"reshape(load(transpose({x})[{at} +: 1, 0 +: {rows}], fill = 1), [{rows}, 1])",
        ]
    )
    return g.let("i32", (rows, 1), text, lambda s: read(s[x], [range(rows), [s[at]]], 1))


def concatenated(g: Builder, m: Matrix) -> Value:
    half = Matrix(m.type, m.rows, m.columns // 2, m.row, m.column, m.iteration)
    parts = window(g, half), window(g, half)
    text = f"concat(({parts[0]}, {parts[1]}), axis = 1)"
    return m.let(g, text, lambda s: np.hstack([s[part.name] for part in parts]))


SPELLINGS = [
    *[window] * 5,
    *[gathered_rows, one_page, several_pages, patch, position_from_a_tile, ragged_view],
    *[packed, scaled, concatenated],
]


def operand(g: Builder, m: Matrix) -> Value:
    return g.random.choice(SPELLINGS)(g, m)


def right_operand(g: Builder, type_name: str, shape: Shape, k: Position, at: str):
    """Its text and its value."""
    depth, columns = shape
    if g.chance(0.4):
        tile = operand(g, Matrix(type_name, depth, columns, k, ZERO, at))
        return str(tile), lambda s: s[tile.name]
    tile = operand(g, Matrix(type_name, columns, depth, ZERO, k, at))
    return f"transpose({tile})", lambda s: s[tile.name].T


def update(g: Builder, total: Value, text: str, run) -> None:
    def assign(s):
        s[total.name] = run(s).astype(s[total.name].dtype)

    g.add(f"{total} = {text};", assign)


def accumulate(g: Builder, total: Value, type_name: str, left: Value, k: Position, at: str) -> None:
    rows, columns = total.shape
    right, right_of = right_operand(g, type_name, (left.shape[1], columns), k, at)

    def product(s):
        return s[left.name].astype("f8") @ right_of(s)

    if g.chance(0.25):
        scale = column_of_scales(g, rows, at)
        text = f"{total} + matmul({left}, {right}) * {total.type}({scale})"
        update(g, total, text, lambda s: s[total.name] + product(s) * s[scale.name])
    else:
        text = g.random.choice(["{0} + matmul({1}, {2})", "matmul({1}, {2}, {0})"])
        update(g, total, text.format(total, left, right), lambda s: s[total.name] + product(s))


def loop(g: Builder, at: str, most: int = MOST_ITERATIONS):
    start, stop = g.between(0, 1), g.between(0, most)
    if g.chance(0.5):
        return g.block(f"for {at} in {start}..{stop}", lambda s: range(start, stop), at)
    if g.chance(0.5):
        return g.block(f"for {at} in b..{stop} step 2", lambda s: range(s["b"], stop, 2), at)
    stops = table(g, (3,), 0, most + 1)
    return g.block(f"for {at} in {start}..{stops}[b]", lambda s: range(start, s[stops][s["b"]]), at)


def main_loop(g: Builder, type_name: str, totals: list[Value]) -> None:
    rows, depth = totals[0].shape[0], g.random.choice([32, 64, 64, 128])
    at = g.name("k")
    k = multiple(at, depth, MOST_ITERATIONS)
    with loop(g, at), ExitStack() as branch:
        if g.chance(0.15):
            taken = f"if ({at} + b) % 3 != 1", lambda s: [0] * int((s[at] + s["b"]) % 3 != 1)
            branch.enter_context(g.block(*taken))
        left = operand(g, Matrix(type_name, rows, depth, multiple("b", rows, g.blocks), k, at))
        for total in totals:
            accumulate(g, total, type_name, left, k, at)
            if SUMS[type_name] == "f32" and g.chance(0.3):
                # As in attention, the next product takes this one's result.
                text, width = f"{type_name}(clamp({total}, -3, 3))", total.shape[1]
                left = g.apply("f32", total.shape, text, lambda x: x.clip(-3, 3), total)
                k = multiple(at, width, MOST_ITERATIONS)
        if g.chance(0.2):
            total = totals[-1]
            row = multiple(at, rows, MOST_ITERATIONS)
            bias = window(g, Matrix("f16", rows, total.shape[1], row, ZERO, at))
            text = f"{total} + {total.type}({bias})"
            update(g, total, text, lambda s: s[total.name] + s[bias.name])
        if g.chance(0.1):
            g.add(f"assert({at} < {MOST_ITERATIONS} + b);", lambda s: None)


def generate_products(seed: int) -> Program:
    g = Builder(seed, smooth=False)
    g.threads, g.states_threads = g.random.choice([64, 128, 256, 256]), g.chance(0.3)
    type_name = g.random.choice(["f16", "bf16", "bf16", "f8e4m3", "i8"])
    rows, sums = g.random.choice([8, 16, 32, 64, 64, 64, 128]), SUMS[type_name]
    totals = []
    for _ in range(g.random.choice([1, 1, 1, 2, 2, 3])):
        shape = rows, g.random.choice([16, 32, 64, 64, 128])
        text = f"zeros({sums}, {list(shape)})"
        totals.append(g.let(sums, shape, text, lambda s, shape=shape: np.zeros(shape), "var"))
    with ExitStack() as nest:
        while g.depth < 2 and g.chance(0.3):
            outer = g.name("k")
            nest.enter_context(loop(g, outer, 3))
        main_loop(g, type_name, totals)
    program = g.finish()
    if g.chance(0.2):
        return replace(program, clauses=f"{program.clauses} hint(cluster = 2)")
    return program
