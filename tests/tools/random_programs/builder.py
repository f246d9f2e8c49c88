"""The state of a program that is being generated, and its random shapes, layouts and tensors."""

import math
import random
import re
from contextlib import contextmanager

import numpy as np

from .program import DTYPES, Input, Program, Shape, Statement, Value

THREAD_COUNTS = [1, 8, 32, 32, 40, 64, 64, 96, 128, 128, 160, 256]
EXTENTS = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 31, 32, 33, 48, 64, 96, 100, 128, 257]
ITEMS_PER_THREAD = 12
LAYOUT_CHOICES = 2


def prime_factors(number: int) -> list[int]:
    first = next((p for p in range(2, number + 1) if number % p == 0), None)
    return [first, *prime_factors(number // first)] if first else []


class Dice:
    """A `smooth` program computes in f64, and has a gradient. Any other has exact integers."""

    def __init__(self, seed: int, smooth: bool):
        self.seed = seed
        self.smooth = smooth
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.names = 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def data(self, type_name: str, shape: Shape) -> np.ndarray:
        if type_name == "f64" and self.smooth:
            return self.numbers.standard_normal(shape)
        if type_name in ("u8", "i16", "i32", "i64"):
            return self.numbers.integers(0 if type_name == "u8" else -99, 99, shape).astype(
                DTYPES[type_name]
            )
        # Small enough that every product is exact in any type.
        return self.numbers.integers(-3, 4, shape).astype("i1" if type_name == "i8" else "f4")

    def tensor(self, name: str, type_name: str, shape: Shape, dense: float = 0.5) -> Input:
        """Its view may be unaligned, padded, transposed, or skip elements."""
        if self.chance(dense):
            return Input(name, type_name, self.data(type_name, shape), name, lambda x: x)
        order = self.random.sample(range(len(shape)), len(shape))
        skip, step = self.random.choice([0, 1, 8]), self.random.choice([1, 1, 2])
        stored = [shape[order.index(axis)] for axis in range(len(shape))]
        stop = skip + stored[-1]
        stored[-1] = stop + self.random.choice([0, 3, 8])
        text = f"permute({name}[{':, ' * (len(shape) - 1)}{skip}:{stop}, 0], {order})"
        data = self.data(type_name, (*stored, step))
        return Input(name, type_name, data, text, lambda x: x[..., skip:stop, 0].transpose(order))


class Builder(Dice):
    def __init__(self, seed: int, smooth: bool):
        super().__init__(seed, smooth)
        self.blocks = self.random.choice([1, 2, 3])
        self.threads = self.random.choice(THREAD_COUNTS)
        self.states_threads = self.chance(0.6)
        self.most_elements = max(self.threads * ITEMS_PER_THREAD, 64)
        self.values: list[Value] = []  # Those in scope.
        self.variables: set[Value] = set()
        self.indices = ["b"]
        self.statements: list[Statement] = []
        self.inputs: list[Input] = []
        self.layouts: dict[str, tuple[str, ...]] = {}
        self.depth = 0
        self.memory_shape = (self.between(2, 12), self.between(5, 70))
        self.memory = self.tensor("m", self.type(), (self.blocks, *self.memory_shape))
        self.shared: Value | None = None

    def finish(self) -> Program:
        clauses = [f"threads({self.threads})"] if self.states_threads else []
        clauses += ["index(i64)"] if self.chance(0.2) else []
        parts = tuple(self.inputs), self.memory, tuple(self.statements), self.layouts
        return Program(self.seed, self.blocks, " ".join(clauses), *parts)

    def type(self) -> str:
        return "f64" if self.smooth else self.random.choice(["i32", "i32", "i64", "i16", "u8"])

    def fits(self, shape: Shape) -> bool:
        return len(shape) <= 4 and math.prod(shape) <= self.most_elements

    def shape(self, rank: int | None = None) -> Shape:
        rank = rank or self.random.choice([1, 1, 2, 2, 2, 3])
        while not self.fits(shape := tuple(self.random.choices(EXTENTS, k=rank))):
            pass
        return shape

    def add(self, text: str, run, defines: Value | None = None, **loop) -> None:
        names = set(re.findall(r"\b(?:[bm]|[vxksL]\d+)\b", text))
        uses = names - {defines.name if defines else "", loop.get("index", "")}
        self.statements.append(Statement(text, run, frozenset(uses), defines, **loop))

    def let(self, type_name: str, shape, text: str, run, keyword: str = "let") -> Value:
        value = Value(self.name("v"), type_name, tuple(shape))
        self.add(f"{keyword} {value} = {text};", run, value)
        self.values.append(value)
        return value

    def apply(self, type_name: str, shape, text: str, function, *operands: Value) -> Value:
        return self.let(type_name, shape, text, lambda s: function(*(s[v.name] for v in operands)))

    @contextmanager
    def block(self, header: str, iterations, index: str = ""):
        outer = self.statements, self.values, self.indices
        self.statements, self.values = [], list(self.values)
        self.indices = [*self.indices, index] if index else self.indices
        self.depth += 1
        yield
        self.depth -= 1
        body = tuple(self.statements)
        self.statements, self.values, self.indices = outer
        self.add(header, iterations, body=body, index=index)

    def position(self, low: int, high: int):
        """A uniform i32 that is often, not always, in that range. Gives its text and its value."""
        start = self.between(low, high)
        index, step = self.random.choice(self.indices), self.random.choice([0, 1, -1, 3, 4, 8])
        text = f"{start} + {step} * {index}" if step else str(start)
        return text, lambda state: start + step * (int(state[index]) if step else 0)

    def input(self, type_name: str, shape: Shape, dense: float = 0.5) -> str:
        self.inputs.append(self.tensor(self.name("x"), type_name, shape, dense))
        return self.inputs[-1].name

    def layout(self, shape: Shape) -> str:
        name = self.name("L")
        self.layouts[name] = tuple(self.layout_text(shape) for _ in range(LAYOUT_CHOICES))
        return name

    def layout_text(self, shape: Shape) -> str:
        def box(kind, axis, size):
            return f"{kind}({', '.join(str(size if a == axis else 1) for a in range(len(shape)))})"

        factors = [box("items", 0, 1)]
        left = list(shape)
        for prime in prime_factors(self.threads):
            axis = max(range(len(shape)), key=lambda a: left[a] * self.random.random())
            if self.chance(0.9 if left[axis] == 1 else 0.05):
                # Without a stated count, every layout must have the block's.
                if not self.states_threads or self.chance(0.5):
                    factors.append(f"copies({prime})")
                continue
            factors.append(box("threads", axis, prime))
            left[axis] = -(-left[axis] // prime)
        for axis, items in enumerate(left):
            items += self.chance(0.1)
            factors += [box("items", axis, prime) for prime in prime_factors(items)]
        self.random.shuffle(factors)
        return " * ".join(factors)
