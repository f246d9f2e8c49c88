"""A pipeline's own statements: its scratch tensors, scalars, launches, loops and branches."""

import numpy as np

from . import elements, points
from .pipeline import Launch, Pipeline
from .program import Value
from .threads import RUNNING, Index, Table, Threads, formula, named


def allocate(g: Threads, name: str, shape, is_zeroed: bool) -> None:
    text = f"let {name} = {'zeroed' if is_zeroed else 'scratch'}(f64, {list(shape)});"
    g.add(text, lambda s: np.full(shape, 0 if is_zeroed else np.nan), Value(name, "f64", shape))


def grid_of(g: Threads, has_blocks: bool) -> str:
    """The kernel's clauses, and its first line."""
    n = g.threads
    if has_blocks:
        return f"blocks(n) threads({n}) {{ let (b, t) = tid(); let p = b * {n} + t;"
    if g.chance(0.5):
        return f"threads(n, {n}) {{ let (b, t) = tid(); let p = b * {n} + t;"
    return f"threads(n * {n}) {{ let p = tid(); let (b, t) = (p / {n}, p % {n});"


def launch(g: Threads, target: Table, fills: bool = True) -> None:
    """A kernel that goes on from the latest table, and ends by writing its rows of the target."""

    def start(state):
        state["p"] = np.arange(g.points)
        state["b"], state["t"] = divmod(state["p"], g.threads)
        state["halt"] = np.full(g.points, RUNNING)
        yield 0

    g.types = {str(v): "f64" for v in g.values} | {str(i.term): "i32" for i in g.indices}
    g.types |= {} if g.knows_sizes else {"n": "i32"}
    is_new = target not in g.tables
    g.roles = {target.name: "own"}
    g.take(target.name, "out " if is_new else "mut ", target.shape)
    has_blocks = g.chance(0.5)
    with g.scope() as body:
        g.depth, g.is_uniform, g.exits = 1, has_blocks, [] if fills or has_blocks else ["return"]
        g.indices += [Index(named("b", not has_blocks), g.blocks)]
        g.indices += [Index(elements.THREAD, g.threads), Index(elements.POINT, g.points)]
        first = len(g.values)
        if g.tables:
            source = g.tables[-1]
            g.roles.setdefault(source.name, "read")
            g.take(source.name, "", source.shape)
            g.let(elements.element(source.name, elements.own_place(g, source)))
        if not g.tables or g.chance(0.3):
            elements.read_input(g, must_vary=True)
        total = points.steps(g, g.between(1, 5), first)
        for column in range(target.columns):
            place = elements.own_place(g, target, column)
            value = total if column == 0 else points.pair(g, total, g.value())
            elements.write(g, "{} = {};", target.name, place, value)
    name, grid = g.name("step"), grid_of(g, has_blocks)
    kernel = Launch(name, start, frozenset(), body=tuple(body), opening=grid, parameters=g.types)
    g.statements.append(kernel)
    g.tables = [*(table for table in g.tables if table is not target), target]


def launch_into_scratch(g: Threads, tickets: str = "") -> None:
    target, is_zeroed = elements.new_table(g, "s", tickets), g.chance(0.4)
    allocate(g, target.name, target.shape, is_zeroed)
    launch(g, target, fills=not is_zeroed)


def launch_into_output(g: Threads) -> None:
    launch(g, elements.new_table(g, "y"), fills=g.chance(0.7))


def launch_in_place(g: Threads) -> None:
    if targets := [table for table in g.tables if table.name[0] != "y"]:
        launch(g, g.random.choice(targets), fills=False)


def launch_by_tickets(g: Threads) -> None:
    if g.depth == 0:
        tickets = Value(g.name("q"), "i32", (g.points,))
        g.outputs.append(tickets)
        text = f"launch draw(zeroed(i32, []), {tickets});"
        g.add(text, lambda s: np.arange(g.points)[::-1], tickets)
        launch_into_scratch(g, tickets.name)


def launch_with_written_adjoint(g: Threads) -> None:
    if not g.tables or len(g.tables[-1].shape) != 2:
        return
    source, factor, name = g.tables[-1], g.value(), g.name("s")
    allocate(g, name, source.shape, is_zeroed=False)

    def run(state):
        state[name][...] = np.exp(np.sin(state[source.name] * factor.of(state)))

    g.add(f"launch grown({source.name}, {factor}, {name});", run)
    g.tables.append(Table(name, source.shape, source.columns, source.place, source.tickets))


def compute_scalar(g: Threads) -> None:
    u, w, value = g.value(), g.value(), Value(g.name("a"), "f64", ())
    term = formula("{0} * {1} / (1 + {1} * {1})", lambda u, w: u * w / (1 + w * w), u, w)
    g.add(f"let {value} = {term};", term.of, value)
    g.values.append(named(value.name, False))


def nest(g: Threads) -> None:
    if g.depth == 2 or all(table.name[0] == "y" for table in g.tables):
        return
    if g.chance(0.3):
        test = formula("{} > 0.0625", lambda v: v > 0.0625, g.value())
        block = g.block(f"if {test}", lambda s: range(int(test.of(s))))
        indices = []
    else:
        k, count = g.name("k"), g.random.choice([0, 2, 3, 5])
        block = g.block(f"for {k} in 0..{count}", lambda s: range(count), k)
        indices = [Index(named(k, False), max(count, 1))]
    with block:
        g.indices += indices
        if g.chance(0.4):
            g.random.choice([launch_into_scratch, launch_with_written_adjoint, nest])(g)
        launch_in_place(g)


WEIGHTS = {
    launch_into_scratch: 3,
    launch_into_output: 1,
    launch_in_place: 1,
    launch_by_tickets: 1,
    launch_with_written_adjoint: 1,
    compute_scalar: 1,
    nest: 2,
}


def generate_pipeline(seed: int) -> Pipeline:
    g = Threads(seed)
    g.values.append(named(g.input("a", ()), False))
    g.tables += [elements.new_table(g, "m") for _ in range(g.between(0, 2))]
    for step in g.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=g.between(0, 2)):
        step(g)
    launch_into_output(g)
    parts = tuple(g.inputs), tuple(g.outputs), tuple(g.statements)
    return Pipeline(seed, g.blocks, *parts, g.is_ragged, g.is_nested)
