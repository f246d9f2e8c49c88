"""What one process does with its workloads. Any number prepare at once, but one times alone."""

import contextlib
import fcntl
import gc
import os
from collections.abc import Callable, Iterator
from functools import cache

import torch
from results.rows import Row

from .machine import gpu_and_libraries
from .setting import RUN
from .timing import cublas_tflops, microseconds
from .work import Side, Work, Workload, Yardstick

Job = Callable[[list[Workload]], Iterator[Row]]
Ready = dict[str, Side]  # The sides that were right.
TILE = "Tile/"  # Starts the labels of Tile's sides.


@cache
def lock_file() -> int:
    """It is never closed, so the lock lasts until the process has left the GPU."""
    return os.open(RUN.folder / "gpu.lock", os.O_WRONLY | os.O_CREAT)


@contextlib.contextmanager
def sharing_the_gpu() -> Iterator[None]:
    fcntl.flock(lock_file(), fcntl.LOCK_SH)
    yield
    fcntl.flock(lock_file(), fcntl.LOCK_UN)


def take_the_gpu() -> int | None:
    """Waits until no other process uses it, and gives cuBLAS's rate."""
    fcntl.flock(lock_file(), fcntl.LOCK_EX)
    try:
        return cublas_tflops()
    except RuntimeError:  # A kernel has faulted. The rows will say so.
        return None


def free_memory() -> None:
    gc.collect()
    with contextlib.suppress(RuntimeError):
        torch.cuda.empty_cache()


def make(workload: Workload) -> Work:
    torch.manual_seed(0)
    return workload.make(RUN.device == "cpu")


def sides_of(work: Work) -> dict[str, Side]:
    tile = {TILE + version: side for version, side in work.tile.items()}
    return tile | dict(work.peers if RUN.with_peers else {})


def prepare(workload: Workload) -> tuple[Row, Ready]:
    """Compiles, runs and checks each side."""
    row, ready = Row(workload.part, workload.name), {}
    with row.attempt("setting up"):
        work = make(workload)
        row.amount, row.tile = work.amount, dict.fromkeys(work.tile)
        expected = work.reference()
        for label, side in sides_of(work).items():
            with row.attempt(label):
                if work.output is not None:
                    work.output.fill_(torch.nan if work.output.is_floating_point() else 0)
                result = side()
                if not isinstance(side, Yardstick):
                    row.errors[label] = float(f"{work.check(result, expected):.2g}")
                ready[label] = side
        if work.workspace_bytes and RUN.with_peers:
            with row.attempt("workspace"):
                row.workspace_bytes = work.workspace_bytes()
    return row, ready


def timed(row: Row, ready: Ready, tflops: int | None) -> Row:
    row.machine, row.cublas_tflops = gpu_and_libraries(), tflops
    for label, side in ready.items():
        with row.attempt(label):
            times = row.tile if label.startswith(TILE) else row.peers
            times[label.removeprefix(TILE)] = round(microseconds(side), 2)
    return row


def check_only(workloads: list[Workload]) -> Iterator[Row]:
    return (prepare(workload)[0] for workload in workloads)


def prepare_all_then_time(workloads: list[Workload]) -> Iterator[Row]:
    prepared = []
    for workload in workloads:
        with sharing_the_gpu():
            prepared.append(prepare(workload))
            free_memory()
    tflops = take_the_gpu()
    for row, ready in prepared:
        yield timed(row, ready, tflops)


def fill_compile_caches(workloads: list[Workload]) -> Iterator[Row]:
    """Whatever fails here fails again, and is reported, when it is timed."""
    for workload in workloads:
        with contextlib.suppress(Exception):
            for side in sides_of(make(workload)).values():
                side()
        free_memory()
    yield from ()


def prepare_and_time_each(workloads: list[Workload]) -> Iterator[Row]:
    """For rows that are too large to keep, or to check side by side."""
    tflops = take_the_gpu()
    for workload in workloads:
        yield timed(*prepare(workload), tflops)
        free_memory()
