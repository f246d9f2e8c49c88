"""The CPU target against a compiled loop and against NumPy."""

import ctypes
import os
import platform
import statistics
import subprocess
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rows import Part, Row
from tile_runner import ROOT, TileRunner

Array = NDArray[np.floating]

MAP_COUNT = 2**24
SOFTMAX_SHAPE = (4096, 4096)
RUNS = 20
MAP_ROW = f"per-thread map f32 {MAP_COUNT}"


def median_seconds(work: Callable[[], object]) -> float:
    work()
    return statistics.median(timeit.repeat(work, number=1, repeat=RUNS))


def check(result: Array, expected: Array) -> None:
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5 * np.abs(expected).mean())


def measure_tile(
    row: Row, runner: TileRunner, source: Path, inputs: dict[str, Array], expected: Array
) -> None:
    with row.attempt("Tile"):
        for name, array in inputs.items():
            np.save(runner.folder / f"{name}.npy", array)
        values = [f"{name}={runner.folder / name}.npy" for name in inputs]
        seconds = runner.bench(source, "cpu", *values, "-o", f"y={runner.folder}/y.npy")
        check(np.load(runner.folder / "y.npy"), expected)
        row.tile_seconds = seconds


def build_loop(library: Path, *flags: str) -> ctypes.CDLL:
    command = [os.environ.get("CXX", "g++"), "-O3", "-march=native", "-shared", "-fPIC", *flags]
    subprocess.run([*command, ROOT / "bench/map_loop.cpp", "-o", library], check=True)
    return ctypes.CDLL(str(library))


def measure_map(row: Row, runner: TileRunner, with_peers: bool) -> None:
    a, b, c = np.random.default_rng().standard_normal((3, MAP_COUNT), np.float32)
    expected = 0.5 * a.astype(np.float64) + 0.3 * b + 0.2 * c
    measure_tile(row, runner, ROOT / "bench/thread_map.tile", {"a": a, "b": b, "c": c}, expected)
    if not with_peers:
        return
    for name, flags in {"g++ -O3": [], "g++ -O3 -fopenmp": ["-fopenmp"]}.items():
        with row.attempt(name):
            loop = build_loop(runner.folder / f"loop{len(flags)}.so", *flags).map_loop
            y = np.zeros_like(a)
            pointers = [ctypes.c_void_p(array.ctypes.data) for array in (a, b, c, y)]
            seconds = median_seconds(partial(loop, *pointers, ctypes.c_int64(MAP_COUNT)))
            check(y, expected)
            row.add_peer(name, seconds)


def softmax(x: Array, y: Array) -> Array:
    """In place in `y`, which is NumPy's fastest way."""
    np.subtract(x, x.max(axis=1, keepdims=True), out=y)
    np.exp(y, out=y)
    y /= y.sum(axis=1, keepdims=True)
    return y


def measure_softmax(row: Row, runner: TileRunner, with_peers: bool) -> None:
    x = np.random.default_rng().standard_normal(SOFTMAX_SHAPE, np.float32)
    expected = softmax(x.astype(np.float64), np.empty(SOFTMAX_SHAPE))
    measure_tile(row, runner, ROOT / "examples/softmax.tile", {"x": x}, expected)
    if with_peers:
        row.add_peer("NumPy", median_seconds(partial(softmax, x, np.empty_like(x))))


def describe() -> Part:
    machine = f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, NumPy {np.__version__}."
    m, n = SOFTMAX_SHAPE
    rows = [Row(MAP_ROW, 16 * MAP_COUNT, 1 / 1.3), Row(f"softmax f32 {m}x{n}", 8 * m * n, 1.0)]
    return Part("On the CPU", "GB/s", machine, rows)


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    for row in rows:
        with row.attempt("setting up"):
            (measure_map if row.name == MAP_ROW else measure_softmax)(row, runner, with_peers)
        yield row
