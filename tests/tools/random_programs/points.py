"""Per-thread arithmetic, loops and branches, and what a block's threads do together."""

from collections.abc import Callable

import numpy as np

from . import elements
from .program import Value
from .threads import (
    BROKEN,
    CONTINUED,
    RETURNED,
    RUNNING,
    WAITING,
    Index,
    Term,
    Threads,
    formula,
    named,
    running,
)

DEEPEST = 3
# None lets a value or its slope grow fast, however often it is applied.
PAIRS: dict[str, Callable] = {
    "0.7 * {0} + 0.4 * {1}": lambda u, w: 0.7 * u + 0.4 * w,
    "sin({0}) * tanh({1})": lambda u, w: np.sin(u) * np.tanh(w),
    "{0} / (1 + {1} * {1})": lambda u, w: u / (1 + w * w),
    "maximum(sin({0}), {1} - 0.321)": lambda u, w: np.maximum(np.sin(u), w - 0.321),
    "where({0} > 0.123, log({0} + 0.5), {1})": lambda u, w: np.where(u > 0.123, np.log(u + 0.5), w),
    "atan2({0}, 2 + sin({1}))": lambda u, w: np.arctan2(u, 2 + np.sin(w)),
    "pow(2 + sin({0}), sin({1}) - 1)": lambda u, w: (2 + np.sin(u)) ** (np.sin(w) - 1),
    "bent({0}, {1})": lambda u, w: np.tanh(u) * w,
    "joined(split({0}, {1}))": lambda u, w: np.sin(u + w) * np.cos(u - w),
}


def pair(g: Threads, first: Term, second: Term) -> Term:
    return formula(*g.random.choice(list(PAIRS.items())), *g.random.sample([first, second], 2))


def compute(g: Threads) -> None:
    g.let(pair(g, g.value(), g.value()))


def declare(g: Threads) -> None:
    g.variables.append(g.let(g.value(None if g.is_uniform and g.chance(0.5) else True), "var"))


def assign(g: Threads, value: Term | None = None) -> None:
    """A variable stays varying, or uniform."""
    value = value or g.value()
    if targets := [v for v in g.variables if v.varies or (g.is_uniform and not value.varies)]:
        target = g.random.choice(targets[-2:])
        new = pair(g, target, value)

        def run(state):
            state[target.text] = np.where(running(state), new.of(state), state[target.text])

        g.add(f"{target} = {new};", run)


def condition(g: Threads) -> Term:
    if g.chance(0.5):
        return formula("{} > 0.0625", lambda v: v > 0.0625, g.value())
    index = g.random.choice(g.indices)
    n = g.between(0, index.count - 1)
    tests = {
        f"{{}} == {n}": lambda i: i == n,
        f"{{}} != {n}": lambda i: i != n,
        f"{{}} <= {n}": lambda i: i <= n,
        "{} % 2 == 0": lambda i: i % 2 == 0,
    }
    return formula(*g.random.choice(list(tests.items())), index.term)


def leave(g: Threads) -> None:
    if not g.exits:
        return
    test, word = condition(g), g.random.choice(g.exits)
    why = {"continue": CONTINUED, "break": BROKEN, "return": RETURNED}[word]

    def run(state):
        state["halt"][running(state) & test.of(state)] = why

    g.add(f"if {test} {{ {word}; }}", run)


def branch(g: Threads) -> None:
    test, key = condition(g), g.name("waiting")

    def iterations(state):
        state[key] = running(state) & ~test.of(state)
        state["halt"][state[key]] = WAITING
        yield 0
        state["halt"][state[key]] = RUNNING

    def change_sides(state):
        others, state[key] = state[key], running(state)
        state["halt"][others], state["halt"][state[key]] = RUNNING, WAITING

    with g.block(f"if {test}", iterations):
        g.is_uniform &= not test.varies
        with g.scope() as first:
            g.depth -= 1
            fill(g, g.between(1, 3))
        g.statements += first
        if g.chance(0.4):
            g.add("} else {", change_sides)
            fill(g, g.between(1, 2))


def repeat(index_of, goes_on):
    """Both take the state and the iteration's number."""

    def iterations(state):
        halt, entered, iteration = state["halt"], running(state), 0
        while True:
            halt[entered & (halt == CONTINUED)] = RUNNING
            halt[running(state) & np.logical_not(goes_on(state, iteration))] = BROKEN
            if not running(state).any():
                break
            yield index_of(state, iteration)
            iteration += 1
        halt[entered & (halt == BROKEN)] = RUNNING

    return iterations


def loop(g: Threads) -> None:
    k, opening = g.name("k"), "{"
    count = g.random.choice([1, 2, 3, 3, 4, 10 if g.depth == 1 else 2])
    kind = g.random.choice(["up", "up", "down", "some", "some", "stride", "while"])
    varies = kind == "stride"
    if kind == "up":
        header, iterations = (
            f"for {k} in 0..{count}",
            repeat(lambda s, i: i, lambda s, i: i < count),
        )
    elif kind == "down":
        header = f"for {k} in {count - 1}..-1 step -2"
        iterations = repeat(lambda s, i: count - 1 - 2 * i, lambda s, i: 2 * i < count)
    elif kind == "some":
        by = g.random.choice(g.indices).term
        header, varies = f"for {k} in 0..{by} % {count + 1}", by.varies
        iterations = repeat(lambda s, i: i, lambda s, i: i < by.of(s) % (count + 1))
    elif kind == "stride":
        count = g.between(1, 3 * g.points)
        header = f"for {k} in p..{count} step n * {g.threads}"
        iterations = repeat(
            lambda s, i: s["p"] + i * g.points, lambda s, i: s["p"] + i * g.points < count
        )
    else:
        test = formula("{} < 0.8125", lambda v: v < 0.8125, g.variables[-1])
        header, varies = f"var {k} = -1; while {k} < {count - 1} && {test}", test.varies
        iterations = repeat(lambda s, i: i, lambda s, i: (i < count) & test.of(s))
        opening = f"{{ {k} += 1;"
    with g.block(header, iterations, k, opening=opening):
        g.is_uniform &= not varies and g.chance(0.8)
        g.exits += [] if g.is_uniform else ["break", "continue"]
        if kind == "stride" and g.chance(0.7):
            g.indices = [index for index in g.indices if index.term.text[0] == "k"]
        g.indices.append(Index(named(k, varies), count))
        fill(g, g.between(1, 4))


def map_elements(g: Threads) -> None:
    """The function of a `map` is per-thread code too, but it captures only what is uniform."""
    if not g.is_uniform:
        return
    source, result, row = g.value(), Value(g.name("v"), "f64", (g.points,)), f"threads({g.threads})"

    def iterations(state):
        state[result.name] = np.broadcast_to(source.of(state), result.shape)
        yield 0

    opening = f"{{ let p = b * {g.threads} + t; var {result} = e;"
    tiles = f"arange({g.threads}), assemble([{source}], {row})"
    closing = f"return {result}; }}, {tiles}), {row}))[0];"
    header, own = f"let {result} = local(exchange(map(|t, e|", named(result.name, True)
    with g.block(header, iterations, defines=result, opening=opening, closing=closing):
        g.values = [*(value for value in g.values if not value.varies), own]
        g.variables, g.is_uniform = [own], False
        fill(g, g.between(1, 4))
    g.values.append(own)


def cooperate(g: Threads) -> None:
    if not g.is_uniform:
        return
    n, u, w, item = g.threads, g.value(), g.value(), g.between(0, 1)
    tile, lane = f"assemble([{u}, {w}], blocked({n}, 2))", g.between(0, 40)

    def rows(state):
        items = np.broadcast_arrays(state["p"], u.of(state), w.of(state))[1:]
        return np.stack(items, 1).reshape(g.blocks, 2 * n)

    def striped(text, function):
        def of(state):
            return function(rows(state), state)[:, item * n : (item + 1) * n].ravel()

        return Term(f"local(exchange({text}, striped({n}, 2)))[{item}]", of, True)

    def shuffled(state):
        source = state["t"] // 32 * 32 + (state["t"] + lane) % 32
        source = np.where(source < n, source, state["t"])
        return np.broadcast_to(u.of(state), g.points)[state["b"] * n + source]

    def uniform(state):
        return np.broadcast_to(scalar.of(state), g.points)[::n, None]

    scalar = g.value(False)
    choices = [
        Term(f"mean({tile})", lambda s: rows(s).mean(1).repeat(n)),
        Term(f"max({tile})", lambda s: rows(s).max(1).repeat(n)),
        Term(f"shuffle({u}, t + {lane})", shuffled, True),
        striped(f"cumsum({tile}) / {n}", lambda x, s: x.cumsum(1) / n),
        striped(f"bent({tile}, {scalar})", lambda x, s: np.tanh(x) * uniform(s)),
    ]
    g.let(g.random.choice(choices))


def nest(g: Threads) -> None:
    if g.depth < DEEPEST:
        declare(g)
        g.random.choice([branch, loop, loop])(g)


WEIGHTS: dict[Callable, float] = {
    elements.read_input: 4,
    elements.read_table: 2,
    elements.read_own: 1,
    elements.write_own: 2,
    elements.add_atomically: 1,
    elements.share: 1.5,
    compute: 2,
    assign: 1,
    leave: 1,
    nest: 4,
    map_elements: 1.5,
    cooperate: 2,
}


def steps(g: Threads, count: int, first: int) -> Term:
    """Gives the mean of the values, from the first on, that would otherwise count for nothing."""
    for step in g.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=count):
        step(g)
    used = {name for each in g.statements for inner in each.walk() for name in inner.uses}
    left = [v for v in g.values[first:] if v.text not in used or v in g.variables]
    if len(left) < 2:
        return left[0] if left else g.value()
    text = f"(({' + '.join(['{}'] * len(left))}) / {len(left)})"
    return formula(text, lambda *terms: sum(terms) / len(terms), *left)


def fill(g: Threads, count: int) -> None:
    outer = list(g.variables)
    total = steps(g, count, len(g.values))
    g.variables = outer
    assign(g, total)
