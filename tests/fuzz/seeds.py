"""Writes a fuzzer's first inputs: seeds.py NAME FOLDER TILEC."""

import io
import itertools
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy

TESTS = Path(__file__).resolve().parents[1]
SHAPES = [(), (0,), (3,), (2, 3), (2, 1, 2)]
SMALL_KERNELS = [
    "kernel k(x: mut tensor<f32>[N], a: i8) threads(N) { x[tid()] *= f32(a); }",
    'kernel k(x: tensor<i32>[N + 1]) blocks(N) { print(arange(4), "x"); assert(x[0] > 0, "no"); }',
    "kernel k(x: out tensor<u8>[N]) threads(N) {}\n"
    "pipeline main(n: i32) { for _ in 0..n { launch k(zeroed(u8, [n])); } }",
    "kernel k(x: out tensor<u8>[N]) threads(N) {}\n"
    'pipeline main(a: f32) { require(sqrt(a) > 0.5, "no"); launch k(scratch(u8, [i32(a)])); }',
    "kernel k(a: tensor<f16>[64, 64], c: out tensor<f32>[64, 64]) blocks(1) {\n"
    "  store(c, matmul(load(a), load(a)));\n}",
]


def source() -> Iterator[bytes]:
    for path in [*TESTS.glob("programs/**/*.tile"), *TESTS.parent.glob("examples/*.tile")]:
        yield re.sub(rb"(?m)^\s*//.*\n", b"", path.read_bytes())
    for path in TESTS.glob("errors/*.tile"):
        for case in path.read_bytes().split(b"//- ")[1:]:
            yield re.sub(rb"(?m)^\s*//.*\n", b"", b"//" + case)


def npy() -> Iterator[bytes]:
    types = ["?", "u1", ">i2", "<i8", "<f2", ">f4", "<f8", "g", "c8", "U1", "i4,f4"]
    for dtype, shape, version in itertools.product(types, SHAPES, [(1, 0), (3, 0)]):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.ones(shape, dtype, order="F"), version)
        yield file.getvalue()
    for shape in SHAPES:
        x, stored, packed = np.ones(shape, "f4"), io.BytesIO(), io.BytesIO()
        np.savez(stored, x=x, y=x)
        np.savez_compressed(packed, x=x)
        yield from (stored.getvalue(), packed.getvalue())


def safetensor_files() -> Iterator[bytes]:
    for dtype, shape in itertools.product(["?", "u1", "i8", "f2", "f8"], SHAPES):
        tensor = np.ones(shape, dtype)
        yield safetensors.numpy.save({"x": tensor})
        yield safetensors.numpy.save({"x": tensor, "y": tensor}, {"format": "np"})


def manifest() -> Iterator[bytes]:
    with tempfile.NamedTemporaryFile("w", suffix=".tile") as file:
        for text in SMALL_KERNELS:
            Path(file.name).write_text(text)
            command = [sys.argv[3], file.name, "--arch", "sm_90a", "-o", "-"]
            line = subprocess.check_output(command).splitlines()[-1]
            yield b"\n" + line
            yield line[line.index(b"{") :]


if __name__ == "__main__":
    seeds = {"source": source, "npy": npy, "safetensors": safetensor_files, "manifest": manifest}
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds[sys.argv[1]]()):
        (folder / f"seed-{number}").write_bytes(seed)
