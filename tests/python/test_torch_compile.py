"""Kernels under torch.compile, with no break in the graph."""

import contextlib
import io
import itertools
import os
import tempfile
import unittest
from unittest import mock

import numpy as np
import tilec
from package_test import KERNELS, PackageTest, example, library

CACHE = tempfile.TemporaryDirectory()
os.environ["TORCHINDUCTOR_CACHE_DIR"] = CACHE.name
torch = library("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

softmax, layernorm = example("softmax"), example("layernorm")


def tearDownModule():
    CACHE.cleanup()


class OnCpu(PackageTest):
    device = "cpu"
    backend = "aot_eager"  # Inductor's C++ takes long to compile, so few tests have it.

    def setUp(self):
        super().setUp()
        torch.compiler.reset()
        torch.manual_seed(0)

    def compile(self, function, backend=None, **options):
        self.graphs = CompileCounterWithBackend(backend or self.backend)
        return torch.compile(function, backend=self.graphs, fullgraph=True, **options)

    def random(self, *shape):
        return torch.randn(shape, device=self.device)

    def test_run_time_sizes_stay_symbolic(self):
        compiled = self.compile(lambda x: softmax(softmax(x)), "inductor", dynamic=True)
        for shape in (5, 24), (9, 24), (9, 40):
            x = self.random(*shape)
            assert_close(compiled(x), x.softmax(-1).softmax(-1))
            self.assertEqual(self.graphs.frame_count, 1)

    def test_computed_shapes_stay_symbolic(self):
        compiled = self.compile(lambda x: KERNELS.block_sums(x, len(x) // 2), dynamic=True)
        for size, graphs in (9, 1), (22, 1), (12, 2), (40, 2):
            x = self.random(size)
            assert_close(compiled(x), KERNELS.block_sums(x, size // 2))
            self.assertEqual(self.graphs.frame_count, graphs)

    def test_keywords_and_several_outputs(self):
        def work(x, factor):
            square, sign, cube = KERNELS.powers(x=KERNELS.scale(x, FACTOR=factor, T=x.dtype))
            return square + sign - cube

        compiled, x = self.compile(work), self.random(6)
        for factor in 2, 3, 0.5, 0.25:
            assert_close(compiled(x, factor), work(x, factor))

    def test_each_kernel_has_its_own_graph(self):
        compiled, x = self.compile(lambda kernel, x: kernel(x)), self.random(6)
        assert_close(compiled(KERNELS.scale, x), 2 * x)
        assert_close(compiled(KERNELS.widen, x), x)

    def test_written_tensors(self):
        def work(a, x, y):
            KERNELS.saxpy(a, x, y[::2])
            return KERNELS.write_then_read(x, x)

        compiled = self.compile(work)
        for a in 2.0, 0.5, 3.0:
            x, y = self.random(3), self.random(6)
            expected = y.index_add(0, torch.arange(0, 6, 2, device=self.device), a * x)
            self.assertEqual((compiled(a, x, y).tolist(), x.tolist()), ([6] * 3, [6] * 3))
            assert_close(y, expected)

    def test_backward_with_symbolic_sizes(self):
        def work(x, weight, state):
            state = state.clone()
            before = KERNELS.grow(softmax(x)[:, 0], state)
            return layernorm(x, weight, weight).sum(1) * before + state

        compiled = self.compile(work, "inductor", dynamic=True)
        for rows in 5, 9:
            inputs = [
                self.random(*shape).requires_grad_() for shape in ((rows, 24), (24,), (rows,))
            ]
            seed = self.random(rows)
            results = [function(*inputs) for function in (compiled, work)]
            assert_close(*[(y, torch.autograd.grad(y, inputs, seed)) for y in results])
        self.assertEqual(self.graphs.frame_count, 1)

    def test_a_write_that_can_have_no_gradient(self):
        compiled = self.compile(lambda x: KERNELS.write_then_read(x[1:], x[1:]))
        self.refuses(Exception, "the same view", compiled, self.random(4).requires_grad_() + 1)

    def test_tensors_that_are_separate_stay_so(self):
        def work(x, calls, y):
            KERNELS.reverse(y.clone(), y)
            return KERNELS.count(x, calls) + KERNELS.count(x, calls)

        x, y = self.random(6).requires_grad_(), self.random(6)
        calls, reversed_y = torch.zeros(6, dtype=torch.int32, device=self.device), y.flip(0)
        self.compile(work, "inductor")(x, calls, y).sum().backward()
        assert_close(y, reversed_y)
        self.assertEqual((x.grad.tolist(), calls.tolist()), ([3] * 6, [2] * 6))

    def test_views_that_share_no_element(self):
        def work(x):
            qkv = x + 0
            KERNELS.both(qkv[:, 0:2], qkv[:, 2:4])
            return qkv

        compiled = self.compile(work, "inductor", dynamic=True)
        for rows in 3, 5:
            x = torch.ones(rows, 6, device=self.device, requires_grad=True)
            y = compiled(x)
            y.sum().backward()
            self.assertEqual([y.tolist(), x.grad.tolist()], [[[2, 2, 3, 3, 1, 1]] * rows] * 2)
        self.assertEqual(self.graphs.frame_count, 1)

    def counting(self):
        return torch.arange(8.0, device=self.device)

    def test_overlapping_views_mean_what_they_do_in_eager_mode(self):
        cases = [
            (lambda x: KERNELS.saxpy(1, x[0, :-1], x[0, 1:]), [0, 1, 3, 5, 4, 5, 6, 7]),
            (lambda x: KERNELS.write_then_read(x[1], x.view(-1)[4:]), [0, 1, 2, 3, 6, 6, 6, 6]),
            (lambda x: KERNELS.reverse(x[0], x[0]), [3, 2, 1, 0, 4, 5, 6, 7]),
            (lambda x: KERNELS.both(x[:, :2], x[:, 2:]), [0, 2, 6, 9, 8, 10, 18, 21]),
            (lambda x: KERNELS.both(x[:], x[:]), [0, 6, 12, 18, 24, 30, 36, 42]),
        ]
        for (work, expected), dynamic in itertools.product(cases, (False, True)):
            torch.compiler.reset()
            x = self.counting()
            self.compile(work, dynamic=dynamic)(x.view(2, 4).detach())
            self.assertEqual(x.tolist(), expected)

    def test_inputs_may_overlap_otherwise_at_each_call(self):
        compiled = self.compile(lambda x, y: KERNELS.write_then_read(x, y))
        for _ in range(2):
            compiled(self.random(3), self.random(3))
        self.assertEqual(self.graphs.frame_count, 1)
        for a, b in (0, 4), (0, 1), (1, 1), (2, 1), (0, 4):
            x, expected = self.counting(), self.counting()
            expected[b : b + 3] = 6 if a == b else x[a : a + 3] + 1
            compiled(x[a : a + 3], x[b : b + 3])
            assert_close(x, expected)

    def test_written_tensors_that_partly_overlap_are_refused(self):
        compiled = self.compile(lambda x, n: KERNELS.both(x[:, :n], x[:, 3 : 3 + n]), dynamic=True)
        compiled(self.random(2, 9), 3)
        self.refuses(tilec.LaunchError, "partly overlaps", compiled, self.random(2, 9), 4)

    def test_a_zero_keeps_its_sign(self):
        def work(a, x):
            return KERNELS.fill(a, x.clone()), KERNELS.fill(-a, x.clone())

        for values in (0.0, -0.0, 0.0), (1.0, 2.0, -0.0, 0.0, -0.0):
            torch.compiler.reset()
            compiled, x = self.compile(work), self.random(2)
            for a in values:
                assert_close(*[torch.cat(f(a, x)).signbit() for f in (compiled, work)])

    def test_prints_and_asserts_are_never_dropped(self):
        def work(x):
            KERNELS.show(x[:1])
            KERNELS.root(x)
            KERNELS.show(x[1:])
            return KERNELS.root(x.abs())

        compiled = self.compile(work, "inductor")
        x = torch.tensor([4.0, 16], device=self.device, requires_grad=True)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            compiled(x).sum().backward()
            self.assertEqual(output.getvalue(), "x is 4\nx is 16\n")
            self.refuses(tilec.LaunchError, "negative", compiled, (-x).detach().requires_grad_())
        self.assertEqual(x.grad.tolist(), [0.25, 0.125])

    def test_checkpointing(self):
        def inner(x):
            return KERNELS.scale(KERNELS.root(x.exp())).sin()

        x = self.random(4).requires_grad_()
        compiled = self.compile(lambda x: checkpoint(inner, x, use_reentrant=False))
        assert_close(*[torch.autograd.grad(f(x).sum(), x) for f in (compiled, inner)])

    def test_a_numpy_float_is_read_at_each_launch(self):
        def work(a, x):
            y = x.clone()
            KERNELS.saxpy(a, x, y)
            return y

        compiled = self.compile(work, "inductor")
        for a in 2, 0.5:
            x = self.random(3).requires_grad_()
            y = compiled(np.float32(a), x)
            assert_close(
                (y, *torch.autograd.grad(y.sum(), x)), ((1 + a) * x, torch.full_like(x, 1 + a))
            )
        self.assertEqual(self.graphs.frame_count, 1)

    def test_a_cuda_graph_cannot_keep_a_numpy_float(self):
        x, y = self.random(3), self.random(3)
        compiled = self.compile(lambda a: KERNELS.saxpy(a, x, y))
        compiled(np.float32(1))
        with mock.patch.multiple(
            torch.cuda, is_initialized=lambda: True, is_current_stream_capturing=lambda: True
        ):
            self.refuses(tilec.LaunchError, "give a Python float", compiled, np.float32(2))

    def test_a_numpy_scalar_cannot_give_a_shape(self):
        x = self.random(3)
        compiled = self.compile(lambda extra: KERNELS.block_sums(x, extra))
        self.refuses(Exception, "taken outside the compiled function", compiled, np.int32(1))
        source = "kernel k(x: tensor<f32>[N], a: f32, y: out tensor<f32>[i32(a)]) threads(1) {}"
        kernel = tilec.compile(source).k
        compiled = self.compile(lambda a: kernel(x, a))
        self.refuses(Exception, "a shape depends on it", compiled, np.float32(1))

    def test_errors_keep_their_text(self):
        x = self.random(3)
        self.refuses(Exception, "the rank is 1, not 2", self.compile(lambda: KERNELS.copy(x)))
        self.refuses(
            Exception, "must be given a tensor", self.compile(lambda: KERNELS.fill(1, N=2))
        )
        check = self.compile(lambda x: KERNELS.positive(x), "inductor")
        check(x.abs())
        self.refuses(tilec.LaunchError, "not positive", check, -x.abs())


@unittest.skipUnless(torch.cuda.is_available(), "skipped: no GPU")
class OnCuda(OnCpu):
    device = "cuda"
    backend = "inductor"

    def test_cuda_graphs(self):
        compiled = torch.compile(
            lambda x: softmax(2 * x) + 1, mode="reduce-overhead", fullgraph=True
        )
        for _ in range(4):
            x = self.random(5, 24)
            assert_close(compiled(x), (2 * x).softmax(-1) + 1)
