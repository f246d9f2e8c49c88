"""Adjoints with blocks, tiles and saved values of their own, against NumPy."""

import ctypes
import math
import os
import re
from unittest import mock

import numpy as np
import test_c_api
from device_test import DeviceTest
from numpy.testing import assert_allclose, assert_array_equal
from tilert_binding import CUDA, Device
from tool_test import ROOT, has_gpu

ATTENTION = (ROOT / "examples" / "attention.tile").read_text()
TRAINING = (ROOT / "bench" / "kernels" / "training.tile").read_text()
BY_HAND = """
kernel attention(q: tensor<f32>[L, 4], k: tensor<f32>[S, 4], v: tensor<f32>[S, 4],
    o: out tensor<f32>[L, 4]) blocks(cdiv(L, 4)) {{
  let queries = load(q[tid() * 4 +: 4]);
  var (peak, total, acc) = (full([4], -inf), ones(f32, [4]), zeros(f32, [4, 4]));
  for j in 0..S step 4 {{
    let s = where(j + arange(4) < S, matmul(queries, transpose(load(k[j +: 4]))), -inf);
    let higher = maximum(peak, max(s, axis = 1));
    let (w, fading) = {};
    (peak, total) = (higher, fading * total + sum(w, axis = 1));
    acc = acc * fading[:, new] + matmul(w, load(v[j +: 4]));
  }}
  store(o[tid() * 4 +: 4], acc * (1 / total)[:, new]);
}}
"""
SPELLINGS = [
    "(|m| (exp(s - m[:, new]), exp(peak - m)))(where(higher == -inf, 0, higher))",
    "(exp(s - higher[:, new]), exp(peak - higher))",
    "(exp2((s - higher[:, new]) * 1.442695), exp(peak - higher))",
    "(fast_exp2(s * 1.442695 - (higher * 1.442695)[:, new]), exp2(1.442695 * (peak - higher)))",
]
STENCIL = """
kernel k(x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N - 2) {
  let i = tid() + 1;
  y[i] = x[i - 1] * x[i + 1] - 2 * x[i];
}
"""
GATHER = """
kernel k(table: tensor<f32>[V], ids: tensor<i32>[N], y: out tensor<f32>[N]) threads(N) {
  y[tid()] = table[ids[tid()]];
}
"""
# Each adds d_y[i, j] to d_table[ids[i], j].
GATHERED_ROWS = [
    "threads(N, 3) { let (i, j) = tid(); y[i, j] = table[ids[i], j]; }",
    "blocks(N) { for j in 0..3 { y[tid(), j] = table[ids[tid()], j]; } }",
    "blocks(N) { store(y[tid(), -1 +: 8], load(table[ids[tid()], -1 +: 8])); }",
    """blocks(cdiv(N, 64)) {
      store(y[64 * tid() +: 64, 0 +: 4], load(table[load(ids[64 * tid() +: 64]), 0 +: 4]));
    }""",
]
RECURRENCE = """
kernel k(a: tensor<f32>[L], y: out tensor<f32>[]) blocks(1) {
  var h = 1.0;
  for t in 0..L { h = h * a[t] + 1; }
  y[] = h;
}
"""
HALVES = """
kernel times(a: tensor<f32>[M, N], b: tensor<f32>[M, N], y: out tensor<f32>[M, N]) threads(M, N) {
  let (i, j) = tid();
  y[i, j] = a[i, j] * b[i, j];
}
pipeline halves(x: tensor<f32>[M, 4], gap: i32, y: out tensor<f32>[M, 2]) {
  launch times(x[:, :2], x[:, gap:gap + 2], y);
}
"""
ROLLOUT = """
kernel square(x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N) {
  y[tid()] = x[tid()] * x[tid()];
}
pipeline rollout(x: tensor<f32>[N], steps: i32, y: out tensor<f32>[N]) {
  let xs = scratch(f32, [steps, N]);
  launch square(x, xs[0]);
  for t in 1..steps { launch square(xs[t - 1], xs[t]); }
  launch square(xs[steps - 1], y);
}
"""


def eighths(*shape):
    """Every float type holds them."""
    return (np.random.default_rng(shape).integers(-8, 9, shape) / 8).astype(np.float32)


def attention_gradients(q, k, v, d_o, causal=False, scale=1.0):
    """Of heads of queries that share one of keys."""
    scores = q @ k.T * scale
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:]) > 0, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    d_weights = d_o @ v.T
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True)) * scale
    across = "hij,hid->jd"
    return d_scores @ k, np.einsum(across, d_scores, q), np.einsum(across, weights, d_o)


class OnCpu(DeviceTest):
    def gradients(self, source, names, *options, **inputs):
        return self.with_ir(source, [f"d_{name}" for name in names], "--grad", *options, **inputs)

    def assert_near(self, found, expected, part):
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours.reshape(theirs.shape), theirs, atol=part * abs(theirs).max())

    def attention_on_the_tensor_cores(self, size, causal, *options):
        q, d_o = eighths(1, 2, 130, size), eighths(1, 2, 130, size)[..., ::-1].copy()
        k, v = eighths(1, 1, 140, size), eighths(1, 1, 140, size)[:, :, ::-1].copy()
        options += "-DT=f16", f"-DCAUSAL={str(causal).lower()}", "--arch=sm_90a"
        code, *found = self.gradients(ATTENTION, "qkv", *options, q=q, k=k, v=v, d_o=d_o)
        expected = attention_gradients(q[0], k[0, 0], v[0, 0], d_o[0], causal, size**-0.5)
        self.assert_near(found, expected, 3e-3)
        self.assertNotRegex(code, "atomic|missed (wgmma|tma_load)")
        return code

    def test_attention_in_five_products(self):
        for size, causal in (128, True), (64, False):
            code = self.attention_on_the_tensor_cores(size, causal)
            self.assertRegex(code, "tensor = d_q.* adds")
            self.assertEqual(code.count("took wgmma"), 2 + 5)

    def test_a_sliding_window_in_five_products(self):
        source = (ROOT / "bench" / "kernels" / "training_window.tile").read_text()
        inputs = {
            name: eighths(1, 1, 260 + i, 64)[:, :, :260]
            for i, name in enumerate(["q", "k", "v", "d_o"])
        }
        options = "-DT=f16", "-DWINDOW=100", "-DCAP=5.0"
        code, *found = self.gradients(source, "qkv", *options, "--arch=sm_90a", **inputs)
        self.assert_near(
            found, self.gradients(source, "qkv", *options, "--deterministic", **inputs)[1:], 3e-3
        )
        self.assertRegex(code, "tensor = d_q.* adds")

    def test_attention_in_a_fixed_order(self):
        code = self.attention_on_the_tensor_cores(128, True, "--deterministic")
        self.assertNotIn(" adds", code)
        self.assertEqual(code.count("took wgmma"), 2 + 3 + 4)

    def test_online_softmax_however_it_is_spelled(self):
        q, k, v, d_o = eighths(6, 4), eighths(11, 4), eighths(11, 4)[::-1].copy(), -eighths(6, 4)
        for spelling in SPELLINGS:
            with self.subTest(spelling):
                code, *found = self.gradients(
                    BY_HAND.format(spelling), "qkv", q=q, k=k, v=v, d_o=d_o
                )
                self.assert_near(found, attention_gradients(q[None], k, v, d_o[None]), 1e-5)
                self.assertNotIn("atomic", code)
                options = "--grad", "--train", "--explain", "--emit=none"
                self.assertNotIn("and iteration", self.tilec("k.tile", *options).stdout)

    def test_online_softmax_that_divides(self):
        source = BY_HAND.format("(exp(s - higher[:, new]), exp(higher - peak))")
        source = source.replace("fading * total", "total / fading").replace("* fading", "/ fading")
        q, k, v, d_o = eighths(6, 4), eighths(11, 4), eighths(11, 4)[::-1].copy(), -eighths(6, 4)
        _, *found = self.gradients(source, "qkv", q=q, k=k, v=v, d_o=d_o)
        self.assert_near(found, attention_gradients(q[None], k, v, d_o[None]), 1e-5)
        options = "--grad", "--train", "--explain", "--emit=none"
        self.assertNotIn("and iteration", self.tilec("k.tile", *options).stdout)

    def test_huge_scores(self):
        q, k = eighths(1, 1, 3, 16) * 4096, eighths(1, 1, 20, 16) * 2**20
        v, d_o = eighths(1, 1, 20, 16), eighths(1, 1, 3, 16)
        _, d_v = self.gradients(ATTENTION, "v", "-DBM=4", "-DBN=8", q=q, k=k, v=v, d_o=d_o)
        self.assert_near([d_v], attention_gradients(q[0], k[0, 0], v[0, 0], d_o[0])[2:], 1e-6)

    def test_products_take_tiles_of_their_own(self):
        for m, k, n in (260, 300, 130), (20, 70, 520):
            x, w, d_y = eighths(m, k), eighths(n, k), eighths(m, n)
            options = "-klinear", "-DT=f16", "--arch=sm_90a"
            code, *found = self.gradients(TRAINING, "xw", *options, x=x, w=w, d_y=d_y)
            self.assert_near(found, [d_y @ w, d_y.T @ x], 1e-3)
            self.assertRegex(code, "// form rows = ")
            self.assertNotRegex(code, "atomic|depth = 256, ")

    def test_a_convolution_gathers(self):
        self.convolve(70)
        self.convolve(64)
        options = "-kconv", "-DT=f16", "--grad", "--wrt=w", "--arch=sm_90a", "--emit=ir", "-o-"
        adjoint = self.tilec("k.tile", *options).stdout.partition("pipeline conv.grad")[2]
        self.assertIn("took tma_load x", adjoint)

    def convolve(self, width):
        x, w, d_y = eighths(1, 3, width, 16), eighths(8, 3, 3, 16), eighths(1, 3, width, 8)
        options = "-kconv", "-DT=f16", "-DBN=16", "-DBK=16", "--arch=sm_90a"
        code, *found = self.gradients(TRAINING, "xw", *options, x=x, w=w, d_y=d_y)
        padded = np.pad(x[0], ((1, 1), (1, 1), (0, 0)))
        d_x, d_w = np.zeros_like(padded), np.zeros_like(w)
        for r, s in np.ndindex(3, 3):
            d_x[r : r + 3, s : s + width] += d_y[0] @ w[:, r, s]
            d_w[:, r, s] = np.einsum("hwk,hwc->kc", d_y[0], padded[r : r + 3, s : s + width])
        self.assert_near(found, [d_x[1:-1, 1:-1], d_w], 1e-3)
        self.assertNotRegex(code, "atomic|missed prefetch")

    def test_a_weight_sums_many_rows_at_once(self):
        x, w, d_y = eighths(300, 40) + 2, eighths(40), eighths(300, 40)
        code, d_w = self.gradients(TRAINING, "w", "-krmsnorm", "--deterministic", x=x, w=w, d_y=d_y)
        self.assert_near([d_w], [(d_y * x / np.sqrt((x * x).mean(1, keepdims=True))).sum(0)], 1e-5)
        self.assertIn("f32[256, 16]", code)

    def test_views_of_one_tensor_are_set_where_they_lie(self):
        x = eighths(3, 4)
        for gap, adds in (2, False), (1, True):
            code, d_x = self.gradients(HALVES, "x", "-khalves", f"gap={gap}", x=x)
            expected = np.zeros_like(x)
            expected[:, :2] += x[:, gap : gap + 2]
            expected[:, gap : gap + 2] += x[:, :2]
            assert_array_equal(d_x, expected)
            self.assertEqual("kernel add." in code, adds)

    @mock.patch.dict(os.environ, TILE_NUM_THREADS="2")  # For one core, the largest tile is best.
    def test_a_forward_half_keeps_its_auto_sizes(self):
        x, w, bias = eighths(20, 64), eighths(40, 64), eighths(40)
        source = TRAINING.replace("BM = 128, BN = 256, BK = 64", "BM = auto, BN = auto, BK = auto")
        options = "-klinear_gelu", "-DT=f16", "--arch=sm_90a"
        code, *found = self.gradients(source, "xw", *options, "--train", x=x, w=w, bias=bias)
        self.assert_near(
            found, self.gradients(TRAINING, "xw", *options, x=x, w=w, bias=bias)[1:], 2e-3
        )
        self.assertNotIn("f32[128, 256] = await_mma", re.sub(r" in .*? =", " =", code))

    def test_a_stencil_gathers(self):
        code, d_x = self.gradients(STENCIL, "x", x=np.arange(1, 6, dtype=np.float32))
        assert_array_equal(d_x, [3, 2, 4, 0, 3])
        self.assertNotIn("atomic", code)

    def test_a_picked_element_joins_its_row(self):
        logits, labels = eighths(3, 10), np.array([9, 0, 4])
        code, found = self.gradients(
            TRAINING, ["logits"], "-kcross_entropy", logits=logits, labels=labels
        )
        expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True) - np.eye(10)[labels]
        assert_allclose(found, expected, atol=1e-6)
        self.assertNotIn("atomic", code)

    def test_a_row_that_is_skipped_gets_zeros_from_its_block(self):
        source = (ROOT / "examples" / "cross_entropy.tile").read_text()
        logits, labels = np.zeros((2, 4), np.float32), np.array([-1, 2], np.int32)
        code, found = self.gradients(source, ["logits"], logits=logits, labels=labels)
        assert_array_equal(found, [[0, 0, 0, 0], [0.25, 0.25, -0.75, 0.25]])
        self.assertNotIn("kernel clear", code)

    def test_only_what_is_rounded_anyway_is_saved_in_bf16(self):
        options = "-DT=bf16", "--grad", "--train", "--explain", "--emit=none"
        for source, own, saved in (
            (ATTENTION, "-DD=16", "bf16[128, 16]"),
            (TRAINING, "-klinear_gelu", "f32[128, 256]"),
        ):
            explained = self.tilec(
                self.write("k.tile", source), own, *options, "--arch=sm_90a"
            ).stdout
            self.assertIn(f": {saved}, ", explained.partition("saves:")[2])

    def test_a_long_loop_has_a_tape_or_is_replayed(self):
        for limit, has_tape in ("--tape-bytes=120", True), ("--tape-bytes=119", False):
            code, d_a = self.gradients(RECURRENCE, "a", limit, a=np.ones(30, np.float32))
            assert_array_equal(d_a, np.arange(1, 31))
            self.assertEqual("store tape" in code, has_tape)

    def test_steps_that_overwrite_nothing_run_once(self):
        code, d_x = self.gradients(
            ROLLOUT, "x", "-krollout", "steps=2", x=np.array([1, 2], np.float32)
        )
        assert_array_equal(d_x, [8, 8 * 2**7])
        self.assertNotIn("copy.", code)
        self.assertEqual(len(re.findall(r"launch square\(", code)), 2)

    def test_sums_that_do_not_depend_on_their_order(self):
        numbers = np.random.default_rng(0)
        ids = numbers.integers(0, 3, 3000, np.int32)
        d_y = (numbers.standard_normal(3000) * 10.0 ** numbers.integers(-3, 3, 3000)).astype("f4")
        d_y[ids == 1] *= 1e-30
        d_y[np.argmax(ids == 2)] = np.inf
        table, shuffled = np.zeros(4, np.float32), numbers.permutation(3000)
        first, second = (
            self.gradients(
                GATHER, ["table"], "--deterministic", table=table, ids=ids[at], d_y=d_y[at]
            )[1]
            for at in (np.arange(3000), shuffled)
        )
        assert_array_equal(first, second)
        assert_allclose(first, np.bincount(ids, d_y, 4), rtol=1e-5)

    def test_fixed_sums_at_the_ends_of_the_range(self):
        for name, dtype in ("f32", np.float32), ("f64", np.float64):
            top, least = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
            last, inf, nan = np.finfo(dtype).eps, np.inf, np.nan
            cases = [
                ([1, last / 2, last / 2], 1 + last),
                ([top, top, -top], top),
                ([top, top / 4, -top], top / 4),
                ([-top, -top], -inf),
                ([least, 2 * least, -4 * least], -least),
                ([np.finfo(dtype).tiny, -least], np.finfo(dtype).tiny - least),
                ([inf, -top, -top], inf),
                ([-inf, top, top, -inf], -inf),
                ([inf, 1, -inf], nan),
                ([-inf, -nan, inf], nan),
                ([1, -1], 0.0),
                ([-0.0, 0.0], 0.0),
                ([-0.0, -0.0], -0.0),
                ([], -0.0),
            ]
            terms, sums = zip(*cases, strict=True)
            _, found = self.gradients(
                GATHER.replace("f32", name),
                ["table"],
                "--deterministic",
                table=np.zeros(len(cases), dtype),
                ids=np.repeat(np.arange(len(cases), dtype=np.int32), [*map(len, terms)]),
                d_y=np.concatenate(terms).astype(dtype),
                d_table=np.full(len(cases), -0.0, dtype),
            )
            assert_array_equal(found, np.array(sums, dtype))
            assert_array_equal(np.signbit(found[-4:]), np.signbit(sums[-4:]))

    def test_fixed_sums_that_outgrow_an_integer(self):
        numbers = np.random.default_rng(0)
        ids = numbers.integers(0, 2, 2000, np.int32)
        d_y = numbers.uniform(1, 2, (2000, 3)) * [1e304, -1, 1]
        d_y[1000:, 2] = -d_y[:1000, 2]  # These go up, and come back to zero.
        ids[1000:] = ids[:1000]
        exact = [[math.fsum(column) for column in d_y[ids == row].T] for row in range(2)]
        signature = (
            "kernel k(table: tensor<f64>[V, 3], ids: tensor<i32>[N], y: out tensor<f64>[N, 3])"
        )
        for body in GATHERED_ROWS:
            with self.subTest(body):
                inputs = {"table": np.zeros((2, 3)), "ids": ids, "d_y": d_y}
                _, found = self.gradients(signature + body, ["table"], "--deterministic", **inputs)
                assert_allclose(found, exact, rtol=3e-16)


class OnCuda(OnCpu):
    device = "cuda"


class FromC(test_c_api.ApiTest):
    def make_object(self):
        arch = ["--arch", "sm_90a"] if self.device.type == CUDA and has_gpu() else []
        options = "--emit=object", "--grad", "--set-grad", "--train", "--explain", *arch
        self.explained = self.tilec(self.write("k.tile", RECURRENCE), *options).stdout

    def test_the_pair(self):
        self.assertRegex(
            self.explained, r"k.forward saves:\n +k.tile:4:12: f32, 4 bytes for each block and"
        )
        a, y, d_a, d_y = (self.array(np.ones(shape)) for shape in (100, (), 100, ()))
        size = ctypes.c_size_t()
        self.launch("k.forward", a, y, saved_query=ctypes.pointer(size))
        self.assertEqual(size.value, 512)
        memory = self.array(np.full(600, 0xFF), np.uint8)
        saved = {"saved": memory.address, "saved_bytes": 600}
        self.assert_fails(self.attempt("k.forward", a, y), "needs 512 bytes in the option `saved`")
        self.launch("k.forward", a, y, **saved)
        self.assertEqual(y.read(), 101)
        arguments = a, y, d_a, d_y
        workspace = self.workspace_for("k.backward", *arguments)
        self.launch("k.backward", *arguments, **saved, **workspace)
        assert_array_equal(d_a.read(), np.arange(1, 101))


class FromCOnCuda(FromC):
    device = Device(CUDA, 0)
