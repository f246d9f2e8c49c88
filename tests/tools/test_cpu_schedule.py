"""Tiles as loops of vectors, under each instruction set, and the formulas for math on vectors."""

import math
import os
from collections.abc import Callable
from unittest import mock

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal
from test_c_api import ApiTest
from tool_test import ROOT, ToolTest

SETS = ["sse2", "avx2", "avx512"]

FORMULAS: dict[str, Callable] = {
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
}
MATH = f"""
kernel k(x: tensor<f32>[N], y: out tensor<f32>[{len(FORMULAS)}, N]) blocks(cdiv(N, 100)) {{
  let v = load(x[tid() * 100 +: 100]);
  {"".join(f"store(y[{i}, tid() * 100 +: 100], {name}(v));" for i, name in enumerate(FORMULAS))}
}}
"""

# Each tile that the loop carries gets its next value in another way.
CARRIED = """
kernel k<N>(x: tensor<i32>[N, N], y: out tensor<i32>[5, N, N]) blocks(1) {
  let v = load(x);
  var (a, b, c, d, e) = (v, v + 1, v + 2, v + 3, v + 4);
  for i in 0..x[0, 0] {
    (a, b) = (b, a + transpose(a));
    c = flip(c, 0) + sum(c, axis = 0, keepdims = true);
    let old = d;
    for _ in 0..i { d = matmul(v, v, d); }
    if i % 2 == 1 { e = matmul(e, v, old); }
  }
  store(y[0], a); store(y[1], b); store(y[2], c); store(y[3], d); store(y[4], e);
}
"""


class CpuSchedule(ToolTest):
    def run_on(self, source, output, *options, **inputs):
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
        files = [f"{name}={name}.npy" for name in inputs]
        self.tilerun(source, *files, *options, "-o", f"{output}=result.npy")
        return np.load(self.folder / "result.npy")

    def under_each_set(self, *arguments, **inputs):
        results = []
        for name in SETS:
            with mock.patch.dict(os.environ, TILE_INSTRUCTION_SET=name):
                results.append(self.run_on(*arguments, **inputs))
        return results

    def test_a_product_has_the_same_bits_whatever_its_patches(self):
        rng = np.random.default_rng(0)
        a, b = rng.standard_normal((45, 70), "f4"), rng.standard_normal((70, 101), "f4")
        matmul = ROOT / "examples/matmul.tile"
        first = self.run_on(matmul, "c", a=a, b=b)
        assert_allclose(first, a.astype("f8") @ b, atol=1e-4)
        for sizes in ["BM=13", "BN=83", "BK=7"], ["BM=1", "BN=130", "BK=70"]:
            options = [f"-D{size}" for size in sizes]
            for c in self.under_each_set(matmul, "c", *options, a=a, b=np.asfortranarray(b)):
                assert_array_equal(c, first)

    def test_carried_tiles_are_not_overwritten_while_they_are_read(self):
        for side in 3, 21:
            x = np.random.default_rng(side).integers(-9, 9, (side, side), "i4")
            x[0, 0] = 5
            a, b, c, d, e = (x + i for i in range(5))
            for i in range(5):
                a, b = b, a + a.T
                c = c[::-1] + c.sum(0, dtype="i4")
                old, d = d, d + i * (x @ x)
                e = e @ x + old if i % 2 == 1 else e
            for y in self.under_each_set(self.write("k.tile", CARRIED), "y", x=x):
                assert_array_equal(y, [a, b, c, d, e])

    def test_a_slice_is_zero_past_its_tile(self):
        kernel = "kernel k(x: tensor<i32>[2, 7], y: out tensor<i32>[2, 17]) blocks(1)"
        source = self.write("k.tile", kernel + " { store(y, load(x)[x[0, 0] +: 2, 0 +: 17]); }")
        x = np.arange(14, dtype="i4").reshape(2, 7)
        for y in self.under_each_set(source, "y", x=x):
            assert_array_equal(y, np.pad(x, [(0, 0), (0, 10)]))

    def test_halves_need_no_instructions_of_their_own(self):
        kernel = "kernel k(x: tensor<f16>[19], y: out tensor<f16>[19]) blocks(1)"
        source = self.write("k.tile", kernel + " { store(y, load(x) / 3); }")
        x = np.arange(19, dtype="f2")
        for y in self.under_each_set(source, "y", x=x):
            assert_array_equal(y, x / 3)

    def test_formulas_are_within_three_units_in_the_last_place(self):
        spread = np.arange(0, 2**32, 65_521, dtype="u4").view("f4")
        near = np.linspace(-11, 11, 40_001, dtype="f4")
        edges = np.array([0, -0.0, 1, 8, np.inf, -np.inf, 1e-45, -149, 127.99, 128, 88.72], "f4")
        x = np.concatenate([spread, near, 14 * near, edges])
        with np.errstate(all="ignore"):
            exact = np.array([formula(x.astype("f8")) for formula in FORMULAS.values()])
            rounded = exact.astype("f4")
            finite = np.isfinite(rounded)
            for y in self.under_each_set(self.write("k.tile", MATH), "y", x=x):
                assert_array_equal(y[~finite], rounded[~finite])
                assert_array_equal(np.signbit(y[finite]), np.signbit(rounded[finite]))
                units = np.where(finite, np.abs(y - exact) / np.spacing(np.abs(rounded)), 0)
                self.assertLess(units.max(), 3, units.max(axis=1))
                assert_array_equal(y[[1, 3], -8], [256, 3])

    def test_a_launch_takes_the_form_that_suits_its_sizes(self):
        for name, form, arguments in [
            ("matmul", "BM = 16,", ["a=zeros(3, 99)", "b=zeros(99, 600)"]),
            ("softmax", "blocks along axis 0 as one", ["x=zeros(5000, 3)"]),
        ]:
            with mock.patch.dict(os.environ, TILE_DUMP=str(self.folder)):
                self.tilerun(ROOT / f"examples/{name}.tile", *arguments)
            self.assertRegex(self.read(f"{name}.ir").decode(), f"// form .*{form}")

    def test_the_algorithms_need_no_fibers(self):
        algorithms = ROOT / "bench/kernels/algorithms.tile"
        for kernel in "scan", "select", "sort":
            with mock.patch.dict(os.environ, TILE_DUMP=str(self.folder)):
                self.tilerun(algorithms, "-k", kernel, "x=arange(600000)")
            ir = self.read(f"{kernel}.ir").decode()
            self.assertIn("threads = 1,", ir)
            self.assertNotIn("thread_index", ir)


class AnyStrides(ApiTest):
    """An object's general variant learns only at launch whether a window's rows are contiguous."""

    def make_object(self):
        sizes = "-DBM=9", "-DBN=20", "-DBK=6"
        matmul = ROOT / "examples/matmul.tile"
        self.tilec(matmul, "-DT=f32", *sizes, "--emit", "object", "-o", "k.o")

    def test_a_product(self):
        side = 43
        memory = np.random.default_rng(0).integers(-9, 9, 4 * side * side).astype("f4")
        for name in SETS:
            self.enterContext(mock.patch.dict(os.environ, TILE_INSTRUCTION_SET=name))
            self.module = self.load_object()
            for strides in (side, 1), (1, side), (2 * side + 1, 2):
                a, c = self.array(memory), self.array(memory)
                a_view, c_view = (each.view((side, side), strides) for each in (a, c))
                self.launch("matmul", a_view, a_view, c_view)
                wanted = memory.copy()
                matrix = as_strided(wanted, (side, side), [4 * stride for stride in strides])
                matrix[:] = matrix @ matrix
                assert_array_equal(c.read(), wanted)
