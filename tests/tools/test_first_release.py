"""Objects, headers and PTX that the first release wrote still link and run."""

import re
import shutil

import numpy as np
import tilert_binding as api
from test_c_api import ApiTest
from tilert_binding import CUDA, OK, Device
from tool_test import ROOT

FROZEN = ROOT / "tests/data/module_v1"
MAIN = """\
#include "k.h"
int main(void) {
  uint8_t ys[3] = {0};
  int64_t shape[] = {3};
  const DLTensor y = {ys, {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, shape, NULL, 0};
  return tile_k__demands(0.25, 5, &y, 4, NULL) != TILERT_OK || ys[0] != 4;
}
"""


class Frozen(ApiTest):
    def make_object(self):
        shutil.copytree(FROZEN, self.folder, dirs_exist_ok=True)

    def assert_multiplies(self):
        values = np.random.default_rng(0).integers(-3, 4, (86, 16))
        a, b = values[:70], values[70:]
        c = self.array(0 * a)
        self.launch("product", self.array(a, np.float16), self.array(b, np.float16), c)
        np.testing.assert_array_equal(c.read(), a @ b)


class OnCpu(Frozen):
    def test_a_pipeline(self):
        x, y = self.array([1, 2, 3]), self.array(0)
        for view, wanted in (x, 9), (x.view((2,), (2,)), 6):
            values = 0.5, 3, view, y
            self.launch("total", *values, **self.workspace_for("total", *values))
            self.assertEqual(y.read(), wanted)

    def test_barriers_and_reports(self):
        result = self.attempt("talk", self.array(np.ones(64), np.int32))
        self.assertEqual(result[0], api.KERNEL_FAILED)
        self.assertRegex(result[1], r"^k.tile:\d+:3: .*not zero")
        self.assertEqual(
            self.printed,
            [
                "sum 64 [64 64] = tile(shape=(2), storage=shared) [1 2] "
                "[0 1] = tile(shape=(2), storage=register)\n"
            ],
        )

    def test_the_hosts_arithmetic(self):
        y = self.array([0, 0, 0], np.uint8)
        self.launch("demands", 0.25, 5, y, 4)
        self.assertEqual(y.read(), [4, 0, 0])
        self.assert_fails(self.attempt("demands", 0.26, 5, y, 4), "floats")
        self.assert_fails(self.attempt("demands", 0.25, 7, y, 4), "integers")

    def test_checked_code_and_its_tensor_cores(self):
        self.module = self.load_object("checked")
        self.assert_multiplies()


class OnCuda(OnCpu):
    device = Device(CUDA, 0)

    def test_tensor_maps(self):
        if "sm_90a" not in self.tilerun("-e", "1", device="auto").stderr:
            self.skipTest("skipped: no Hopper")
        self.module, _ = self.load_ptx(self.read("hopper.ptx"))
        self.assert_multiplies()


class Formats(Frozen):
    def test_a_header(self):
        self.run_c(MAIN, "k.o")

    def test_ptx(self):
        self.assertEqual(self.load_ptx(self.read("hopper.ptx"))[1], (OK, ""))

    def test_the_table_of_math_functions_keeps_its_order(self):
        def table(name):
            names = re.findall(r" t (\w+)", self.command("nm", "--numeric-sort", name))
            return [name for name in names if not name.startswith("tile")]

        self.tilec("k.tile", "--emit", "object", "-o", "new.o")
        old = table("k.o")
        self.assertIn("tanhf", old)
        self.assertEqual(table("new.o")[: len(old)], old)
