"""A program is a tree of statements, each of which has its Tile text and its meaning in NumPy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

DTYPES = {"u8": "u1", "i16": "i2", "i32": "i4", "i64": "i8", "f32": "f4", "f64": "f8"}

Shape = tuple[int, ...]
State = dict[str, np.ndarray]  # By name: one block's values, and the tensors that it sees.


@dataclass(frozen=True)
class Value:
    name: str
    type: str
    shape: Shape  # Empty for a uniform scalar.

    def __str__(self):
        return self.name


@dataclass(frozen=True)
class Statement:
    """With a `body`, `run` gives the value that the index takes in each iteration of it."""

    text: str
    run: Callable
    uses: frozenset[str]
    defines: Value | None = None
    body: tuple["Statement", ...] | None = None
    index: str = ""
    opening: str = "{"
    closing: str = "}"

    def walk(self) -> Iterator["Statement"]:
        yield self
        for inner in self.body or ():
            yield from inner.walk()


@dataclass(frozen=True)
class Input:
    """The kernel gets the view `seen` of `data`, which a pipeline takes as `view`."""

    name: str
    type: str
    data: np.ndarray
    view: str
    seen: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Program:
    seed: int
    blocks: int
    clauses: str
    inputs: tuple[Input, ...]
    memory: Input  # A `mut` tensor with a matrix for each block.
    statements: tuple[Statement, ...]
    # The statements' texts name these, and no result may depend on them.
    layouts: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def walk(self) -> Iterator[Statement]:
        for statement in self.statements:
            yield from statement.walk()

    def used(self) -> set[str]:
        return {name for statement in self.walk() for name in statement.uses}

    def tensors(self) -> list[Input]:
        used = self.used()
        return [each for each in (*self.inputs, self.memory) if each.name in used]

    def results(self) -> list[Value]:
        """Every `var`, and the values that nothing else uses."""
        used = self.used()
        return [
            each.defines
            for each in self.statements
            if each.defines and "= shared(" not in each.text
            if each.text.startswith("var") or each.defines.name not in used
        ]

    def source(self, choice: int = 0) -> str:
        """`choice` picks among each layout's alternatives."""
        inner, outer, arguments = [], [], []
        for each in self.tensors():
            kind = f"{'mut ' if each is self.memory else ''}tensor<{each.type}>"
            sizes = [f"{each.name.upper()}_{axis}" for axis in range(each.seen(each.data).ndim)]
            inner.append(f"{each.name}: {kind}[{', '.join(sizes)}]")
            outer.append(f"{each.name}: {kind}{list(each.data.shape)}")
            arguments.append(each.view)
        stores = []
        for value in self.results():
            declared = f"y_{value}: out tensor<{value.type}>{[self.blocks, *value.shape]}"
            inner.append(declared)
            outer.append(declared)
            arguments.append(f"y_{value}")
            stores.append(f"  store(y_{value}[b], {value});")
        used = self.used()
        layouts = [
            f"const {name} = {texts[choice % len(texts)]};"
            for name, texts in self.layouts.items()
            if name in used
        ]
        lines = [
            f"// Seed {self.seed}.",
            *layouts,
            f"kernel work({', '.join(inner)})",
            f"    blocks({self.blocks}) {self.clauses} {{",
            "  let b = i32(tid());",
            *text_of(self.statements, "  "),
            *stores,
            "}",
            f"pipeline main({', '.join(outer)}) {{",
            f"  launch work({', '.join(arguments)});",
            "}",
        ]
        return "\n".join(lines) + "\n"

    def evaluate(self, data: State | None = None) -> State:
        """The pipeline's results, for its own data or for other."""
        given = {each.name: (data or {}).get(each.name, each.data) for each in self.tensors()}
        given = {name: array.copy() for name, array in given.items()}
        blocks = []
        for block in range(self.blocks):
            state = {each.name: each.seen(given[each.name]) for each in self.tensors()}
            state["b"] = np.array(block, "i4")
            with np.errstate(all="ignore"):
                execute(self.statements, state)
            blocks.append(state)
        results = {f"y_{v}": np.stack([state[v.name] for state in blocks]) for v in self.results()}
        return results | {name: given[name] for name in given if name == self.memory.name}

    def smaller(self) -> Iterator["Program"]:
        """Each way to leave out one statement, with all that depends on it."""
        known = frozenset({"b", self.memory.name, *self.layouts, *(x.name for x in self.inputs)})
        for victim in reversed(list(self.walk())):
            yield replace(self, statements=without(self.statements, victim, known))


def text_of(statements, indent: str) -> Iterator[str]:
    for statement in statements:
        if statement.body is None:
            yield indent + statement.text
        else:
            yield f"{indent}{statement.text} {statement.opening}"
            yield from text_of(statement.body, indent + "  ")
            yield indent + statement.closing


def execute(statements, state: State) -> None:
    for statement in statements:
        result = statement.run(state)
        if statement.body is not None:
            for index in result:
                state[statement.index] = np.array(index, "i4")
                execute(statement.body, state)
        elif value := statement.defines:
            assert np.shape(result) == value.shape, statement.text
            state[value.name] = np.array(result).astype(DTYPES[value.type])


def without(statements, victim: Statement, known: frozenset[str]) -> tuple[Statement, ...]:
    kept = []
    for statement in statements:
        if statement is victim or not statement.uses <= known:
            continue
        if statement.defines:
            known |= {statement.defines.name}
        if statement.body is not None:
            body = without(statement.body, victim, known | {statement.index})
            statement = replace(statement, body=body)
        kept.append(statement)
    return tuple(kept)
