"""The CPU target against a compiled loop, NumPy and PyTorch, on the same cores."""

import ctypes
import os
import platform
import statistics
import subprocess
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
from harness.setting import BENCH, ROOT, RUN
from harness.tools import Array, time_in_tilerun
from results.rows import Row

MAP_COUNT = 2**24
SOFTMAX_SIDE = 4096
MATMUL_SIDE = 2048
ATTENTION_SHAPE = 1, 16, 2048, 64
ALGORITHM_COUNT = 2**24
RUNS = 20


def median_microseconds(work: Callable[[], object]) -> float:
    work()
    return statistics.median(timeit.repeat(work, number=1, repeat=RUNS)) * 1e6


def check(result: Array, expected: Array) -> None:
    if result.dtype.kind == "i":
        np.testing.assert_array_equal(result, expected)
    else:
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-4 * np.abs(expected).mean())


def measure_tile(
    row: Row,
    source: Path,
    inputs: dict[str, Array],
    expected: Array,
    *options: str,
    output: str = "y",
) -> None:
    with row.attempt("Tile"):
        microseconds, result = time_in_tilerun(source, inputs, output, "--device=cpu", *options)
        check(result, expected)
        row.tile[source.stem] = microseconds


def build_loop(library: Path, *flags: str) -> ctypes.CDLL:
    command = [os.environ.get("CXX", "g++"), "-O3", "-march=native", "-shared", "-fPIC", *flags]
    subprocess.run([*command, BENCH / "host/map_loop.cpp", "-o", library], check=True)
    return ctypes.CDLL(str(library))


def measure_map(row: Row) -> None:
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
    expected = softmax(x.astype(np.float64), np.empty(x.shape))
    measure_tile(row, ROOT / "examples/softmax.tile", {"x": x}, expected)
    if RUN.with_peers:
        row.peers["NumPy"] = median_microseconds(partial(softmax, x, np.empty_like(x)))


def measure_pytorch(row: Row, function: Callable[..., object], *arrays: Array) -> None:
    """The function takes the module `torch`, which only these rows need, and then tensors."""
    if not RUN.with_peers:
        return
    with row.attempt("PyTorch"):
        import torch

        torch.set_num_threads(len(os.sched_getaffinity(0)))
        tensors = map(torch.from_numpy, arrays)
        row.peers["PyTorch"] = median_microseconds(partial(function, torch, *tensors))


def measure_matmul(row: Row) -> None:
    a, b, c = np.random.default_rng().standard_normal((3, MATMUL_SIDE, MATMUL_SIDE), np.float32)
    expected = a.astype(np.float64) @ b
    measure_tile(row, ROOT / "examples/matmul.tile", {"a": a, "b": b}, expected, output="c")
    measure_pytorch(row, lambda torch, a, b, c: torch.mm(a, b, out=c), a, b, c)


def attention(q: Array, k: Array, v: Array, is_causal: bool) -> Array:
    scores = q.astype(np.float64) @ k.T / np.sqrt(q.shape[1])
    if is_causal:
        scores[np.triu_indices(len(q), 1)] = -np.inf
    return softmax(scores, scores) @ v


def measure_attention(row: Row, is_causal: bool) -> None:
    q, k, v = np.random.default_rng().standard_normal((3, *ATTENTION_SHAPE), np.float32)
    expected = np.array(
        [[attention(*head, is_causal) for head in zip(q[0], k[0], v[0], strict=True)]]
    )
    causal = f"-DCAUSAL={str(is_causal).lower()}"
    inputs = {"q": q, "k": k, "v": v}
    measure_tile(row, ROOT / "examples/attention.tile", inputs, expected, causal, output="o")

    def fused(torch: ModuleType, *tensors: object) -> object:
        return torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=is_causal)

    measure_pytorch(row, fused, q, k, v)


def measure_algorithm(row: Row, kernel: str, peer: Callable[[Array, Array], object]) -> None:
    """The peer puts its result in its second argument."""
    x = np.random.default_rng().integers(-(2**31), 2**31, ALGORITHM_COUNT, np.int32)
    y = np.empty_like(x)
    peer(x, y)
    measure_tile(row, BENCH / "kernels/algorithms.tile", {"x": x}, y, f"--kernel={kernel}")
    if RUN.with_peers:
        row.peers["NumPy"] = median_microseconds(partial(peer, x, y))


def scan(x: Array, y: Array) -> None:
    np.cumsum(x, dtype=x.dtype, out=y)


def sort(x: Array, y: Array) -> None:
    y[:] = x
    y.view(np.uint32).sort()


ATTENTION = f"attention f32 {'x'.join(map(str, ATTENTION_SHAPE))}"
ROWS: dict[str, Callable[[Row], None]] = {
    f"per-thread map f32 {MAP_COUNT}": measure_map,
    f"softmax f32 {SOFTMAX_SIDE}x{SOFTMAX_SIDE}": measure_softmax,
    f"matmul f32 {MATMUL_SIDE}x{MATMUL_SIDE}x{MATMUL_SIDE}": measure_matmul,
    ATTENTION: partial(measure_attention, is_causal=False),
    f"causal {ATTENTION}": partial(measure_attention, is_causal=True),
    f"scan i32 {ALGORITHM_COUNT}": partial(measure_algorithm, kernel="scan", peer=scan),
    f"sort u32 {ALGORITHM_COUNT}": partial(measure_algorithm, kernel="sort", peer=sort),
}


def machine() -> str:
    return f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, NumPy {np.__version__}"


def measure(row: Row) -> None:
    ROWS[row.name](row)
