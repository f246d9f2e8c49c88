"""Tangents, the higher derivatives that are made of them, and torch.func."""

import unittest

import tilec
from package_test import KERNELS, PackageTest, example, library

torch = library("torch")
from torch import func  # noqa: E402
from torch.autograd import Function, forward_ad, gradcheck, gradgradcheck  # noqa: E402
from torch.testing import assert_close  # noqa: E402

F = torch.nn.functional

K = tilec.compile("""
import algorithms;

kernel bent(x: tensor<f64>[N], y: out tensor<f64>[N]) threads(N) {
  y[tid()] = sin(x[tid()] * x[tid()]) * x[(tid() + 1) % N];
}

fn gate_slope(x, g) { return g * sigmoid(x); }
fn gate(x) grad gate_slope { return detach(softplus(x)); }
kernel smooth(x: tensor<f64>[N], y: out tensor<f64>[N]) threads(N) {
  let v = x[tid()];
  y[tid()] = silu(v) + gelu(v) + gate(v);
}

// No function has this rule as its gradient, so the Hessian is not symmetric.
fn skewed(a, b) grad skewed_back { return round(a + b); }
fn skewed_back(a, b, g) { return (g * b, g * b); }
kernel altered(x: tensor<f64>[2], y: out tensor<f64>[]) threads(1) {
  y[] = exp(skewed(x[0], x[1])) * detach(x[0]);
}

kernel compact(x: tensor<f64>[N], count: mut tensor<i32>[], y: out tensor<f64>[N]) threads(N) {
  y[atomic_add(count[], 1)] = x[tid()];
}

// The adjoint reads `scale`, but takes no gradient from it.
kernel by_hand(x: tensor<f64>[N], state: mut tensor<f64>[N], y: out tensor<f64>[N],
               scale: out tensor<f64>[N]) threads(N) grad back {
  let i = tid();
  scale[i] = cos(x[i]);
  y[i] = detach(exp(sin(x[i])));
  state[i] *= x[i] * x[i];
}
kernel back(x: tensor<f64>[N], state: tensor<f64>[N], y: tensor<f64>[N], scale: tensor<f64>[N],
            d_x: out tensor<f64>[N], d_state: mut tensor<f64>[N], d_y: tensor<f64>[N],
            d_scale: tensor<f64>[N]) threads(N) {
  let i = tid();
  d_x[i] = d_y[i] * y[i] * scale[i] + 2 * d_state[i] * state[i] * x[i];
  d_state[i] *= x[i] * x[i];
}

kernel scatter_max(x: tensor<f64>[N], top: mut tensor<f64>[2]) threads(N) {
  atomic_max(top[tid() % 2], sin(x[tid()]));
}
pipeline mixed(x: tensor<f64>[N], top: mut tensor<f64>[2]) {
  let (y, sums) = (scratch(f64, [N]), scratch(f64, [N]));
  launch by_hand(x, zeroed(f64, [N]), y, scratch(f64, [N]));
  launch device_scan(y, sums);
  launch scatter_max(sums, top);
}
""")


def bent(x):
    return (x * x).sin() * x.roll(-1)


class Skewed(Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(b)
        return (a + b).round()

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0], g * ctx.saved_tensors[0]


class OnCpu(PackageTest):
    device = "cpu"

    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def random(self, *shape, leaf=False):
        return torch.randn(shape, dtype=torch.float64, device=self.device, requires_grad=leaf)

    def check_to_second_order(self, function, *inputs):
        gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
        gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)

    def test_dual_tensors(self):
        x, v = self.random(3), self.random(3)
        with forward_ad.dual_level():
            square, sign, cube = KERNELS.powers(forward_ad.make_dual(x, v))
            tangents = [forward_ad.unpack_dual(y).tangent for y in (square, sign, cube)]
        assert_close(tangents, [2 * x * v, None, 3 * x * x * v])

    def test_dual_tensors_inside_a_compiled_function(self):
        @torch.compile(backend="aot_eager", fullgraph=True)
        def tangent(x, v):
            with forward_ad.dual_level():
                return forward_ad.unpack_dual(KERNELS.powers(forward_ad.make_dual(x, v))[0]).tangent

        x, v = self.random(3), self.random(3)
        assert_close(tangent(x, v), 2 * x * v)

    def test_rows_of_any_length_and_leading_axes(self):
        def work(x):
            return example("softmax")(x.float())

        x, v = self.random(2, 3, 5), self.random(2, 3, 5)
        assert_close(
            func.jvp(work, (x,), (v,)), func.jvp(lambda x: x.float().softmax(-1), (x,), (v,))
        )

    def test_a_pipeline_to_second_order(self):
        self.check_to_second_order(KERNELS.fourth_power, self.random(3, leaf=True))

    def test_written_tensors_to_second_order(self):
        def work(x, state, rest):
            state, rest = state.clone(), rest.clone()
            KERNELS.grow(x, state, rest[1:])
            return state, rest

        self.check_to_second_order(work, *(self.random(n, leaf=True) for n in (2, 2, 3)))

    def test_every_order_of_the_modes(self):
        """At a minimum and at x = 0, first derivatives are zero and second ones are not."""
        x = self.random(3) * torch.arange(3, device=self.device)
        ours, theirs = (
            lambda x, f=f: (f(x) - bent(x.detach())).square().sum() + f(x).sum()
            for f in (K.bent, bent)
        )
        expected = func.hessian(theirs)(x)
        for outer in func.jacfwd, func.jacrev:
            for inner in func.jacfwd, func.jacrev:
                with self.subTest(outer=outer.__name__, inner=inner.__name__):
                    assert_close(outer(inner(ours))(x), expected)
        v = self.random(3)
        assert_close(torch.autograd.functional.hvp(ours, x, v)[1], expected @ v)

    def test_a_third_derivative(self):
        def third(f):
            y = f(x := torch.arange(3.0, dtype=torch.float64, device=self.device).requires_grad_())
            for _ in range(3):
                (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
            return y

        assert_close(third(K.bent), third(bent))

    def test_rules_have_second_derivatives_at_zero(self):
        x = torch.tensor([-2, 0, 1], dtype=torch.float64, device=self.device)
        ours, theirs = K.smooth, lambda x: F.silu(x) + F.gelu(x) + F.softplus(x)
        assert_close(
            *(func.jacrev(func.grad(lambda x, f=f: f(x).sum()))(x) for f in (ours, theirs))
        )

    def test_altered_gradients_are_differentiated_as_pytorch_does(self):
        x = self.random(2)
        expected = torch.autograd.functional.hessian(
            lambda x: Skewed.apply(*x).exp() * x[0].detach(), x
        )
        self.assertFalse(torch.allclose(expected, expected.T))
        assert_close(torch.autograd.functional.hessian(K.altered, x), expected)
        assert_close(func.hessian(K.altered)(x), expected)

    def test_what_has_no_tangent(self):
        def tangent(f, x):
            return func.jvp(f, (x,), (x,))

        count = torch.zeros((), dtype=torch.int32, device=self.device)
        compact = lambda x: K.compact(x, count.clone())  # noqa: E731
        self.refuses(tilec.CompileError, "may give other values", tangent, compact, self.random(3))

    def test_a_written_adjoint_to_second_order(self):
        def work(x, state):
            state = state.clone()
            return K.by_hand(x, state)[0], state

        self.check_to_second_order(work, self.random(3, leaf=True), self.random(3, leaf=True))

    def test_a_written_adjoint_gives_the_hessian_of_a_solution(self):
        def solved(time):
            angle = time
            for _ in range(12):
                angle = angle - (angle - 0.3 * angle.sin() - time) / (1 - 0.3 * angle.cos())
            return angle

        time = self.random(2)
        ours = lambda time: example("kepler")(time, torch.full_like(time, 0.3))  # noqa: E731
        assert_close(*(func.jacfwd(func.jacfwd(f))(time) for f in (ours, solved)))

    def test_a_pipeline_of_rules_to_second_order(self):
        def work(x):
            K.mixed(x, top := x.new_full([2], -2))
            return top

        gradgradcheck(work, self.random(3, leaf=True), fast_mode=True)

    def test_vmap(self):
        a, b = self.random(2, 4, 3), self.random(3)
        assert_close(torch.vmap(KERNELS.product, (0, None))(a[0], b), a[0] * b)
        assert_close(torch.vmap(KERNELS.product, (1, 0), 1)(a[0].T, a[1]), (a[0] * a[1]).T)
        assert_close(torch.vmap(torch.vmap(KERNELS.total))(a), a.sum(-1))
        assert_close(torch.vmap(KERNELS.product, (0, None))(a[0, :0], b), a[0, :0])
        gradcheck(
            torch.vmap(KERNELS.product, (0, None)), (a[0].requires_grad_(), b.requires_grad_())
        )

    def test_vmap_writes_in_place(self):
        x, state = self.random(3), self.random(2, 3)
        expected = state * x, state * state
        before = torch.vmap(KERNELS.grow, (None, 0))(x, state)
        assert_close((state, before), expected)
        rows = torch.zeros(2, 3, device=self.device)
        torch.vmap(lambda row: KERNELS.write_then_read(row, row))(rows)
        assert_close(rows, torch.full_like(rows, 6))
        self.refuses(RuntimeError, "vmap: inplace", torch.vmap(KERNELS.grow, (0, None)), state, x)

    def test_gradients_for_each_example(self):
        def loss(product):
            return lambda weight, x: product(weight, x).square().sum()

        weight, x = self.random(3), self.random(4, 3)
        ours, theirs = (
            torch.vmap(func.grad(loss(f)), (None, 0)) for f in (KERNELS.product, torch.mul)
        )
        assert_close(ours(weight, x), theirs(weight, x))
        compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
        assert_close(compiled(weight, x), theirs(weight, x))

    def test_vjp_and_functionalize(self):
        x, g = self.random(3), self.random(3)
        assert_close(*(func.vjp(f, x)[1](g) for f in (K.bent, bent)))
        assert_close(func.functionalize(K.bent)(x), bent(x))
        assert_close(func.functionalize(lambda x: K.bent(x[1:]))(x.detach()), bent(x[1:]))


@unittest.skipUnless(torch.cuda.is_available(), "skipped: no GPU")
class OnCuda(OnCpu):
    device = "cuda"
