import unittest

import tilec
from package_test import KERNELS, READ_BACK, PackageTest, example, library

torch = library("torch")
from torch.autograd import gradcheck, gradgradcheck  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

F = torch.nn.functional

# Its adjoint is wrong on purpose, and reads the output.
WRITTEN = """
kernel k(x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N) grad back { y[tid()] = x[tid()] + 1; }
kernel back(x: tensor<f32>[N], y: tensor<f32>[N], d_x: mut tensor<f32>[N], d_y: tensor<f32>[N])
    threads(N) { d_x[tid()] += y[tid()] * d_y[tid()]; }
pipeline outer(x: tensor<f32>[N], y: out tensor<f32>[N]) { launch k(x, y); }
"""
SOME = """
kernel evens(x: tensor<f64>[N], y: out tensor<f64>[N]) threads(N / 2) {
  y[2 * tid()] = x[tid()] * x[tid()];
}
pipeline twice(x: tensor<f64>[N], y: out tensor<f64>[N]) {
  let between = zeroed(f64, [N]);
  launch evens(x, between);
  launch evens(between, y);
}
"""
ROWS = """
kernel rms_norm(x: tensor<f64>[M, N], y: out tensor<f64>[M, N]) blocks(M) {
  let v = load(x[tid()]);
  store(y[tid()], v * rsqrt(mean(v * v)));
}
kernel reads_again(x: tensor<f64>[M, N], y: out tensor<f64>[M, N]) blocks(M) {
  store(y[tid()], 2 * load(x[tid()]));
  store(y[tid()], 3 * load(x[tid()]));
}
"""
# Only `a` has a gradient that can be derived.
PARTLY = """
kernel k(a: tensor<f32>[N], b: tensor<f32>[N], top: mut tensor<f32>[], y: out tensor<f32>[N])
    threads(N) {
  y[tid()] = 3 * a[tid()];
  atomic_cas(top[], 0, b[tid()]);
}
"""


class OnCpu(PackageTest):
    device = "cpu"

    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def random(self, *shape, dtype=torch.float64, leaf=True):
        return torch.randn(shape, dtype=dtype, device=self.device, requires_grad=leaf)

    def assert_same_gradients(self, ours, theirs, *inputs, **tolerance):
        expected = theirs(*inputs)
        seed = torch.randn_like(expected)
        gradients = [torch.autograd.grad(y, inputs, seed) for y in (ours(*inputs), expected)]
        assert_close(*gradients, **tolerance)

    def test_examples(self):
        x, weight, bias = (self.random(*s, dtype=torch.float32) for s in ((9, 50), (50,), (50,)))
        self.assert_same_gradients(example("softmax"), lambda x: x.softmax(-1), x)
        layernorm = lambda x, weight, bias: F.layer_norm(x, [50], weight, bias)  # noqa: E731
        self.assert_same_gradients(example("layernorm"), layernorm, x, weight, bias)

    def test_a_tuned_kernel_in_bf16(self):
        a, b = (self.random(*shape, dtype=torch.bfloat16) for shape in ((40, 72), (72, 24)))
        self.assert_same_gradients(example("matmul"), torch.matmul, a, b, atol=0.1, rtol=0.02)

    def test_outputs_of_which_some_are_unused_or_integers(self):
        self.assertFalse(KERNELS.powers(self.random(3))[1].requires_grad)
        gradcheck(lambda x: KERNELS.powers(x)[::2], self.random(3))

    def test_scalars_keywords_and_pipelines(self):
        gradcheck(lambda x: KERNELS.block_sums(KERNELS.scale(x, FACTOR=-3), 1), self.random(6))
        gradcheck(KERNELS.fourth_power, self.random(3))

    def test_inputs_that_share_memory(self):
        gradcheck(lambda x: KERNELS.product(x, x), self.random(3))
        gradcheck(lambda x: KERNELS.product(x[::2], x[:1].expand(3)), self.random(6))

    def test_only_the_gradients_needed_are_derived(self):
        k = tilec.compile(PARTLY).k
        a, b = self.random(3, dtype=torch.float32), self.random(3, dtype=torch.float32)
        top = torch.zeros((), device=self.device)
        k(a, b.detach(), top).sum().backward()
        assert_close(a.grad, torch.full_like(a, 3))
        k(a.detach(), b, top := top.detach())
        self.refuses(tilec.CompileError, "<source>:5:3: error: ", top.backward)

    def test_mut_tensors(self):
        def twice_on_a_view(x, state):
            state = state.clone()
            return KERNELS.grow(x, state[::2]), KERNELS.grow(x, state[1:4]), state

        gradcheck(twice_on_a_view, (self.random(3), self.random(5)))

    def test_a_mut_tensor_gains_a_history(self):
        x, y = self.random(3), self.random(3, leaf=False)
        expected = y + 2 * x
        KERNELS.saxpy(2, x, y)
        assert_close(y, expected)
        y.sum().backward()
        assert_close(x.grad, torch.full_like(x, 2))

    def test_an_out_tensor_that_is_given(self):
        x, whole = self.random(3), torch.ones(6, dtype=torch.float64, device=self.device)
        KERNELS.product(x, x, whole[::2])
        whole.sum().backward()
        assert_close((whole[1::2], x.grad), (torch.ones_like(x), 2 * x))
        x = self.random(3, dtype=torch.float32)
        text = "an `out` tensor that is given cannot require a gradient"
        self.refuses(tilec.LaunchError, text, tilec.compile(WRITTEN).k, x, x + 1)

    def test_an_out_tensor_keeps_the_gradient_of_what_is_not_written(self):
        k = tilec.compile(SOME)

        def work(x):
            x = x.clone()
            k.evens(x[0], x[1])
            k.twice(x[1], x[2])
            KERNELS.product(x[1], x[2], x[0])
            return x

        gradcheck(work, self.random(3, 4))

    def test_writes_that_can_have_no_gradient(self):
        x, leaf = self.random(3), self.random(3)
        before = leaf.clone()
        self.refuses(RuntimeError, "leaf Variable", KERNELS.saxpy, 2, x, leaf)
        assert_close(leaf, before)
        y = self.random(3, dtype=torch.float32).clone()
        self.refuses(tilec.LaunchError, "the same view", KERNELS.write_then_read, y, y[:])
        with torch.no_grad():
            KERNELS.saxpy(2, x, leaf)
        assert_close(leaf, before + 2 * x)

    def test_views_that_share_no_element(self):
        def work(qkv):
            qkv = qkv.clone()
            KERNELS.both(qkv[:, 0:2], qkv[:, 2:4])
            KERNELS.grow(qkv[0, ::2], qkv[0, 1::2])
            return qkv

        ones = torch.ones(2, 6, dtype=torch.float64, device=self.device, requires_grad=True)
        self.assertEqual(work(ones)[1].tolist(), [2, 2, 3, 3, 1, 1])
        gradcheck(work, self.random(2, 6))

    def test_an_input_that_a_written_tensor_overlaps_is_read_first(self):
        def work(x):
            x = x.clone()
            KERNELS.grow(x[:-1], x[1:])
            return x

        x = self.random(5)
        assert_close(work(x)[1:], x[:-1] * x[1:])
        gradcheck(work, x)

    def test_an_overwritten_input_in_another_storage_keeps_its_values(self):
        for start in 0, 1:
            w, memory = self.random(3), self.random(4, leaf=False)
            x, y = torch.from_dlpack(memory[:3]), torch.from_dlpack(memory[start : start + 3])
            before = x.clone()
            KERNELS.product(w, x, y).sum().backward()
            assert_close(w.grad, before)

    def test_the_same_view_twice(self):
        def work(x):
            x = x.clone()
            KERNELS.saxpy(2, x[0], x[0])
            KERNELS.product(x[1], x[2], x[1])
            return example("transpose")(x, x)

        x = self.random(3, 3)
        with torch.no_grad():
            expected = work(x)
        assert_close(work(x), expected)
        gradcheck(work, x)

    def test_the_same_run_time_rows_twice(self):
        rows = tilec.compile(ROWS)

        def work(x):
            x = x.clone()
            return rows.rms_norm(x, x)

        x = self.random(2, 5)
        assert_close(work(x), F.rms_norm(x, [5], eps=0))
        gradcheck(work, x)
        y = x.clone()
        self.refuses(tilec.LaunchError, "the same view", rows.reads_again, y, y)

    def test_written_tensors_that_partly_overlap_are_refused(self):
        x = self.random(2, 4).clone()
        before = x.clone()
        self.refuses(tilec.LaunchError, "partly overlaps", KERNELS.both, x[:, :2], x[:, 1:3])
        assert_close(x, before)

    def test_a_changed_input_is_noticed_and_a_changed_output_is_not_needed(self):
        gradcheck(lambda x: KERNELS.product(x, x).mul_(2), self.random(3))
        x = self.random(3).clone()
        y = KERNELS.product(x, x).sum()
        x += 1
        self.refuses(RuntimeError, "modified by an inplace operation", y.backward)

    def test_a_written_adjoint_gets_the_outputs(self):
        k = tilec.compile(WRITTEN)
        for kernel in k.k, k.outer:
            x = self.random(3, dtype=torch.float32)
            kernel(x).sum().backward()
            assert_close(x.grad, x + 1)

    def test_a_pipeline_that_reads_its_outputs_gets_them(self):
        x = self.random(3)
        gradcheck(lambda x: READ_BACK.shuffled(x)[1].sum(), x)
        gradcheck(lambda x: sum(READ_BACK.first_cube(x)), x)
        gradcheck(lambda x: READ_BACK.first_cube(x)[1].mul_(2), x)
        gradgradcheck(
            lambda x: sum(READ_BACK.first_cube(x)), x, check_fwd_over_rev=True, fast_mode=True
        )
        ones, x = torch.ones_like(x), x.detach()
        expected = (2 * x + 3 * x * x) * (torch.arange(3, device=self.device) == 0)
        assert_close(READ_BACK.first_cube.grad(x, d_square=ones, d_cube=ones), expected)

    def test_gradients_without_memory_of_their_own(self):
        x = self.random(3)
        y = KERNELS.product(x, x)
        first = torch.zeros(1, dtype=torch.int64, device=self.device)
        (KERNELS.scale(x).sgn().sum() + y.gather(0, first, sparse_grad=True)).backward()
        self.assertEqual(x.grad.tolist(), [2 * x[0].item(), 0, 0])

    def test_a_list_counts_as_it_was_at_the_call(self):
        source = """kernel k<L>(x: tensor<f64>[], y: out tensor<f64>[]) threads(1) {
            y[] = f64(L[0]) * x[]; }"""
        x, factors = self.random(), [2]
        y = tilec.compile(source).k(x, L=factors)
        factors[0] = 5
        y.backward()
        self.assertEqual(x.grad, 2)

    def test_checkpointing(self):
        gradcheck(lambda x: checkpoint(KERNELS.product, x, x, use_reentrant=False), self.random(3))

    def test_a_scalar_has_no_gradient(self):
        x = self.random(3)
        self.refuses(TypeError, "give its `.item()`", KERNELS.saxpy, x[0], x, x + 1)


@unittest.skipUnless(torch.cuda.is_available(), "skipped: no GPU")
class OnCuda(OnCpu):
    device = "cuda"

    def test_a_graph_captures_the_backward_pass(self):
        def inputs():
            return tuple(self.random(*s, dtype=torch.float32) for s in ((64, 50), (50,), (50,)))

        graphed = torch.cuda.make_graphed_callables(example("layernorm"), inputs())
        for _ in range(2):
            self.assert_same_gradients(graphed, example("layernorm"), *inputs(), atol=1e-4, rtol=0)
