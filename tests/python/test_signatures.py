"""Run-time rows, leading axes, optional tensors, structs and `each`, with each library."""

import unittest
from types import SimpleNamespace
from unittest import mock

import numpy as np
import tilec
from numpy.testing import assert_allclose, assert_array_equal
from package_test import PackageTest, example, library

torch = library("torch")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.nn.functional import layer_norm  # noqa: E402
from torch.testing import assert_close  # noqa: E402

softmax, layernorm = example("softmax"), example("layernorm")
KERNELS = tilec.compile("""
kernel step(g: tensor<f32>[N], p: mut tensor<f32>[N], rate: f32) blocks(cdiv(N, 256)) {
  let part = |x| x[256 * tid() +: 256];
  store(part(p), load(part(p)) - rate * load(part(g)));
}
kernel add_to(x: tensor<f32>[...M, N], y: mut tensor<f32>[...M, N], total: out tensor<f32>[...M],
              first: out tensor<f32>[...M]) blocks(M) {
  let v = load(x[tid()]) + load(y[tid()]);
  store(y[tid()], v);
  total[tid()] = sum(v);
  first[tid()] = x[tid(), 0];
}
kernel every_other(y: out tensor<f32>[N]) threads(N) { y[::2][tid()] = 1; }
struct Bodies<N> { x: tensor<f32>[N, 2], mass: tensor<f32>[N] }
kernel weigh(now: Bodies<N>, by: f32, next: out Bodies<N>) threads(N) {
  let body = read(now[tid()]);
  next[tid()] = body.mass * by * body;
}
""")


class WithNumpyAndJax(PackageTest):
    def test_leading_axes_that_must_be_copied(self):
        x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
        y = np.ones((3, 2, 4), np.float32).transpose(1, 0, 2)
        total, first = KERNELS.add_to(x, y)
        assert_array_equal(y, x + 1)
        assert_array_equal(total, (x + 1).sum(-1))
        assert_array_equal(first, x[..., 0])
        with self.assertRaisesRegex(tilec.LaunchError, r"but ...M is \[2, 3\], from `x`"):
            KERNELS.add_to(x, y.reshape(6, 4))

    def test_copies_for_leading_axes_hide_no_overlap(self):
        for of in np.asarray, torch.from_numpy:
            x, y = (of(np.ones(shape, np.float32)) for shape in [(2, 2, 4), (2, 3, 4)])
            with self.assertRaisesRegex(tilec.LaunchError, "`y` and `total` overlap"):
                KERNELS.add_to(x, y[:, :2], y[:, 1:, 0])
            with self.assertRaisesRegex(tilec.LaunchError, "`y` and `y` overlap"):
                KERNELS.add_to.each(x, [y[:, :2], y[:, 1:]])
            KERNELS.add_to(x[:, :, :3], y[:, :2, :3], y[:, :2, 3])
            assert_array_equal(y[0], [[2, 2, 2, 6], [2, 2, 2, 6], [1, 1, 1, 1]])
        repeated = np.lib.stride_tricks.as_strided(np.ones(8, np.float32), (2, 2, 4), (0, 16, 4))
        with self.assertRaisesRegex(tilec.LaunchError, "share memory"):
            KERNELS.add_to(repeated.copy(), repeated)

    def test_a_long_list_of_copies_is_not_compared_pair_by_pair(self):
        x, ys = np.ones((2, 3, 4), np.float32), np.zeros((50, 3, 2, 4), np.float32)
        copied = list(ys.transpose(0, 2, 1, 3)[:, ::-1])
        native = tilec._native
        with mock.patch.object(native, "share_elements", wraps=native.share_elements) as compare:
            KERNELS.add_to.each(x, copied)
        self.assertLessEqual(compare.call_count, len(ys))
        assert_array_equal(ys, 1)
        with self.assertRaisesRegex(tilec.LaunchError, "`y` and `y` overlap"):
            KERNELS.add_to.each(x, [*copied, copied[20][::-1]])

    def test_each_gives_a_list_for_each_output(self):
        xs = [np.ones((2, 3), np.float32), np.ones(5, np.float32)]
        totals, firsts = KERNELS.add_to.each(xs, y=[x.copy() for x in xs])
        self.assertEqual([total.tolist() for total in totals], [[6, 6], 10])
        self.assertEqual([first.shape for first in firsts], [(2,), ()])
        self.assertEqual(softmax.each([]), [])
        with self.assertRaisesRegex(tilec.LaunchError, "`x` has 2 arrays, but `y` has 1"):
            KERNELS.add_to.each(xs, xs[:1])

    def test_a_slice_with_a_step_leaves_zeros(self):
        for _ in range(3):
            np.full(9, 7, np.float32)  # Memory that the output may get next.
            assert_array_equal(KERNELS.every_other(N=9), [1, 0] * 4 + [1])

    def test_jax(self):
        jax = library("jax")
        x, weight = jax.numpy.arange(12.0).reshape(2, 2, 3), jax.numpy.ones(3)
        plain = jax.jit(lambda x: layernorm(x, weight))(x)
        assert_allclose(plain, np.broadcast_to([-1.22474, 0, 1.22474], x.shape), atol=1e-4)
        assert_allclose(layernorm.each([x], weight, weight)[0], plain + 1, atol=1e-6)


class OnCpu(PackageTest):
    device = "cpu"

    def random(self, *shape):
        return torch.randn(shape, device=self.device, requires_grad=True)

    def test_gradients_at_several_lengths(self):
        for shape in (5,), (2, 3, 6), (1, 1, 2, 1, 1, 2, 5):
            x, weight, bias = self.random(*shape), self.random(shape[-1]), self.random(shape[-1])
            for given in (x, weight), (x, weight, bias):
                ours, theirs = layernorm(*given), layer_norm(x, shape[-1:], *given[1:])
                assert_close(ours, theirs)
                gradients = (torch.autograd.grad((y * y * y).sum(), given) for y in (ours, theirs))
                assert_close(*gradients, atol=1e-3, rtol=1e-3)

    def test_structs(self):
        x, mass = self.random(3, 2), self.random(3)
        compiled = torch.compile(KERNELS.weigh, backend="aot_eager", fullgraph=True)
        for weigh in KERNELS.weigh, compiled:
            for now in {"x": x, "mass": mass}, SimpleNamespace(x=x, mass=mass):
                result = weigh(now, 2)
                assert_close(result, {"x": 2 * mass[:, None] * x, "mass": 2 * mass * mass})
                assert_close(torch.autograd.grad(result["x"].sum(), mass)[0], 2 * x.sum(1))
        assert_close(KERNELS.weigh.each([now, now], 2), [result, result])
        with self.assertRaisesRegex(TypeError, "now.mass"):
            KERNELS.weigh({"x": x}, 2)

    def test_a_struct_may_lack_fields_but_not_misname_them(self):
        weigh, ones = KERNELS.weigh, torch.ones(3, device=self.device)
        now, mass = {"x": ones[:, None].repeat(1, 2), "mass": ones, "colour": "red"}, 0 * ones
        compiled = torch.compile(weigh, backend="aot_eager", fullgraph=True)
        for call, by in (weigh, 2), (compiled, 3):
            assert_close(call(now, by, {"mass": mass})["x"], by * now["x"])
            assert_close(mass, by * ones)
        assert_close(weigh.grad(now, 2, d_next={"mass": ones})["mass"], 4 * ones)
        stray = "has no field `m`; it has (x, mass)"
        self.refuses(TypeError, stray, weigh, now, 2, {"m": mass})
        self.refuses(TypeError, stray, weigh.grad, now, 2, d_next={"x": now["x"], "m": ones})
        self.refuses(TypeError, stray, weigh.tangent, now, 2, t_now={"x": now["x"], "m": ones})
        self.refuses(TypeError, "fields (x, mass), not tuple", weigh, now, 2, (now["x"], mass))

    def test_one_graph_serves_every_row_length(self):
        torch.compiler.reset()
        graphs = CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(lambda x: softmax(x), backend=graphs, fullgraph=True, dynamic=True)
        for n in range(4, 16):
            x = self.random(2, 3, n)
            y, wanted = compiled(x), x.softmax(-1)
            assert_close(y, wanted)
            assert_close(*(torch.autograd.grad(z[..., 0].sum(), x) for z in (y, wanted)))
        self.assertEqual(graphs.frame_count, 1)

    def test_each_is_an_optimizers_step(self):
        weights = [self.random(i * i % 1000) for i in range(200)]
        gradients = [torch.ones_like(weight) for weight in weights]
        wanted = [weight.detach() - 1 for weight in weights]
        step = torch.compile(KERNELS.step.each, backend="aot_eager", fullgraph=True)
        with torch.no_grad():
            self.assertIsNone(KERNELS.step.each(gradients, weights, 0.5))
            KERNELS.step.each(gradients[3:], weights[3:], rate=0.5)
            step(gradients[:3], weights[:3], 0.5)
            assert_close(weights, wanted)
            with self.assertRaisesRegex(tilec.LaunchError, "have no order"):
                KERNELS.step.each(gradients[5], [weights[5], weights[5]], 1.0)


@unittest.skipUnless(torch.cuda.is_available(), "skipped: no GPU")
class OnCuda(OnCpu):
    device = "cuda"
