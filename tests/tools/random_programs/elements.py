"""Per-thread statements that read and write elements of tensors."""

import numpy as np

from .program import Shape, Value
from .threads import Index, Table, Term, Threads, formula, named, running

POINT, THREAD = named("p", True), named("t", True)
MOST_ELEMENTS = 1500


def number(value: int) -> Term:
    return Term(str(value), lambda s: np.array(value))


def affine(digits: list[tuple[Index, int]], offset: int) -> Term:
    text = " + ".join([*(f"{index.term} * {factor}" for index, factor in digits), str(offset)])
    if text.startswith("-"):
        text = f"0 + {text}"  # An index that is written negative is refused.
    factors = [factor for _, factor in digits]

    def total(*values):
        return offset + sum(value * factor for value, factor in zip(values, factors, strict=True))

    return formula(text, total, *(index.term for index, _ in digits))


def digits_of(g: Threads, indices: list[Index]):
    """Factors that tell the indices apart, or nearly. Gives them, an offset, and the extent."""
    span, offset, digits = g.random.choice([1, 1, 2, 3]), 0, []
    width = span
    for index in indices:
        factor = max(span + g.random.choice([0, 0, 0, 0, 0, -1, 1]), 1)
        span += factor * (index.count - 1)
        if g.chance(0.15):
            offset, factor = offset + factor * (index.count - 1), -factor
        digits.append((index, factor))
    return (digits, offset, width), span


def element(name: str, place: list[Term]) -> Term:
    """Outside the tensor it is 0."""

    def of(state):
        array, at = state[name], np.broadcast_arrays(state["p"], *(x.of(state) for x in place))[1:]
        inside = np.all([(x >= 0) & (x < n) for x, n in zip(at, array.shape, strict=True)], 0)
        return np.where(inside, array[tuple(x * inside for x in at)], 0)

    return Term(f"{name}[{', '.join(map(str, place))}]", of, any(x.varies for x in place))


def write(g: Threads, text: str, name: str, place: list[Term], value: Term, adds=False) -> None:
    def run(state):
        # What is uniform happens once for the block.
        chosen = running(state) & ((state["t"] == 0) | varies)
        *at, data = (np.broadcast_to(x.of(state), chosen.shape)[chosen] for x in (*place, value))
        if adds:
            np.add.at(state[name], tuple(at), data)
        else:
            state[name][tuple(at)] = data

    varies = any(term.varies for term in (*place, value))
    g.add(text.format(element(name, place), value), run)


def read_input(g: Threads, must_vary: bool = False) -> None:
    """At places that the compiler may be able to prove distinct."""
    known = [
        (name, shape, axes)
        for name, shape, axes in g.patterns
        if all(index in g.indices for digits, _, _ in axes for index, _ in digits)
    ]
    if known and not must_vary and g.chance(0.5):
        name, shape, axes = g.random.choice(known)
    else:
        left_out = g.random.choice(["p", "bt"])
        indices = [
            index
            for index in g.indices
            if index.term.text not in left_out
            if g.chance(0.85) or (must_vary and index.term.varies)
        ]
        g.random.shuffle(indices)
        cut = g.between(0, len(indices))
        groups = [indices[:cut], indices[cut:]] if g.chance(0.4) else [indices]
        axes, shape = zip(*(digits_of(g, group) for group in groups), strict=True)
        if np.prod(shape) > MOST_ELEMENTS and not must_vary:
            return
        shape = tuple(max(n + g.random.choice([0, 0, 0, 1, -2 * g.is_ragged]), 1) for n in shape)
        name = g.input("x", shape)
        g.patterns.append((name, shape, axes))
    g.take(name, "", shape)
    place = [
        affine(digits, offset + g.between(-g.is_ragged, width - 1))
        for digits, offset, width in axes
    ]
    g.let(element(name, place))


def anywhere(g: Threads, shape: Shape) -> list[Term]:
    def along(extent):
        if g.chance(0.2):
            text = f"i32(abs({{}}) * 3 + 0.37) % {extent}"
            return formula(text, lambda v: (abs(v) * 3 + 0.37).astype("i4") % extent, g.value())
        digits = [(index, g.between(1, 3)) for index in g.indices if g.chance(0.3)]
        return formula(f"({{}}) % {extent}", lambda i: i % extent, affine(digits, g.between(0, 4)))

    return [along(extent) for extent in shape]


def new_table(g: Threads, prefix: str, tickets: str = "") -> Table:
    """The prefix says what it is: `m` and `y` are results, and `s` is the caller's to declare."""
    rows, columns = g.points, g.between(1, 3)
    shape, place = g.random.choice(
        [
            ((rows, columns), lambda i, j: [i, j]),
            ((columns, rows), lambda i, j: [j, i]),
            (
                (rows * columns,),
                lambda i, j: [affine([(Index(i, 0), columns), (Index(j, 0), 1)], 0)],
            ),
            ((rows * columns,), lambda i, j: [affine([(Index(j, 0), rows), (Index(i, 0), 1)], 0)]),
        ]
    )
    name = g.input(prefix, shape) if prefix == "m" else g.name(prefix)
    if prefix == "y":
        g.outputs.append(Value(name, "f64", shape))
    return Table(name, shape, columns, place, tickets)


def own_place(g: Threads, table: Table, column: int | None = None) -> list[Term]:
    row = POINT
    if table.tickets:
        g.types[table.tickets] = f"tensor<i32>[{g.points}]"
        row = Term(f"{table.tickets}[p]", lambda s: s[table.tickets], True)
    counts = [x.term for x in g.indices if x.term.text[0] == "k" and x.count <= table.columns]
    if column is None and counts and g.chance(0.4):
        return table.place(row, g.random.choice(counts))
    return table.place(row, number(g.between(0, table.columns - 1) if column is None else column))


def table_for(g: Threads, role: str) -> Table | None:
    """A kernel uses each in one way: it reads it, updates its points' own rows, or adds to it."""
    free = [x for x in g.tables if g.roles.get(x.name, role) == role]
    free = [x for x in free if role == "read" or x.name[0] != "y"]
    free = [x for x in free if role != "sum" or not x.tickets]
    if not free:
        return None
    table = g.random.choice(free)
    g.roles[table.name] = role
    g.take(table.name, "" if role == "read" else "mut ", table.shape)
    return table


def read_table(g: Threads) -> None:
    if table := table_for(g, "read"):
        is_own = table.tickets or g.chance(0.5)
        g.let(element(table.name, own_place(g, table) if is_own else anywhere(g, table.shape)))


def read_own(g: Threads) -> None:
    if table := table_for(g, "own"):
        g.let(element(table.name, own_place(g, table)))


def write_own(g: Threads) -> None:
    if table := table_for(g, "own"):
        place, value = own_place(g, table), g.value()
        if g.chance(0.5):
            old = element(table.name, place)
            value = formula("sin({}) * tanh({})", lambda u, w: np.sin(u) * np.tanh(w), old, value)
        adds = g.chance(0.3)
        write(g, "{} += {};" if adds else "{} = {};", table.name, place, value, adds)


def add_atomically(g: Threads) -> None:
    if table := table_for(g, "sum"):
        value = g.value(None if g.is_uniform else True)
        write(g, "atomic_add({}, {});", table.name, anywhere(g, table.shape), value, adds=True)


def share(g: Threads) -> None:
    """NumPy has the blocks' `shared` tensors one after another."""
    if g.is_uniform and (not g.shared or g.chance(0.2)):
        shared = Value(g.name("s"), "f64", (g.points,))
        g.add(f"let {shared} = shared(f64, [{g.threads}]);", lambda s: np.zeros(g.points), shared)
        g.shared.append(shared.name)
    if not g.shared:
        return

    def in_block(at):
        return [Term(at.text, lambda s: s["b"] * g.threads + at.of(s), at.varies)]

    name = g.random.choice(g.shared)
    if g.is_uniform and g.chance(0.7):
        adds = g.chance(0.3)
        place = in_block(anywhere(g, (g.threads,))[0] if adds else THREAD)
        write(g, "atomic_add({}, {});" if adds else "{} = {};", name, place, g.value(), adds)
    g.let(element(name, in_block(anywhere(g, (g.threads,))[0])))
