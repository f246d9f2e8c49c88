"""A pipeline of kernels in per-thread code. NumPy runs all of a kernel's threads in step."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from .program import Input, State, Statement, Value, execute, text_of, without

# `bent` and `split` have the right gradient only by their rules.
LIBRARY = {
    "bent(": """
fn bent(u, w) grad bent_gradient { return detach(tanh(u) * w); }
fn bent_gradient(u, w, g) { return (g * w / (cosh(u) * cosh(u)), g * tanh(u)); }""",
    "split(": """
fn split(u, w) grad split_gradient { return detach((sin(u + w), cos(u - w))); }
fn split_gradient(u, w, g) {
  let (first, second) = g;
  return (first * cos(u + w) - second * sin(u - w), first * cos(u + w) + second * sin(u - w));
}
fn joined(both) { let (u, w) = both; return u * w; }""",
    "draw(": """
kernel draw(next: mut tensor<i32>[], slot: out tensor<i32>[P]) threads(P) {
  slot[tid()] = atomic_add(next[], 1);
}""",
    "grown(": """
kernel grown(x: tensor<f64>[H, W], a: f64, y: out tensor<f64>[H, W]) threads(H, W) grad shrunk {
  let (i, j) = tid();
  y[i, j] = detach(exp(sin(x[i, j] * a)));
}
kernel shrunk(x: tensor<f64>[H, W], a: f64, y: tensor<f64>[H, W], d_x: out tensor<f64>[H, W],
              d_a: mut tensor<f64>[], d_y: tensor<f64>[H, W]) threads(H, W) {
  let (i, j) = tid();
  let g = d_y[i, j] * y[i, j] * cos(x[i, j] * a);
  d_x[i, j] = g * a;
  atomic_add(d_a[], g * x[i, j]);
}""",
}


@dataclass(frozen=True)
class Launch(Statement):
    """Its text is the kernel's name. The kernel takes what its body uses, by the same names."""

    parameters: dict[str, str] = field(default_factory=dict)  # The type of each that it may use.

    def taken(self) -> dict[str, str]:
        used = {name for statement in self.walk() for name in statement.uses}
        return {name: kind for name, kind in self.parameters.items() if name in used | {"n"}}

    def declaration(self) -> Iterator[str]:
        header = f"kernel {self.text}({declared(self.taken())})"
        return text_of([replace(self, text=header)], "")


def declared(types: dict[str, str]) -> str:
    return ", ".join(f"{name}: {kind}" for name, kind in types.items())


def on_host(statement: Statement) -> Statement:
    if isinstance(statement, Launch):
        text = f"launch {statement.text}({', '.join(statement.taken())});"
        return replace(statement, text=text, body=None)
    return replace(statement, body=statement.body and tuple(map(on_host, statement.body)))


@dataclass(frozen=True)
class Pipeline:
    seed: int
    blocks: int  # Kernels know it as `n`, which some take as a parameter.
    inputs: tuple[Input, ...]  # With the scalars, and the `mut` tensors, whose names start with m.
    outputs: tuple[Value, ...]  # Those of i32 hold tickets, which no result depends on.
    statements: tuple[Statement, ...]
    is_ragged: bool  # Whether it reads outside its tensors.
    is_nested: bool  # Whether `main` only launches it, with views of its tensors.

    def walk(self) -> Iterator[Statement]:
        for statement in self.statements:
            yield from statement.walk()

    def among_used(self, candidates):
        used = {name for each in self.walk() for name in (*each.uses, str(each.defines))}
        return [each for each in candidates if each.name in used]

    def tensors(self) -> list[Input]:
        return self.among_used(self.inputs)

    def source(self, choice: int = 0) -> str:
        def types(shape_of):
            inputs = {
                x.name: f"{'mut ' * x.name.startswith('m')}tensor<f64>{list(shape_of(x))}"
                if x.data.ndim
                else "f64"
                for x in self.tensors()
            }
            return inputs | {y.name: f"out tensor<{y.type}>{list(y.shape)}" for y in outputs}

        outputs = self.among_used(self.outputs)
        lines = [
            line for each in self.walk() if isinstance(each, Launch) for line in each.declaration()
        ]
        name = "work" if self.is_nested else "main"
        lines.append(f"pipeline {name}({declared(types(lambda x: x.seen(x.data).shape))}) {{")
        lines += [*text_of(map(on_host, self.statements), "  "), "}"]
        if self.is_nested:
            views = [*(x.view for x in self.tensors()), *(y.name for y in outputs)]
            lines.append(f"pipeline main({declared(types(lambda x: x.data.shape))}) {{")
            lines += [f"  launch work({', '.join(views)});", "}"]
        text = "\n".join(lines)
        library = "".join(code for call, code in LIBRARY.items() if call in text)
        return f"// Seed {self.seed}.\nconst n = {self.blocks};{library}\n{text}\n"

    def evaluate(self, data: State | None = None) -> State:
        """Its results, for its own data or for other."""
        given = {x.name: np.array((data or {}).get(x.name, x.data)) for x in self.tensors()}
        results = {y.name: np.zeros(y.shape) for y in self.among_used(self.outputs)}
        state = {x.name: x.seen(given[x.name]) for x in self.tensors()} | results
        with np.errstate(all="ignore"):
            execute(self.statements, state)
        return {name: array for name, array in (results | given).items() if name[0] in "ym"}

    def smaller(self) -> Iterator["Pipeline"]:
        """Each way to leave out one statement, with all that depends on it."""
        known = frozenset(x.name for x in self.inputs) | {
            y.name for y in self.outputs if y.type == "f64"
        }
        for victim in reversed(list(self.walk())):
            yield replace(self, statements=without(self.statements, victim, known))
