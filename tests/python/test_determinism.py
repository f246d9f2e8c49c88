"""torch.use_deterministic_algorithms."""

import unittest

import tilec
from package_test import KERNELS, PackageTest, example, library

torch = library("torch")

SIGNATURE = "(x: tensor<T>[N], bins: tensor<i32>[N], y: mut tensor<T>[N])"
ONE_RESULT = [
    ("i32", "threads(N) { _ = atomic_add(y[bins[tid()]], x[tid()]); }"),
    ("i32", "threads(N) { atomic_or(y[bins[tid()]], x[tid()]); atomic_or(y[0], 1); }"),
    ("f32", "threads(N) { atomic_max(y[bins[tid()]], x[tid()]); }"),
    ("f32", "threads(N) { atomic_add(y[bins[tid()]], 0.1); }"),
    ("f32", "threads(N) { atomic_store(y[bins[tid()]], 1); }"),
    ("f32", "threads(N) { atomic_add(y[N - 1 - tid()], x[tid()]); }"),
    ("f32", "threads(N) { for i in 0..N { atomic_add(y[tid()], x[i]); } }"),
    ("f32", "blocks(1) { for i in 0..N { atomic_add(y[bins[i]], x[i]); } }"),
    ("f32", "blocks(cdiv(N, 4)) { atomic_add(y[tid() * 4 +: 4], load(x[tid() * 4 +: 4])); }"),
    ("f32", "blocks(cdiv(N, 4)) { for i in 0..N { atomic_add(y[tid() * 4 +: 4], x[i]); } }"),
    (
        "f32",
        """blocks(N) threads(4) {
          let s = shared(f32, [4]);
          atomic_add(s[thread_index()], x[thread_index()]);
          y[tid()] = sum(load(s));
        }""",
    ),
]
MANY_RESULTS = [
    ("f32", "threads(N) { atomic_add(y[bins[tid()]], x[tid()]); }"),
    ("f32", "threads(N) { atomic_add(y[tid() / 2], x[tid()]); }"),
    ("f32", "threads(N) { atomic_add(y[0], 0.1); atomic_add(y[0], 0.2); }"),
    ("f32", "blocks(N) { atomic_add(y[tid() +: 4], load(x[0 +: 4])); }"),
    ("i32", "threads(N) { y[1 + atomic_add(y[0], 1)] = x[tid()]; }"),
    ("i32", "threads(N) { atomic_add(y[0], x[tid()]); atomic_max(y[0], 3); }"),
    ("i32", "threads(N) { atomic_exchange(y[bins[tid()]], x[tid()]); }"),
    ("i32", "threads(N - 1) { atomic_add(y[0], 1); y[1 + tid()] = atomic_load(y[0]); }"),
    (
        "f32",
        """blocks(N) threads(4) {
          let s = shared(f32, [1]);
          atomic_add(s[0], x[thread_index()]);
          y[tid()] = s[0];
        }""",
    ),
]
LIBRARY = """
import algorithms;
pipeline scan<T>(x: tensor<T>[N], y: out tensor<T>[N]) { launch device_scan(x, y); }
pipeline sorted<T>(x: tensor<T>[N], y: out tensor<T>[N]) { launch device_sort(x, y); }
pipeline either(x: tensor<f32>[N], scans: bool, y: out tensor<f32>[N], all: out tensor<f32>[]) {
  if scans { launch device_scan(x, y); } else { launch device_sum(x, all); }
}
"""
LONG = (1 << 19) + 1  # A scan of fewer elements adds them in a fixed order.
REFUSAL = "does not have a deterministic implementation"


class OnCpu(PackageTest):
    device = "cpu"

    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        torch.use_deterministic_algorithms(True)
        self.addCleanup(torch.use_deterministic_algorithms, False)

    def random(self, *shape):
        return torch.randn(shape, device=self.device)

    def update(self, element, body):
        kernel = tilec.compile(f"kernel k<T>{SIGNATURE} {body}").k
        x = torch.arange(8, device=self.device, dtype=torch.int32)
        values = x.float() if element == "f32" else x
        y = torch.zeros_like(values)
        kernel(values, x % 3, y)
        return y

    def test_atomics_whose_order_cannot_matter(self):
        for element, body in ONE_RESULT:
            with self.subTest(body):
                self.assertTrue(self.update(element, body).any())

    def test_atomics_whose_order_matters(self):
        for element, body in MANY_RESULTS:
            with self.subTest(body):
                self.refuses(RuntimeError, REFUSAL, self.update, element, body)

    def test_the_librarys_algorithms(self):
        k, x = tilec.compile(LIBRARY), self.random(100)
        self.assertEqual(k.scan(x.int()).tolist(), x.int().cumsum(0).tolist())
        self.assertEqual(k.sorted(x).tolist(), sorted(x.tolist()))
        torch.testing.assert_close(k.scan(x), x.cumsum(0))
        self.refuses(RuntimeError, "<source>:3:", k.scan, self.random(LONG))
        torch.testing.assert_close(k.either(x, False)[1], x.sum())
        self.refuses(RuntimeError, REFUSAL, k.either, self.random(LONG), True)

    def test_gradients(self):
        x, weight = self.random(64, 32).requires_grad_(), self.random(32)
        layernorm = example("layernorm")
        y = example("matmul")(layernorm(example("softmax")(x), weight, weight), x.T)
        KERNELS.fourth_power(y[0]).sum().backward()
        self.assertTrue(x.grad.any())
        loss = layernorm(x, weight.requires_grad_(), weight.detach()).sum()
        expected = torch.nn.functional.layer_norm(x, [32]).sum(0)
        torch.testing.assert_close(
            torch.autograd.grad(loss, weight)[0], expected, atol=1e-4, rtol=0
        )

    def test_a_gathered_gradient(self):
        ids = torch.arange(6, device=self.device, dtype=torch.int32) % 5
        for dtype in (torch.bfloat16, torch.float32, torch.float64):
            table = self.random(6, 5).to(dtype).requires_grad_()
            example("embedding")(table, ids).sum().backward()
            self.assertEqual(table.grad[:, 0].tolist(), [2, 1, 1, 1, 1, 0])
        direct = example("embedding").grad(table.detach(), ids, d_y=torch.ones_like(table))
        self.assertEqual(direct.tolist(), table.grad.tolist())

    def test_a_warning_in_place_of_the_error(self):
        torch.use_deterministic_algorithms(True, warn_only=True)
        with self.assertWarnsRegex(UserWarning, REFUSAL):
            self.assertTrue(self.update(*MANY_RESULTS[0]).any())

    def test_a_gradient_of_two_terms(self):
        x, labels = self.random(6, 5).requires_grad_(), torch.arange(6, device=self.device) % 5
        ours = example("cross_entropy")(x, labels.int()).sum()
        theirs = torch.nn.functional.cross_entropy(x, labels, reduction="none").sum()
        torch.testing.assert_close(*[torch.autograd.grad(loss, x) for loss in (ours, theirs)])

    def test_a_compiled_graph(self):
        kernel = tilec.compile(LIBRARY).scan
        compiled = torch.compile(lambda x: kernel(x), backend="aot_eager", fullgraph=True)
        self.refuses(RuntimeError, REFUSAL, compiled, self.random(LONG))


@unittest.skipUnless(torch.cuda.is_available(), "skipped: no GPU")
class OnCuda(OnCpu):
    device = "cuda"
