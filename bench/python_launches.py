"""Part F-python: the host's time for one call from Python, on PyTorch's tensors."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import tilec
import torch
import triton
import triton_kernels
from gpu import check
from rows import Part, Row
from tile_runner import ROOT, TileRunner

ROUNDS = 41
CALLS = 500  # Few enough that the GPU's queue never fills.
SIZE = 512

Calls = dict[str, Callable[[], Any]]
# Who makes which call, where it leaves its result unless it gives that, and what that must be.
Case = tuple[Calls, torch.Tensor | None, torch.Tensor]


def example(name: str) -> tilec.Kernel:
    return tilec.load(ROOT / f"examples/{name}.tile")[name]


def softmax() -> Case:
    x, y = torch.randn(1, SIZE, device="cuda"), torch.empty(1, SIZE, device="cuda")
    ours, theirs = example("softmax"), triton_kernels.softmax
    calls: Calls = {"Tile": lambda: ours(x, y), "Triton": lambda: theirs[(1,)](x, y, SIZE, 1, SIZE)}
    return calls, y, x.double().softmax(-1)


def allocating_softmax() -> Case:
    x, ours = torch.randn(1, SIZE, device="cuda"), example("softmax")

    def theirs() -> torch.Tensor:
        y = torch.empty_like(x)
        triton_kernels.softmax[(1,)](x, y, SIZE, 1, SIZE)
        return y

    return {"Tile": lambda: ours(x), "Triton": theirs}, None, x.double().softmax(-1)


def weighted_sum() -> Case:
    a, b, c, y = (torch.randn(SIZE, device="cuda") for _ in range(4))
    ours, theirs = example("weighted_sum"), triton_kernels.weighted_sum
    calls: Calls = {
        "Tile": lambda: ours(a, b, c, y),
        "Triton": lambda: theirs[(1,)](a, b, c, y, SIZE, SIZE),
    }
    return calls, y, 0.5 * a.double() + 0.3 * b + 0.2 * c


CASES = {
    "softmax, 2 tensors": softmax,
    "softmax, allocating its output": allocating_softmax,
    "weighted_sum, 4 tensors": weighted_sum,
}


def seconds_for_each(call: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


def describe() -> Part:
    rows = [Row(name, None, 2.0, time_unit=1e-6) for name in CASES]
    versions = f"PyTorch {torch.__version__}, Triton {triton.__version__}"
    return Part("A launch from Python", "µs", f"{torch.cuda.get_device_name()}, {versions}.", rows)


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    for row in rows:
        with row.attempt("Tile or Triton"):
            calls, output, expected = CASES[row.name]()
            calls = calls if with_peers else {"Tile": calls["Tile"]}
            for call in calls.values():
                if output is not None:
                    output.fill_(torch.nan)
                result = call()
                check(result if output is None else output, expected, 1e-5)
            # They take turns, so that a change in the machine's speed touches both.
            rounds = [list(map(seconds_for_each, calls.values())) for _ in range(ROUNDS)]
            row.tile_seconds, *peers = map(statistics.median, zip(*rounds, strict=True))
            row.peer_seconds = dict(zip(list(calls)[1:], peers, strict=True))
        yield row
