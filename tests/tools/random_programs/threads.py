"""The state of a pipeline that is being generated, and how NumPy runs its threads in step.

In a kernel, `b` is the block, `t` the thread and `p` the point, b * T + t. Each value is an array
with an element for each point, and state["halt"] says why a point is not running.
"""

import re
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from .builder import Dice
from .program import Input, Shape, State, Statement, Value

RUNNING, CONTINUED, BROKEN, RETURNED, WAITING = range(5)


def running(state: State) -> np.ndarray:
    return state["halt"] == RUNNING


@dataclass(frozen=True)
class Term:
    """An expression. One that `varies` does so by the language's rules, whatever is around it."""

    text: str
    of: Callable[[State], np.ndarray]
    varies: bool = False

    def __str__(self):
        return self.text


def named(name: str, varies: bool) -> Term:
    return Term(name, lambda s: s[name], varies)


def formula(text: str, function, *terms: Term) -> Term:
    varies = any(term.varies for term in terms)
    return Term(text.format(*terms), lambda s: function(*(t.of(s) for t in terms)), varies)


@dataclass(frozen=True)
class Index:
    term: Term
    count: int  # It is at least 0, and less than this.


@dataclass(frozen=True)
class Table:
    """A tensor with a few columns for each point, which no other point writes."""

    name: str
    shape: Shape
    columns: int
    place: Callable[[Term, Term], list[Term]]  # Of a row and a column.
    tickets: str = ""  # The tensor that says which row is a point's, unless that is p.


class Threads(Dice):
    def __init__(self, seed: int):
        super().__init__(seed, smooth=True)
        self.blocks = self.random.choice([1, 2, 3])
        self.threads = self.random.choice([1, 2, 5, 8, 32, 40])
        self.points = self.blocks * self.threads
        self.is_ragged, self.is_nested = self.chance(0.25), self.chance(0.3)
        self.knows_sizes = self.chance(0.5)
        self.inputs: list[Input] = []
        self.outputs: list[Value] = []
        self.patterns: list[tuple[str, Shape, tuple]] = []  # How inputs have been read.
        self.types: dict[str, str] = {}  # Of what the kernel may take.
        self.roles: dict[str, str] = {}  # How it uses each table.
        self.depth = 0
        # What is in scope.
        self.statements: list[Statement] = []
        self.values: list[Term] = []
        self.variables: list[Term] = []
        self.indices: list[Index] = []
        self.tables: list[Table] = []
        self.shared: list[str] = []
        self.exits: list[str] = []  # Those that any thread may take by itself.
        self.is_uniform = False  # Whether a block's threads are surely all here.

    def add(self, text: str, run, defines: Value | None = None) -> None:
        self.statements.append(Statement(text, run, uses_of(text, defines), defines))

    def let(self, term: Term, keyword: str = "let") -> Term:
        value = Value(self.name("v"), "f64", (self.points,))
        text = f"{keyword} {value} = {term};"
        self.add(text, lambda s: np.broadcast_to(term.of(s), value.shape), value)
        self.values.append(named(value.name, term.varies))
        return self.values[-1]

    def value(self, varies: bool | None = None) -> Term:
        """Recent ones are the likeliest, which makes chains."""
        values = [v for v in self.values if varies in (None, v.varies)]
        return self.random.choice(values[-3:] if self.chance(0.6) else values)

    def input(self, prefix: str, shape: Shape) -> str:
        dense = 0.4 if self.is_nested and shape else 1
        self.inputs.append(self.tensor(self.name(prefix), "f64", shape, dense))
        return self.inputs[-1].name

    def take(self, name: str, permission: str, shape: Shape) -> None:
        sizes = [str(n) if self.knows_sizes else f"{name.upper()}_{i}" for i, n in enumerate(shape)]
        self.types.setdefault(name, f"{permission}tensor<f64>[{', '.join(sizes)}]")

    @contextmanager
    def scope(self):
        """Gives a list, which has the statements afterwards."""
        names = "statements values variables indices tables shared exits".split()
        outer = {name: getattr(self, name) for name in (*names, "is_uniform", "depth")}
        vars(self).update({name: list(outer[name]) for name in names}, statements=[])
        self.depth += 1
        yield self.statements
        vars(self).update(outer)

    @contextmanager
    def block(self, header: str, iterations, index: str = "", defines: Value | None = None, **ends):
        with self.scope() as body:
            yield
        uses = uses_of(" ".join([header, *ends.values()]), defines) - {index}
        self.statements.append(
            Statement(header, iterations, uses, defines, tuple(body), index, **ends)
        )


def uses_of(text: str, defines: Value | None = None) -> frozenset[str]:
    return frozenset(re.findall(r"\b[akmqsvxy]\d+\b", text)) - {str(defines)}
