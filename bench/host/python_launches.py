"""The host's time for one call from Python, on PyTorch's tensors."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from harness.checks import by_element
from harness.machine import gpu_and_libraries
from harness.setting import RUN
from harness.work import example
from peers import triton_examples
from results.rows import Row

ROUNDS = 41
CALLS = 500  # Few enough that the GPU's queue never fills.
SIZE = 512

Calls = dict[str, Callable[[], Any]]
# Who makes which call, where it leaves its result unless it gives that, and what that must be.
Case = tuple[Calls, torch.Tensor | None, torch.Tensor]


def softmax() -> Case:
    x, y = torch.randn(1, SIZE, device="cuda"), torch.empty(1, SIZE, device="cuda")
    ours, theirs = example("softmax"), triton_examples.softmax
    calls: Calls = {"Tile": lambda: ours(x, y), "Triton": lambda: theirs[(1,)](x, y, SIZE, 1, SIZE)}
    return calls, y, x.double().softmax(-1)


def allocating_softmax() -> Case:
    x, ours = torch.randn(1, SIZE, device="cuda"), example("softmax")

    def theirs() -> torch.Tensor:
        y = torch.empty_like(x)
        triton_examples.softmax[(1,)](x, y, SIZE, 1, SIZE)
        return y

    return {"Tile": lambda: ours(x), "Triton": theirs}, None, x.double().softmax(-1)


def weighted_sum() -> Case:
    a, b, c, y = (torch.randn(SIZE, device="cuda") for _ in range(4))
    ours, theirs = example("weighted_sum"), triton_examples.weighted_sum
    calls: Calls = {
        "Tile": lambda: ours(a, b, c, y),
        "Triton": lambda: theirs[(1,)](a, b, c, y, SIZE, SIZE),
    }
    return calls, y, 0.5 * a.double() + 0.3 * b + 0.2 * c


ROWS = {
    "softmax, 2 tensors": softmax,
    "softmax, allocating its output": allocating_softmax,
    "weighted_sum, 4 tensors": weighted_sum,
}


def microseconds_for_each(call: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def machine() -> str:
    return gpu_and_libraries()


def measure(row: Row) -> None:
    calls, output, expected = ROWS[row.name]()
    calls = calls if RUN.with_peers else {"Tile": calls["Tile"]}
    for call in calls.values():
        if output is not None:
            output.fill_(torch.nan)
        result = call()
        by_element(1e-5)(result if output is None else output, expected)
    # They take turns, so that a change in the machine's speed touches both.
    rounds = [list(map(microseconds_for_each, calls.values())) for _ in range(ROUNDS)]
    row.tile["example"], *peers = map(statistics.median, zip(*rounds, strict=True))
    row.peers = dict(zip(list(calls)[1:], peers, strict=True))
