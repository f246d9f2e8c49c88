"""Times an adjoint beside PyTorch's backward pass, for the two halves of part E."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import gpu
import torch
from rows import Row
from tile_runner import ROOT, TileRunner
from torch import Tensor

TOLERANCE = 1e-2
ROW_TOLERANCE = 0.2  # The first rows of causal attention cancel to almost nothing.
Formula = Callable[..., Tensor]
# Autograd can take the host longer than the GPU, which must not wait for it between two events.
HEAD_START_CYCLES = 200_000_000


@dataclass(frozen=True)
class Case:
    name: str
    example: str
    inputs: dict[str, tuple[int, ...]]
    output: str
    work: float
    goal: float | None
    formula: Formula
    peers: dict[str, Callable[[], Formula]]  # Made when they are timed.
    options: tuple[str, ...] = ()
    by_head: bool = (
        False  # Whether float64 fits only for one index of the first two axes at a time.
    )


def compiled(formula: Formula) -> Formula:
    torch.compiler.reset()
    # The backward pass runs many times, so it may not overwrite what the forward one saved.
    torch._functorch.config.donated_buffer = False
    return torch.compile(formula, dynamic=False)


def backward(formula: Formula, inputs: list[Tensor], seed: Tensor) -> Callable[[], list[Tensor]]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return partial(torch.autograd.grad, formula(*leaves), leaves, seed, retain_graph=True)


def exact(case: Case, inputs: list[Tensor], seed: Tensor) -> list[Tensor]:
    def whole(*tensors: Tensor) -> list[Tensor]:
        *wide, wide_seed = (tensor.double() for tensor in tensors)
        return backward(case.formula, wide, wide_seed)()

    if not case.by_head:
        return whole(*inputs, seed)
    heads = map(whole, *(tensor.flatten(0, 1) for tensor in [*inputs, seed]))
    parts = zip(inputs, zip(*heads, strict=True), strict=True)
    return [torch.stack(gradients).view_as(tensor) for tensor, gradients in parts]


def check(gradients: list[Tensor], expected: list[Tensor]) -> None:
    """Terms cancel in a gradient, so it is compared by norms: as a whole, and row by row."""
    for gradient, wanted in zip(gradients, expected, strict=True):
        sizes, errors = wanted.norm(dim=-1), (gradient - wanted).norm(dim=-1)
        whole, worst = errors.norm() / sizes.norm(), (errors / (sizes + sizes.mean())).max()
        if not (whole <= TOLERANCE and worst <= ROW_TOLERANCE):
            raise ValueError(
                f"a gradient is off by {whole:.1e}, and one of its rows by {worst:.1e}"
            )


def measure_row(case: Case, row: Row, runner: TileRunner, with_peers: bool) -> None:
    normal = partial(torch.randn, dtype=torch.bfloat16, device="cuda")
    inputs = [normal(shape) for shape in case.inputs.values()]
    seed = torch.randn_like(inputs[0])  # Each output has its first input's shape.
    expected = exact(case, inputs, seed)
    with row.attempt("Tile"):
        source = ROOT / f"examples/{case.example}.tile"
        given = dict(zip(case.inputs, inputs, strict=True)) | {f"d_{case.output}": seed}
        names = [f"d_{name}" for name in case.inputs]
        options = ["--grad", *case.options]
        seconds, gradients = gpu.run_tile_for(names, runner, source, given, *options)
        check(gradients, expected)
        row.tile_seconds = seconds
    for name, peer in case.peers.items() if with_peers else ():
        with row.attempt(name):
            launch = backward(peer(), inputs, seed)
            check(launch(), expected)
            row.add_peer(name, gpu.median_seconds(launch, HEAD_START_CYCLES))


def rows_of(cases: list[Case]) -> list[Row]:
    return [Row(case.name, case.work, case.goal) for case in cases]


def measure_cases(
    cases: list[Case], rows: list[Row], runner: TileRunner, with_peers: bool
) -> Iterator[Row]:
    by_name = {case.name: case for case in cases}
    for row in rows:
        with row.attempt("setting up"):
            measure_row(by_name[row.name], row, runner, with_peers)
            torch.cuda.empty_cache()
        yield row
