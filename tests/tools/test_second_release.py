"""Objects, headers and PTX whose manifest has version 2 still link and run."""

import ctypes
import math
import os
import shutil
from unittest import mock

import numpy as np
import tilert_binding as api
from host_test import HostTest
from numpy.testing import assert_allclose
from test_c_api import ApiTest
from tilert_binding import CUDA, OK, Device, outcome, tilert
from tool_test import ROOT

FROZEN = ROOT / "tests/data/module_v2"
NULL = api.Argument(1)
MAIN = """\
#include "k.h"
int main(void) {
  float gradients[] = {1, 2}, values[] = {5, 5};
  int64_t shape[] = {2};
  const DLTensor gradient = {gradients, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  const DLTensor p = {values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  const tile_k__step__arg_by by = {.arg_rate = 2, .arg_gradient = &gradient};
  return tile_k__step(by, &p, NULL) != TILERT_OK || values[0] != 3 || values[1] != 1;
}
"""
CALL_SHARES = """\
#include "k.h"
int main(void) {
  float xs[] = {1, 1, 2, 4}, ys[4];
  int64_t shape[] = {4};
  const DLTensor x = {xs, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  const DLTensor y = {ys, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  return tile_k__shares(&x, &y, NULL) != TILERT_OK || ys[0] != 0.125f || ys[3] != 0.5f;
}
"""


class Frozen(ApiTest):
    def make_object(self):
        shutil.copytree(FROZEN, self.folder, dirs_exist_ok=True)


class OnCpu(Frozen):
    def test_leading_axes_and_an_optional_tensor(self):
        x, y = self.array([[[0, 1, 2, 3]], [[4, 3, 2, 1]]]), self.array(np.zeros((2, 1, 4)))
        self.launch("centre", x, NULL, y)
        self.assertEqual(y.read(), [[[-3, -2, -1, 0]], [[0, -1, -2, -3]]])
        self.launch("centre", x, self.array([9, 0, 0, 0]), x)
        self.assertEqual(x.read(), [[[0, -8, -7, -6]], [[0, -10, -11, -12]]])

    def test_a_race_in_place_is_refused(self):
        x, y = self.array([1, 2, 3]), self.array([0, 0, 0])
        self.assert_fails(self.attempt("reverse", x, x), "`x`")
        self.launch("reverse", x, y)
        self.assertEqual(y.read(), [3, 2, 1])

    def test_a_list_of_launches(self):
        gradients = self.array([1, 2]), self.array([3])
        p, q = self.array([5, 5]), self.array([5])
        values = 1.0, gradients[0], p, 2.0, gradients[1], q
        arguments = (api.Argument * 6)(*map(api.argument, values))
        counts = ctypes.c_size_t(3), ctypes.c_size_t(2)
        status = tilert.tilert_launch_each(self.module, b"step", arguments, *counts, None)
        self.assertEqual((outcome(status), p.read(), q.read()), ((OK, ""), [4, 3], [-1]))

    def test_math_functions(self):
        x, y = self.array(0.5), self.array([0, 0], np.float64)
        self.launch("demands", 0.25, x, y)
        assert_allclose(y.read(), [math.cbrt(0.5) + math.erfc(0.5) + math.lgamma(0.5)] * 2, 1e-6)
        self.assert_fails(self.attempt("demands", 0.26, x, y), "floats")

    def test_saved_values(self):
        self.module = self.load_object("training")
        x, y, d_x = self.array([1, 2]), self.array([0, 0]), self.array([0, 0])
        size = ctypes.c_size_t()
        self.launch("power.forward", x, 10, y, saved_query=ctypes.pointer(size))
        self.assertGreater(size.value, 0)
        buffer = self.array(np.zeros(size.value), np.uint8)
        saved = {"saved": buffer.address, "saved_bytes": size.value}
        for kernel, *gradients in ["power.forward"], ["power.backward", d_x, self.array([1, 1])]:
            values = x, 10, y, *gradients
            self.launch(kernel, *values, **saved, **self.workspace_for(kernel, *values))
        self.assertEqual((y.read(), d_x.read()), ([1, 1024], [10, 5120]))

    def test_a_tangent(self):
        self.module = self.load_object("training")
        y, t_y = self.array([0, 0]), self.array([0, 0])
        self.launch("power.tangent", self.array([1, 2]), 3, y, self.array([1, 1]), t_y)
        self.assertEqual((y.read(), t_y.read()), ([1, 8], [3, 12]))


class OnCuda(OnCpu):
    device = Device(CUDA, 0)

    def test_clusters_and_split_loops(self):
        if "sm_90a" not in self.tilerun("-e", "1", device="auto").stderr:
            self.skipTest("skipped: no Hopper")
        self.module, _ = self.load_ptx(self.read("hopper.ptx"))
        y = self.array(0)
        self.launch("peak", self.array(np.arange(65536)), y)
        self.assertEqual(y.read(), 65535)
        x = self.array(np.ones(100000))
        whole, split = self.array(0), self.array(0)
        self.launch("total", x, whole)
        self.launch("total", x, split, **self.workspace_for("total", x, split))
        self.assertEqual((whole.read(), split.read()), (100000, 100000))


class Formats(Frozen):
    def test_a_header_with_a_struct(self):
        self.run_c(MAIN, "k.o")

    def test_ptx(self):
        self.assertEqual(self.load_ptx(self.read("hopper.ptx"))[1], (OK, ""))


class InstructionSets(HostTest):
    def test_an_image_with_code_for_each(self):
        shutil.copytree(ROOT / "tests/data/image_v2", self.folder, dirs_exist_ok=True)
        for name in "sse2", "avx2", "avx512":
            with mock.patch.dict(os.environ, TILE_INSTRUCTION_SET=name):
                self.run_c(CALL_SHARES, "k.o")
