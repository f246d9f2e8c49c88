"""From C: one object for every row length, leading axes, optional tensors and lists of launches."""

import ctypes

import numpy as np
import test_c_api
import tilert_binding as api
from numpy.testing import assert_allclose, assert_array_equal
from tilert_binding import CUDA, OK, Device, outcome, tilert
from tool_test import has_gpu

KERNELS = """
kernel centre(x: tensor<f32>[...M, N], bias: tensor<f32>[N] = none, y: out tensor<f32>[...M, N])
    blocks(M) {
  let v = load(x[tid()]) - max(load(x[tid()]));
  if bias != none { store(y[tid()], v + load(bias)); } else { store(y[tid()], v); }
}
kernel step(rate: f32, g: tensor<f32>[N], p: mut tensor<f32>[N]) threads(N) {
  p[tid()] -= rate * g[tid()];
}
"""
NULL = api.Argument(1)


class OnCpu(test_c_api.ApiTest):
    def make_object(self):
        arch = ["--arch", "sm_90a"] if self.device.type == CUDA and has_gpu() else []
        chosen = ["-k", "step", "--each"] if "list" in self.id() else ["-k", "centre"]
        self.tilec(self.write("k.tile", KERNELS), "--emit", "object", *chosen, *arch)

    def launch_each(self, launches):
        flat = [api.argument(value) for launch in launches for value in launch]
        arguments = (api.Argument * len(flat))(*flat)
        counts = ctypes.c_size_t(3), ctypes.c_size_t(len(launches))
        return outcome(tilert.tilert_launch_each(self.module, b"step", arguments, *counts, None))

    def test_rows_and_their_leading_axes(self):
        random = np.random.default_rng(0)
        for n in (0, 1, 7, 8, 33, 512, 1001, 4096, 9001, 40000, 300001):
            for leading in ((), (3,), (2, 1, 2)):
                values = -1 - random.random((*leading, n), np.float32)
                x, y, bias = self.array(values), self.array(values), self.array(np.arange(n))
                wanted = values - values.max(-1, keepdims=True, initial=-9)
                self.launch("centre", x, NULL, y)
                assert_array_equal(y.read(), wanted)
                self.launch("centre", x, bias, x)
                assert_allclose(x.read(), wanted + np.arange(n), rtol=1e-6)

        x, y = self.array(np.zeros((2, 3, 4))), self.array(np.zeros((2, 3, 4)))
        result = self.attempt("centre", x.view(strides=(4, 8, 1)), NULL, y)
        self.assert_fails(result, "no one stride steps through its leading axes")
        self.assert_fails(self.attempt("centre", x, NULL, y.view((6, 4))), "...M is [2, 3]")
        self.assert_fails(self.attempt("centre", x, NULL), "takes 3 arguments, but got 2")

    def test_a_list(self):
        sizes = [3 * i * i % 700 for i in range(300)]
        pairs = [(self.array(np.arange(n)), self.array(np.ones(n))) for n in sizes]
        launches = [(float(i), g, p) for i, (g, p) in enumerate(pairs)]
        self.assertEqual(self.launch_each(launches), (OK, ""))
        self.launch("step", 1.0, *pairs[1])
        for i, (n, (_, p)) in enumerate(zip(sizes, pairs, strict=True)):
            assert_array_equal(p.read(), 1 - (i + (i == 1)) * np.arange(n))

    def test_a_list_is_refused_whole(self):
        g, p, q = (self.array([1, 2]) for _ in range(3))
        self.assert_fails(self.launch_each([(1.0, g, p), (1.0, p, q)]), "at position 1")
        self.assert_fails(self.launch_each([(1.0, g, p), (1.0, g, self.array([1]))]), "N is 2")
        self.assertEqual(p.read(), [1, 2])


class OnCuda(OnCpu):
    device = Device(CUDA, 0)
