"""The prelude's functions and their gradients against NumPy, in each float type and at its ends."""

import math
import re
from collections import Counter
from typing import Any

import numpy as np
from device_test import DeviceTest
from float_types import FORMATS, extremes, largest, rounded, spacing
from numpy.testing import assert_allclose, assert_array_equal
from test_generated_code import CodeTest, softmax

# Row i of y is use i of row i of a, b and c.
ELEMENTWISE = """\
kernel elementwise<T>(a: tensor<T>[R, N], b: tensor<T>[R, N], c: tensor<T>[R, N],
                      y: out tensor<T>[R, N]) blocks(cdiv(N, 64)) {{
  let at = 64 * tid();
  let apply = |row, f| {{
    let part = |x| load(x[row, at +: 64]);
    store(y[row, at +: 64], f(part(a), part(b), part(c)));
  }};
  {uses}
}}
"""

erfc = np.vectorize(math.erfc)


@np.vectorize
def lgamma(x):
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return np.inf


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def times(x, factor):
    """With the limit that the activations have where x is infinite."""
    return np.where(factor == 0, np.copysign(0, x), x * factor)


def gelu_argument(x):
    return 2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)


def tanh_gelu_slope(x):
    inner = 2 * np.sqrt(2 / np.pi) * (1 + 3 * 0.044715 * x * x)
    high, low = sigmoid(gelu_argument(x)), sigmoid(-gelu_argument(x))
    return high + times(x * inner, high * low)


def normal_share(x):
    return erfc(-x / np.sqrt(2)) / 2


# Each use has its value and its slope.
UNARY: dict[str, tuple[Any, Any]] = {
    "relu(a)": (lambda x: np.maximum(x, 0) + 0.0, lambda x: np.where(x <= 0, 0.0, 1.0)),
    "gelu(a)": (
        lambda x: times(x, normal_share(x)),
        lambda x: normal_share(x) + times(x, np.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
    ),
    "gelu(a, approximate = true)": (lambda x: times(x, sigmoid(gelu_argument(x))), tanh_gelu_slope),
    "sigmoid(a)": (sigmoid, lambda x: sigmoid(x) * sigmoid(-x)),
    "silu(a)": (
        lambda x: times(x, sigmoid(x)),
        lambda x: sigmoid(x) + times(x, sigmoid(x) * sigmoid(-x)),
    ),
    "softplus(a)": (lambda x: np.logaddexp(0, x), sigmoid),
    "softplus(a, beta = 4)": (
        lambda x: np.where(x > 1e3, x, np.logaddexp(0, 4 * x) / 4),
        lambda x: sigmoid(4 * x),
    ),
    "fast_sigmoid(a)": (sigmoid, lambda x: sigmoid(x) * sigmoid(-x)),
    "cbrt(a)": (np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2)),
    "erfc(a)": (erfc, lambda x: -2 / np.sqrt(np.pi) * np.exp(-x * x)),
    "lgamma(a)": (lgamma, None),
}


def samples(name):
    ordinary = np.random.default_rng(1).normal(size=60) * np.repeat([0.01, 1, 5], 20)
    return rounded(name, np.concatenate([extremes(name), ordinary, [-89, -20, 20, 89, -700, 700]]))


def on_rows(uses, outputs, columns):
    """A kernel whose outputs y0, y1, ... are those uses of the tile t."""
    parameters = ", ".join(f"y{i}: out tensor<{kind}" for i, kind in enumerate(outputs))
    stores = " ".join(f"store(y{i}, {use});" for i, use in enumerate(uses))
    return f"""fn values(pair) {{ let (v, _) = pair; return v; }}
        fn positions(pair) {{ let (_, p) = pair; return p; }}
        kernel rows<T>(x: tensor<T>{columns}, {parameters}) blocks(1) {{
          let t = load(x); {stores} }}"""


class OnCpu(DeviceTest):
    def setUp(self):
        super().setUp()
        self.enterContext(np.errstate(all="ignore"))

    def elementwise(self, name, uses, a, b=0.0, c=0.0, outputs=("y",)):
        lines = " ".join(f"apply({i}, |a, b, c| {use});" for i, use in enumerate(uses))
        inputs = {k: np.zeros((len(uses), len(a))) for k in "abc"}
        for key, values in zip("abc", (a, b, c), strict=True):
            inputs[key][:] = values
        options = [f"-DT={name}", *([] if "y" in outputs else ["--grad"])]
        return self.results(ELEMENTWISE.format(uses=lines), outputs, *options, **inputs)

    def rows(self, name, x, uses):
        """Each use comes with its element type and what it must give."""
        kinds = [f"{kind}>{list(np.shape(wanted))}" for kind, wanted in uses.values()]
        outputs = [f"y{i}" for i in range(len(uses))]
        got = self.results(on_rows(uses, kinds, list(x.shape)), outputs, f"-DT={name}", x=x)
        return zip(uses, got, (wanted for _, wanted in uses.values()), strict=True)

    def assert_near(self, name, got, exact, units=8, slack=0.0):
        """Within units in the last place of the type that it computes in, and one rounding."""
        wide = "f64" if name == "f64" else "f32"
        wanted = rounded(name, exact)
        allowed = units * spacing(wide, exact) + spacing(name, exact) * (name != wide) + slack
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        wrong = ~same & ~(np.abs(got - exact) <= allowed)
        self.assertFalse(wrong.any(), f"{np.argwhere(wrong).T}: {got[wrong]} for {wanted[wrong]}")

    def test_functions_of_one_float(self):
        for name in FORMATS:
            x = samples(name)
            (results,) = self.elementwise(name, UNARY, x)
            for (use, (reference, _)), got in zip(UNARY.items(), results, strict=True):
                with self.subTest(use, type=name):
                    exact = reference(x)
                    self.assert_near(name, got, exact, slack=self.slack(name, use, x, exact))
                    assert_array_equal(np.signbit(got[x == 0]), np.signbit(exact[x == 0]))

    def slack(self, name, use, x, exact):
        wide = "f64" if name == "f64" else "f32"
        unit, near = spacing(wide, 1.0), np.minimum(np.abs(x), 1000)
        if use.startswith("gelu"):
            return 4 * unit * np.minimum(near, 40)
        if use.startswith("fast"):
            return 2e-5 * np.abs(exact) + 2e-38
        if use.startswith("lgamma"):
            return 16 * unit
        # An exponential is as far off as its argument, and may be subnormal.
        return near * (4 * spacing(wide, exact) + spacing(wide, 0.0))

    def test_their_slopes(self):
        uses = {use: slope for use, (_, slope) in UNARY.items() if slope}
        for name in FORMATS:
            x = samples(name)
            x = x[~np.isnan(x)]
            unit = spacing("f64" if name == "f64" else "f32", 1.0)
            (results,) = self.elementwise(name, uses, x, outputs=["d_a"])
            for (use, slope), got in zip(uses.items(), results, strict=True):
                with self.subTest(use, type=name):
                    slack = 1e-5 if use.startswith("fast") else 16 * unit
                    self.assert_near(name, got, slope(x), slack=slack)

    def test_the_slope_of_lgamma(self):
        gamma, log4 = np.euler_gamma, np.log(4)
        known = {1: -gamma, 0.5: -gamma - log4, -0.5: 2 - gamma - log4, 2.0**100: 50 * log4}
        known[0.25] = -gamma - np.pi / 2 - 1.5 * log4
        known[-2.75] = known[0.25] + 1 / 0.75 + 1 / 1.75 + 1 / 2.75
        known[30] = math.fsum(1 / k for k in range(1, 30)) - gamma
        known |= {2.0**-100: -(2.0**100), 0: -np.inf, -3: np.nan, np.inf: np.inf}
        for name, tolerance in ("f32", 2e-6), ("f64", 4e-15):
            (got,) = self.elementwise(name, ["lgamma(a)"], list(known), outputs=["d_a"])
            assert_allclose(got[0], np.array([*known.values()]), rtol=tolerance, atol=tolerance)

    def test_hypot_and_copysign(self):
        for name in FORMATS:
            with self.subTest(name):
                a, b = (grid.ravel() for grid in np.meshgrid(*2 * [samples(name)[:40]]))
                uses = ["hypot(a, b)", "copysign(a, b)"]
                ((length, signed),) = self.elementwise(name, uses, a, b)
                self.assert_near(name, length, np.hypot(a, b), units=2)
                assert_array_equal(signed, np.copysign(a, b))
                numbers = ~np.isnan(a + 0 * np.sign(b))
                assert_array_equal(np.signbit(signed[numbers]), np.signbit(b[numbers]))

    def test_the_slopes_of_hypot(self):
        for name in FORMATS:
            tiny, huge = spacing(name, 0.0), 2.0 ** (FORMATS[name][2] - 1)
            a, b = [3 * tiny, -3 * huge, 0, np.inf], [4 * tiny, huge * 2.25, 0, 1]
            d_a, d_b = self.elementwise(name, ["hypot(a, b)"], a, b, outputs=["d_a", "d_b"])
            self.assert_near(name, d_a[0], np.array([0.6, -0.8, 0, 1]))
            self.assert_near(name, d_b[0], np.array([0.8, 0.6, 0, 0]))

    def test_lerp(self):
        for name in FORMATS:
            top = largest(name)
            cases = [(1000, 0.001, 1, 0.001), (0.001, 1000, 0, 0.001), (0.1, 0.1, 0.3, 0.1)]
            cases += [(-top, top, 0.5, 0), (-top, top, 1, top), (np.inf, 1, 0.75, np.inf)]
            cases += [(2, 4, 0.25, 2.5), (2, 4, -1, 0), (2, 4, 3, 8), (1, 2, np.nan, np.nan)]
            a, b, c, wanted = rounded(name, cases).T
            assert_array_equal(self.elementwise(name, ["lerp(a, b, c)"], a, b, c)[0][0], wanted)

    def test_mul_high(self):
        source = """kernel high<T>(a: tensor<T>[N], b: tensor<T>[N], y: out tensor<T>[N])
            threads(N) { y[tid()] = mul_high(a[tid()], b[tid()]); }"""
        for kind in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]:
            limits = np.iinfo(kind)
            some = np.random.default_rng(2).integers(limits.min, limits.max, 6, kind)
            values = np.concatenate([some, np.array([limits.min, limits.max, 0, 1], kind)])
            a, b = (grid.ravel() for grid in np.meshgrid(values, values))
            wanted = [int(p) * int(q) >> limits.bits for p, q in zip(a, b, strict=True)]
            self.assertEqual(self.results(source, "y", a=a, b=b)[0].tolist(), wanted)

    def test_softmax_logsumexp_and_variance(self):
        for name in FORMATS:
            wide, top = "f64" if name == "f64" else "f32", largest(name)
            x = np.random.default_rng(3).normal(size=(10, 37)) * 3
            x[1], x[2, ::2], x[3, 5], x[4, 6] = -np.inf, -np.inf, np.inf, np.nan
            x[5], x[6], x[7, 0], x[7, 1], x[8] = top, -top, top, -top, x[8] + 1000
            x[9] *= np.sqrt(top) / 8  # The sum of the squares is past the type's range.
            x = rounded(name, x)
            powers = np.exp(x - x.max(1, keepdims=True))
            spread = ((x / 64 - x[:, :1] / 64) / 64).var(1) * 64.0**4
            spread[7] = top * (top / 37 * 2)
            plain = x[[0, 8]]
            columns = np.exp(plain - plain.max(0))
            two = "t[8 * arange(2)]"
            uses = {
                "softmax(t)": (name, powers / powers.sum(1, keepdims=True)),
                "logsumexp(t, axis = 1)": (wide, np.logaddexp.reduce(x, 1)),
                "variance(t, axis = -1)": (wide, spread),
                f"softmax({two}, axis = 0)": (name, columns / columns.sum(0)),
                f"logsumexp({two})": (wide, np.logaddexp.reduce(plain, None)),
                f"logsumexp({two}, axis = 0, keepdims = true)": (wide, [np.logaddexp(*plain)]),
                f"variance({two}, correction = 1)": (wide, plain.var(ddof=1)),
                f"variance({two}, axis = 0, keepdims = true)": (wide, plain.var(0, keepdims=True)),
            }
            for use, got, wanted in self.rows(name, x, uses):
                with self.subTest(use, type=name):
                    self.assert_near(uses[use][0], got, np.array(wanted), units=32)

    def test_a_row_that_is_all_masked_spoils_no_gradient(self):
        source = """kernel masked(x: tensor<f32>[2, 2], y: out tensor<f32>[2]) blocks(1) {
          let v = where(indices([2, 2], 0) == 0, load(x), -inf);
          store(y, where(arange(2) == 0, logsumexp(v, axis = 1) + softmax(v)[:, 0], 0)); }"""
        (d_x,) = self.results(source, ["d_x"], "--grad", x=np.ones((2, 2), "f4"))
        assert_allclose(d_x, np.array([[0.75, 0.25], [0, 0]]), rtol=1e-6)

    def test_cumprod(self):
        x = np.random.default_rng(4).choice([-2, -1, 1, 1, 2], (3, 20)).astype("f8")
        x[1, 7] = 0
        for name, wide in ("f16", "f32"), ("f64", "f64"), ("i8", "i32"):
            before = np.cumprod(np.c_[np.ones(3), x[:, :-1]], 1)
            after = np.cumprod(np.c_[np.ones(3), x[:, :0:-1]], 1)[:, ::-1]
            uses = {
                "cumprod(t)": (wide, np.cumprod(x, 1)),
                "cumprod(t, axis = 0)": (wide, np.cumprod(x, 0)),
                "cumprod(t, exclusive = true)": (wide, before),
                "cumprod(t, exclusive = true, reverse = true)": (wide, after),
            }
            for use, got, wanted in self.rows(name, x, uses):
                assert_array_equal(got, wanted, f"{use} of {name}")

    def test_topk(self):
        random = np.random.default_rng(5)
        pools = {name: extremes(name) for name in FORMATS} | {"bool": np.array([False, True])}
        for name, kind in ("i8", "i1"), ("i32", "i4"), ("u32", "u4"), ("u64", "u8"):
            pools[name] = np.array([np.iinfo(kind).min, np.iinfo(kind).max, 0, 1, 5], kind)
        for name, pool in pools.items():
            x = random.choice(pool, (3, 21))
            x[2] = pool[-2]
            ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # NaN has the last.
            ranks = 2 * ranks - ((x == 0) & np.signbit(x))
            uses = {}
            # The first three take a reduction for each value, and the last a sort.
            for k, axis, best in (5, 1, "true"), (12, 1, "false"), (2, 0, "true"), (21, 1, "true"):
                order = np.argsort(-ranks if best == "true" else ranks, axis, kind="stable")
                order = order.take(range(k), axis)
                call = f"topk(t, {k}, axis = {axis}, largest = {best})"
                uses[f"positions({call})"] = ("i32", order)
                if k == 5:
                    uses[f"values({call})"] = (name, np.take_along_axis(x, order, axis))
            for use, got, wanted in self.rows(name, x, uses):
                assert_array_equal(got, wanted, f"{use} of {name}")

    def test_histogram(self):
        whole = np.random.default_rng(6).integers(-3, 12, (9, 31))
        whole[0, :2] = 1 << 32, -(1 << 32)
        inside = whole[(whole >= 0) & (whole < 10)]
        uses = {
            "histogram(t, 10)": ("i32", np.bincount(inside)),
            "histogram(t, 10, weight = f32(t))": ("f32", np.bincount(inside, inside)),
            "histogram(t, 4, range = (-1, 9))": ("i32", np.histogram(whole, 4, (-1, 9))[0]),
        }
        for use, got, wanted in self.rows("i64", whole, uses):
            assert_array_equal(got, wanted, use)
        for name in FORMATS:
            x, top = np.concatenate([samples(name), np.arange(101)]), float(largest(name))
            numbers = x[np.isfinite(x)]
            quarters = np.histogram(numbers[np.abs(numbers) > 1] / 4, 3, (-top / 4, top / 4))[0]
            quarters[1] += np.count_nonzero(np.abs(numbers) <= 1)
            uses = {
                "histogram(t, 100, range = (0, 100))": ("i32", np.histogram(x, 100, (0, 100))[0]),
                f"histogram(t, 3, range = (-f64({top!r}), f64({top!r})))": ("i32", quarters),
            }
            for use, got, wanted in self.rows(name, x, uses):
                assert_array_equal(got, wanted, f"{use} of {name}")


class OnCpuAsSm90a(OnCpu):
    options = ("--arch", "sm_90a")


class Code(CodeTest):
    def test_softmax_costs_what_the_example_does(self):
        source = """kernel softmax<T: float, N>(x: tensor<T>[M, N], y: out tensor<T>[M, N])
          blocks(M) { store(y[tid()], softmax(load(x[tid()]))); }"""
        example, *defines = softmax(4096)
        library, written = (
            Counter(re.findall(r"^\t([a-z][\w.]+)", self.fast_entry([path, *defines]), re.M))
            for path in [self.write("k.tile", source), example]
        )
        self.assertIn("ex2.approx.ftz.f32", written)
        self.assertEqual(library, written)

    def test_topk_takes_a_row_that_is_longer_than_shared_memory(self):
        source = """kernel best(x: tensor<f32>[M, 50257], y: out tensor<f32>[M, 8]) blocks(M) {
          let (values, _) = topk(load(x[tid()]), 8); store(y[tid()], values); }"""
        self.assertIn(".entry", self.ptx([self.write("k.tile", source)], "sm_75"))


class OnCuda(OnCpu):
    device = "cuda"
