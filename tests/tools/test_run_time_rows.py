"""Tiles with a run-time extent: held whole at some capacity, or taken in loops."""

import numpy as np
from device_test import DeviceTest
from numpy.testing import assert_allclose, assert_array_equal

KERNEL = """
kernel k(x: tensor<f32>[M, N], w: tensor<f32>[N], r: mut tensor<f32>[M, N],
         y: out tensor<f32>[M, N], z: out tensor<f32>[M]) blocks(M) {
  let row = tid();
  let v = load(x[row]);
  BODY
}
"""


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def after(x):
    return np.cumsum(x[:, ::-1], 1)[:, ::-1]


# Each gives r, y and z. Sums are of small whole numbers, so their order does not matter.
BODIES = {
    "store(y[row], softmax(v - 200)); z[row] = mean(v * load(w));": lambda x, w, r: (
        r,
        softmax(x),
        (x * w).mean(1),
    ),
    "let h = v + load(r[row]); store(r[row], h); z[row] = max(h - 99);store(y[row], h - sum(h));": (
        lambda x, w, r: (x + r, x + r - (x + r).sum(1, keepdims=True), (x + r).max(1) - 99)
    ),
    "store(r[row], v); store(y[row], load(r[row]) * 2); z[row] = sum(load(r[row]));": (
        lambda x, w, r: (x, 2 * x, x.sum(1))
    ),
    "store(y[row], cumsum(v + 1, exclusive = true)); store(r[row], cumsum(v + 1, reverse = true));"
    "z[row] = f32(argmax(v - 99));": lambda x, w, r: (
        after(x + 1),
        np.cumsum(x + 1, 1) - x - 1,
        x.argmax(1),
    ),
    "store(y[row], cumsum(v + 1, exclusive = true, reverse = true)); z[row] = variance(v);"
    "store(r[row], scan(|a, b| where(b == 0, a, b), v));": lambda x, w, r: (
        np.take_along_axis(x, np.maximum.accumulate((x != 0) * np.arange(len(w)), 1), 1),
        after(x + 1) - x - 1,
        x.var(1),
    ),
    "store(y[row], load(x[row, N - 1 - arange(N)]) + map(|i| w[i / 2], arange(N)));"
    "if row > 0 { z[row] = min(v + 99); }": lambda x, w, r: (
        r,
        x[:, ::-1] + w[np.arange(len(w)) // 2],
        (x.min(1) + 99) * (np.arange(len(x)) > 0),
    ),
    "let t = load(x[0 +: 3], fill = 0) * load(w); store(y[row], sum(t, axis = 0) + t[1]);"
    "z[row] = sum(t + 1, axis = 1)[row];": lambda x, w, r: (
        r,
        np.broadcast_to((x * w).sum(0) + x[1] * w, x.shape),
        (x * w + 1).sum(1),
    ),
    "store(y[row], load(x[row, 1 +: N], fill = 7)); atomic_add(r[0], v);"
    "z[row] = reduce(|a, b| b, v);": lambda x, w, r: (
        r + x.sum(0) * (np.arange(len(x)) == 0)[:, None],
        np.pad(x[:, 1:], [(0, 0), (0, 1)], constant_values=7),
        x[:, -1],
    ),
}


def integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


class OnCpu(DeviceTest):
    lengths: tuple[int, ...] = (1, 13, 20001)

    def test_each_use(self):
        for n in self.lengths:
            given = dict(x=integers(3, n), w=integers(n, seed=1), r=integers(3, n, seed=2))
            for body, meaning in BODIES.items():
                with self.subTest(n=n, body=body):
                    results = self.results(KERNEL.replace("BODY", body), "ryz", **given)
                    for got, wanted in zip(results, meaning(**given), strict=True):
                        assert_allclose(got, wanted, rtol=1e-4, atol=1e-30)

    def test_an_empty_row_gives_the_identity(self):
        source = "kernel k(x: tensor<f32>[N]) blocks(1) { print(sum(load(x)), max(load(x))); }"
        self.assertEqual(self.output(self.write("k.tile", source), "x=zeros(0)"), "0 -inf\n")

    def test_a_long_scan_of_a_compile_time_length(self):
        source = """kernel k<N>(x: tensor<f32>[M, N], y: out tensor<f32>[M, N]) blocks(M) {
          let v = load(x[tid()]);
          store(y[tid()], cumsum(v, exclusive = true) - max(v));
        }"""
        x = integers(2, 70001)
        assert_array_equal(self.results(source, "y", x=x)[0], np.cumsum(x, 1) - x - 4)

    def test_topk_of_long_rows(self):
        source = """kernel k<T, N, K>(
            x: tensor<T>[M, N], v: out tensor<T>[M, K], at: out tensor<i32>[M, K]) blocks(M) {
          let (values, positions) = topk(load(x[tid()]), K);
          store(v[tid()], values);
          store(at[tid()], positions);
        }"""
        for n, k, dtype in [(50257, 50, np.float32), (9000, 20, np.int8), (3000, 40, np.float16)]:
            # Random, tied, rising, and with all of the best in a few columns.
            steps = np.arange(n)
            noise = np.random.default_rng(n).normal(size=n) * 25
            x = np.array([noise, 0 * steps, steps * 100 / n, 100 - steps % 256 / 3]).astype(dtype)
            values, positions = self.results(source, ["v", "at"], f"-DK={k}", x=x)
            order = np.argsort(-x.astype(float), 1, kind="stable")[:, :k]
            assert_array_equal(positions, order)
            assert_array_equal(values, np.take_along_axis(x, order, 1))


class OnCpuAsSm90a(OnCpu):
    options: tuple[str, ...] = ("--arch", "sm_90a")
    lengths = (27, 1001, 17000)


class OnCuda(OnCpu):
    device = "cuda"
    lengths = (1, 27, 256, 1001, 17000, 600001)
