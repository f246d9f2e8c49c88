"""Rows that start at every remainder modulo 16 bytes, held whole, in a cluster or in loops."""

import numpy as np
from device_test import DeviceTest
from numpy.testing import assert_array_equal

# The neighbours of each window are nonzero, so a sum that reached them would show it.
ROWS = """\
kernel rows<T, N, LENGTH>(
    x: tensor<T>[M, N], first: tensor<i32>[M],
    y: mut tensor<T>[M, N], totals: out tensor<i64>[M, 2]) blocks(M) {
  let row = tid();
  let w = x[row, first[row] +: LENGTH];
  let v = load(w, fill = 3);
  store(rebind(w, y[row]), v - min(v));
  totals[row, 0] = sum(i64(v));
  totals[row, 1] = max(v);
}
"""
TYPES = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}


class OnCpuAsSm80(DeviceTest):
    options: tuple[str, ...] = ("--arch", "sm_80")

    def check(self, type_name, columns, length, firsts):
        random = np.random.default_rng(columns)
        x = random.integers(5, 100, (len(firsts), columns)).astype(TYPES[type_name])
        y = -x
        for name, array in {"x": x, "y": y, "first": np.array(firsts)}.items():
            np.save(self.folder / f"{name}.npy", array)
        values = ["x=x.npy", "y=y.npy", "first=first.npy", f"-DLENGTH={length}"]
        self.output(self.write("rows.tile", ROWS), *values, "-oy=y2.npy", "-ototals=totals.npy")
        totals = []
        for row, first in enumerate(firsts):
            at = np.arange(first, first + length)
            inside = (at >= 0) & (at < columns)
            v = np.where(inside, x[row, at % columns], 3)
            y[row, at[inside]] = (v - v.min())[inside]
            totals.append([v.sum(), v.max()])
        assert_array_equal(np.load(self.folder / "y2.npy"), y)
        assert_array_equal(np.load(self.folder / "totals.npy"), totals)

    def test_windows_inside_and_across_the_ends(self):
        firsts = [*range(-17, 18), 99, 100, 101, 102, 650, 800, -700, -699, 2**31 - 1, -(2**31)]
        for type_name in TYPES:
            with self.subTest(type_name):
                self.check(type_name, 801, 700, firsts)

    def test_long_rows(self):
        for columns, length in [(20001, 20001), (40003, 39999), (32769, 32768)]:
            with self.subTest(columns):
                self.check("i16", columns, length, [0, 0, 0, 1, -3, 5, 2, 0])


class OnCpuAsSm90a(OnCpuAsSm80):
    options = ("--arch", "sm_90a")


class OnCuda(OnCpuAsSm80):
    device = "cuda"
    options = ()
