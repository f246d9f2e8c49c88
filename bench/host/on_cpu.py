"""The CPU target against a compiled loop and against NumPy."""

import ctypes
import os
import platform
import statistics
import subprocess
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from harness.setting import BENCH, ROOT, RUN
from harness.tools import Array, time_in_tilerun
from results.rows import Row

MAP_COUNT = 2**24
SOFTMAX_SIDE = 4096
RUNS = 20


def median_microseconds(work: Callable[[], object]) -> float:
    work()
    return statistics.median(timeit.repeat(work, number=1, repeat=RUNS)) * 1e6


def check(result: Array, expected: Array) -> None:
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5 * np.abs(expected).mean())


def measure_tile(row: Row, source: Path, inputs: dict[str, Array], expected: Array) -> None:
    with row.attempt("Tile"):
        microseconds, result = time_in_tilerun(source, inputs, "y", "--device=cpu")
        check(result, expected)
        row.tile[source.stem] = microseconds


def build_loop(library: Path, *flags: str) -> ctypes.CDLL:
    command = [os.environ.get("CXX", "g++"), "-O3", "-march=native", "-shared", "-fPIC", *flags]
    subprocess.run([*command, BENCH / "host/map_loop.cpp", "-o", library], check=True)
    return ctypes.CDLL(str(library))


def measure_map(row: Row) -> None:
    row.amount = 16 * MAP_COUNT
    a, b, c = np.random.default_rng().standard_normal((3, MAP_COUNT), np.float32)
    expected = 0.5 * a.astype(np.float64) + 0.3 * b + 0.2 * c
    measure_tile(row, BENCH / "host/thread_map.tile", {"a": a, "b": b, "c": c}, expected)
    if not RUN.with_peers:
        return
    for name, flags in {"g++ -O3": [], "g++ -O3 -fopenmp": ["-fopenmp"]}.items():
        with row.attempt(name):
            loop = build_loop(RUN.folder / f"loop{len(flags)}.so", *flags).map_loop
            y = np.zeros_like(a)
            pointers = [ctypes.c_void_p(array.ctypes.data) for array in (a, b, c, y)]
            microseconds = median_microseconds(partial(loop, *pointers, ctypes.c_int64(MAP_COUNT)))
            check(y, expected)
            row.peers[name] = microseconds


def softmax(x: Array, y: Array) -> Array:
    """In place in `y`, which is NumPy's fastest way."""
    np.subtract(x, x.max(axis=1, keepdims=True), out=y)
    np.exp(y, out=y)
    y /= y.sum(axis=1, keepdims=True)
    return y


def measure_softmax(row: Row) -> None:
    x = np.random.default_rng().standard_normal((SOFTMAX_SIDE, SOFTMAX_SIDE), np.float32)
    row.amount = 2 * x.nbytes
    expected = softmax(x.astype(np.float64), np.empty(x.shape))
    measure_tile(row, ROOT / "examples/softmax.tile", {"x": x}, expected)
    if RUN.with_peers:
        row.peers["NumPy"] = median_microseconds(partial(softmax, x, np.empty_like(x)))


ROWS = {
    f"per-thread map f32 {MAP_COUNT}": measure_map,
    f"softmax f32 {SOFTMAX_SIDE}x{SOFTMAX_SIDE}": measure_softmax,
}


def machine() -> str:
    return f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, NumPy {np.__version__}"


def measure(row: Row) -> None:
    ROWS[row.name](row)
