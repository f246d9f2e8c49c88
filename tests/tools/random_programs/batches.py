"""A kernel that does the same for each row b of its tensors, whose last extents it knows."""

from dataclasses import dataclass

from .builder import Builder
from .program import Program, Shape, text_of

DECLARATIONS = "struct Pair { u, w }"


@dataclass(frozen=True)
class Batch(Program):
    """`clauses` has the grid too."""

    run_time_length: int = 0  # A last extent of this length is the run-time size N.

    def extents(self, shape: Shape) -> list[str]:
        names = [str(length) for length in shape]
        if len(shape) > 1 and shape[-1] == self.run_time_length:
            names[-1] = "N"
        return names

    def source(self, choice: int = 0) -> str:
        inner, outer, arguments = [], [], []
        for each in self.tensors():
            kind = f"{'mut ' if each is self.memory else ''}tensor<{each.type}>"
            sizes = [f"{each.name.upper()}_0", *self.extents(each.seen(each.data).shape)[1:]]
            inner.append(f"{each.name}: {kind}[{', '.join(sizes)}]")
            outer.append(f"{each.name}: {kind}{list(each.data.shape)}")
            arguments.append(each.view)
        for value in self.results():
            kind, shape = f"y_{value}: out tensor<{value.type}>", (self.blocks, *value.shape)
            inner.append(f"{kind}[{', '.join(['M', *self.extents(shape)[1:]])}]")
            outer.append(f"{kind}{list(shape)}")
            arguments.append(f"y_{value}")
        lines = [
            f"// Seed {self.seed}.",
            DECLARATIONS,
            f"kernel work({', '.join(inner)}) {self.clauses} {{",
            "  let b = i32(tid());",
            *text_of(self.statements, "  "),
            *(f"  store(y_{value}[b], {value});" for value in self.results()),
            "}",
            f"pipeline main({', '.join(outer)}) {{ launch work({', '.join(arguments)}); }}",
        ]
        return "\n".join(lines) + "\n"


class BatchBuilder(Builder):
    def __init__(self, seed: int, smooth: bool, rows: list[int]):
        super().__init__(seed, smooth)
        self.blocks = self.random.choice(rows)
        self.element = self.memory.type
        self.memory_shape = (2, self.random.choice([4, 6, 8, 16]))
        self.memory = self.tensor("m", self.element, (self.blocks, *self.memory_shape), dense=0.8)

    def some(self, shape: Shape):
        """A value of that shape, or None."""
        return self.random.choice([v for v in self.values if v.shape == shape] or [None])

    def batch(self, clauses: str, run_time_length: int = 0) -> Batch:
        clauses += " index(i64)" * self.chance(0.15)
        parts = tuple(self.inputs), self.memory, tuple(self.statements)
        return Batch(self.seed, self.blocks, clauses, *parts, run_time_length=run_time_length)

    def fill(self, weights: dict, count: int) -> None:
        for step in self.random.choices(list(weights), list(weights.values()), k=count):
            step(self)
