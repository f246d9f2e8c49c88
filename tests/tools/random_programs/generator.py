"""Strings statements together, in loops and branches."""

from collections.abc import Callable

from . import memory, tiles
from .builder import Builder
from .program import Program

DEEPEST = 2


def assign(g: Builder) -> None:
    variables = [value for value in g.values if value in g.variables]
    if not variables:
        return
    target = g.random.choice(variables)
    text, compute = tiles.combine(g, target)

    def run(state):
        state[target.name] = compute(state).astype(state[target.name].dtype)

    g.add(f"{target} = {text};", run)


def declare(g: Builder) -> None:
    t = tiles.tile(g)
    g.variables.add(g.let(t.type, t.shape, t.name, lambda s: s[t.name], keyword="var"))


def condition(g: Builder):
    scalars = [value for value in g.values if not value.shape]
    if scalars and g.chance(0.6):
        name = g.random.choice(scalars).name
        if g.smooth:
            return f"{name} > 0.0625", lambda s: s[name] > 0.0625
        return f"{name} & 1 == 0", lambda s: s[name] & 1 == 0
    index = g.random.choice(g.indices)
    return f"{index} != 1", lambda s: s[index] != 1


def nest(g: Builder) -> None:
    if g.depth == DEEPEST:
        return
    declare(g)
    if g.chance(0.35):
        text, holds = condition(g)
        block = g.block(f"if {text}", lambda s: range(int(holds(s))))
    else:
        index, iterations, extra = g.name("k"), g.between(0, 3), g.random.choice(g.indices)
        header = f"for {index} in 0..{iterations} + {extra} % 2"
        block = g.block(header, lambda s: range(iterations + int(s[extra]) % 2), index)
    with block:
        fill(g, g.between(1, 4))
        assign(g)


def traffic(g: Builder) -> None:
    """Accesses in a row, which need barriers between them."""
    for step in g.random.choices([memory.store, memory.load_back], k=g.between(2, 5)):
        step(g)


WEIGHTS: dict[Callable, float] = {
    memory.load: 3,
    memory.load_back: 2,
    memory.store: 2,
    traffic: 2,
    memory.add_atomically: 1,
    memory.update_in_each_thread: 1,
    memory.product_loop: 1,
    tiles.elementwise: 4,
    tiles.add_indices: 1,
    tiles.exchange: 4,
    tiles.permute: 2,
    tiles.reshape: 2,
    tiles.flip: 1,
    tiles.cut: 1,
    tiles.element: 1,
    tiles.concat: 1,
    tiles.reduce: 3,
    tiles.cumsum: 1,
    tiles.compose_in_order: 1,
    tiles.sort: 0.5,
    tiles.gather: 1,
    tiles.scatter: 1,
    tiles.product: 1,
    assign: 1,
    nest: 3,
}


def fill(g: Builder, count: int) -> None:
    for step in g.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=count):
        step(g)


def generate(seed: int, smooth: bool = False) -> Program:
    g = Builder(seed, smooth)
    memory.load(g)
    fill(g, g.between(3, 10))
    return g.finish()
