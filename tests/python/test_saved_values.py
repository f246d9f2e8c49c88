"""What a call saves for its backward pass."""

import unittest

import tilec
from package_test import PackageTest, example, library

torch = library("torch")

SOURCE = """
kernel recur(a: tensor<f64>[B, L], y: out tensor<f64>[B], z: out tensor<f64>[B]) threads(B) {
  var h = f64(1);
  for t in 0..L { h = sin(h * a[tid(), t]) + 1; }
  (y[tid()], z[tid()]) = (h, h * h);
}
kernel grow(x: tensor<f64>[N], y: mut tensor<f64>[N]) threads(N) {
  y[tid()] = sin(y[tid()]) * x[tid()];
}
pipeline steps(x: tensor<f64>[N], count: i32, y: mut tensor<f64>[N]) {
  for _ in 0..count { launch grow(x, y); }
}
kernel refused(a: tensor<f32>[L], y: mut tensor<f32>[]) threads(1) {
  for t in 0..L { atomic_cas(y[], 0, a[t]); }
}
"""
k = tilec.compile(SOURCE)


def recur(a):
    h = torch.ones_like(a[:, 0])
    for column in a.T:
        h = torch.sin(h * column) + 1
    return h, h * h


class OnCpu(PackageTest):
    device = "cpu"

    def leaf(self, *shape, dtype=torch.float64):
        torch.manual_seed(sum(shape))
        return torch.randn(shape, dtype=dtype, device=self.device, requires_grad=True)

    def with_saved_bytes(self, function, *arguments):
        sizes = []

        def pack(tensor):
            sizes.append(tensor.numel() * (tensor.dtype == torch.uint8))
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            return function(*arguments), sum(sizes)

    def assert_same_gradients(self, ours, theirs, *inputs, **tolerances):
        found = [torch.autograd.grad(y.sum(), inputs, retain_graph=True) for y in (ours, theirs)]
        torch.testing.assert_close((ours, found[0]), (theirs, found[1]), **tolerances)

    def test_a_loop(self):
        a = self.leaf(4, 16)
        (y, z), saved = self.with_saved_bytes(k.recur, a)
        self.assertGreaterEqual(saved, 4 * 16 * 8)
        for combine in torch.add, torch.mul, lambda y, z: z:
            self.assert_same_gradients(combine(y, z), combine(*recur(a)), a)

    def test_second_derivatives_and_batches_of_gradients(self):
        a = self.leaf(2, 10)
        self.assertTrue(torch.autograd.gradcheck(k.recur, a, check_batched_grad=False))
        self.assertTrue(torch.autograd.gradgradcheck(k.recur, a, fast_mode=True))
        y, z = k.recur(a)
        pull = torch.func.vmap(lambda g: torch.autograd.grad((y, z), a, (g, g), retain_graph=True))
        (rows,) = pull(torch.eye(2, dtype=a.dtype, device=self.device))
        torch.testing.assert_close(rows.sum(0), torch.autograd.grad(sum(recur(a)).sum(), a)[0])

    def test_a_pipeline_that_works_in_place(self):
        x, start = self.leaf(5), self.leaf(5)
        ours, theirs = start.clone(), start
        _, saved = self.with_saved_bytes(k.steps, x, 3, ours)
        for _ in range(3):
            theirs = torch.sin(theirs) * x
        self.assertGreater(saved, 0)
        self.assert_same_gradients(ours, theirs, x, start)

    def test_attention_saves_as_much_for_each_query_at_any_length(self):
        def attend(*inputs):
            return example("attention")(*inputs, CAUSAL=True, BM=16, BN=16)

        sizes = []
        for length in 256, 512:
            inputs = [self.leaf(1, 1, length, 16, dtype=torch.float32) / n for n in (1, 2, 3)]
            ours, saved = self.with_saved_bytes(attend, *inputs)
            theirs = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
            self.assert_same_gradients(ours, theirs, *inputs, atol=1e-4, rtol=1e-4)
            sizes.append(saved)
        self.assertEqual(sizes[1], 2 * sizes[0])
        self.assertTrue(0 < sizes[0] < 256 * 20 * 4)

    def test_a_short_row_saves_nothing(self):
        x = self.leaf(3, 8, dtype=torch.float32)
        self.assertEqual(self.with_saved_bytes(example("softmax"), x)[1], 0)

    def test_a_refusal_waits_for_the_backward_pass(self):
        y = torch.zeros((), device=self.device)
        k.refused(self.leaf(20, dtype=torch.float32), y)
        self.refuses(tilec.CompileError, "there is no gradient", y.backward)

    def test_a_compiled_graph_with_any_sizes(self):
        compiled = torch.compile(
            lambda a: sum(k.recur(a)), backend="aot_eager", fullgraph=True, dynamic=True
        )
        for shape in (3, 20), (5, 70):
            a = self.leaf(*shape)
            ours, saved = self.with_saved_bytes(compiled, a)
            self.assertGreater(saved, 0)
            torch.testing.assert_close(
                *[torch.autograd.grad(y.sum(), a) for y in (ours, sum(recur(a)))]
            )


@unittest.skipUnless(torch.cuda.is_available(), "skipped: no GPU")
class OnCuda(OnCpu):
    device = "cuda"
