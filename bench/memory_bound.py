"""Part A: kernels that should run at the speed of memory."""

import contextlib
import math
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import gpu
import torch
import triton
from operations import LAYERNORM, MAP, SOFTMAX, STENCIL, TRANSPOSE, Operation
from rows import Part, Row
from tile_runner import ROOT, TileRunner

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
TOLERANCES = {"f32": 1e-5, "bf16": 1e-2}
COMPILE_SECONDS = 90


@dataclass(frozen=True)
class Case:
    operation: Operation
    type_name: str
    shape: tuple[int, ...]
    goal: float

    @property
    def name(self) -> str:
        kernel = self.operation.example.removesuffix(".tile")
        return f"{kernel} {self.type_name} {'x'.join(map(str, self.shape))}"

    @property
    def bytes_moved(self) -> int:
        tensors = len(self.operation.inputs) + 1
        return tensors * math.prod(self.shape) * TYPES[self.type_name].itemsize

    def random_inputs(self) -> dict[str, torch.Tensor]:
        shapes = dict.fromkeys(self.operation.inputs, self.shape)
        shapes |= dict.fromkeys(self.operation.row_inputs, self.shape[-1:])
        dtype = TYPES[self.type_name]
        return {
            name: torch.randn(size, dtype=dtype, device="cuda") for name, size in shapes.items()
        }


CASES = [
    Case(MAP, "f32", (2**27,), 0.99),
    Case(TRANSPOSE, "f32", (16384, 16384), 1.0),
    Case(TRANSPOSE, "bf16", (16384, 16384), 1.0),
    Case(TRANSPOSE, "f32", (10001, 9999), 1.1),
    Case(STENCIL, "f32", (16384, 16384), 1.0),
    Case(SOFTMAX, "bf16", (262144, 768), 0.99),
    Case(SOFTMAX, "bf16", (32768, 4096), 0.99),
    Case(SOFTMAX, "bf16", (32768, 5120), 0.99),
    Case(SOFTMAX, "bf16", (4096, 32768), 1.0),
    Case(SOFTMAX, "bf16", (4096, 50257), 1.2),
    Case(SOFTMAX, "bf16", (1024, 131072), 1.4),
    Case(LAYERNORM, "bf16", (32768, 4096), 1.1),
]


def compiled(operation: Operation) -> Callable[..., torch.Tensor]:
    torch.compiler.reset()
    # What the autotuner picks while other processes share the GPU must not be remembered.
    return torch.compile(operation.formula, dynamic=False, options={"autotune_local_cache": False})


def fill_compile_caches(case: Case) -> None:
    """Runs beside the other cases. Whatever fails here fails again, and is reported, when timed."""
    with contextlib.suppress(Exception):
        inputs = case.random_inputs().values()
        for launch in case.operation.candidates(*inputs, case.operation.formula(*inputs)):
            launch()
        compiled(case.operation)(*inputs)
        torch.cuda.synchronize()


def measure_row(case: Case, row: Row, runner: TileRunner, with_peers: bool) -> None:
    operation = case.operation
    named_inputs = case.random_inputs()
    inputs = list(named_inputs.values())
    tolerance = 0 if operation.exact else TOLERANCES[case.type_name]
    expected = operation.formula(*(tensor.double() for tensor in inputs))

    with row.attempt("Tile"):
        seconds, result = gpu.run_tile(runner, ROOT / "examples" / operation.example, named_inputs)
        gpu.check(result, expected, tolerance)
        row.tile_seconds = seconds
    if not with_peers:
        return

    y = torch.empty(expected.shape, dtype=inputs[0].dtype, device="cuda")
    for launch in operation.candidates(*inputs, y):
        with row.attempt("Triton"):
            y.fill_(math.nan)
            seconds = gpu.median_seconds(launch)
            gpu.check(y, expected, tolerance)
            row.add_peer("Triton", seconds)

    def add_formula(name: str, formula: Callable[..., torch.Tensor]) -> None:
        with row.attempt(name):
            gpu.check(formula(*inputs), expected, tolerance)
            row.add_peer(name, gpu.median_seconds(lambda: formula(*inputs)))

    add_formula("PyTorch", operation.formula)
    add_formula("torch.compile", compiled(operation))


def compile_side_by_side(cases: list[Case]) -> None:
    # Each case has a process, so none needs a pool of its own.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    workers = [context.Process(target=fill_compile_caches, args=(case,)) for case in cases]
    for worker in workers:
        worker.start()
    deadline = time.monotonic() + COMPILE_SECONDS
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))
        worker.kill()  # None may share the GPU with what is timed.
        worker.join()


def describe() -> Part:
    versions = f"PyTorch {torch.__version__}, Triton {triton.__version__}"
    rows = [Row(case.name, case.bytes_moved, case.goal) for case in CASES]
    return Part(
        "Memory-bound kernels", "GB/s", f"{torch.cuda.get_device_name()}, {versions}.", rows
    )


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    cases = {case.name: case for case in CASES}
    if with_peers:
        compile_side_by_side([cases[row.name] for row in rows])
    for row in rows:
        with row.attempt("setting up"):
            measure_row(cases[row.name], row, runner, with_peers)
            torch.cuda.empty_cache()
        yield row
