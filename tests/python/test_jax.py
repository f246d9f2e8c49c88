import contextlib
import functools
import io
import os

import array_cases
import numpy as np
import tilec
from package_test import (
    KERNELS,
    READ_BACK,
    PackageTest,
    example,
    floats,
    library,
    random,
    softmax_of,
)

os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax = library("jax")
from jax.experimental.layout import Format, Layout  # noqa: E402

INCREMENT = """
kernel k(x: tensor<f32>[N], a: f32, y: out tensor<f32>[N]) threads(N) { y[tid()] = x[tid()] + a; }
"""
ENDLESS = """
import signal, subprocess, jax, tilec
k = tilec.compile('''kernel k(x: tensor<i32>[N], y: out tensor<i32>[1]) threads(1) {
  while x[0] == 1 { atomic_store(y[0], 0); }
  y[0] = 1;
}''').k
ends, endless = jax.numpy.zeros(1 << 20, "int32"), jax.numpy.ones(1 << 20, "int32")
# XLA runs a call on a thread of its own if its input is not ready yet.
slowly = jax.jit(lambda x: jax.lax.fori_loop(0, 50, lambda _, v: v[::-1], x))
k(slowly(ends))
signal.signal(signal.SIGINT, signal.default_int_handler)
subprocess.Popen(["sh", "-c", "sleep 1; kill -INT $PPID"])
try: k(slowly(endless))
except KeyboardInterrupt: print(k(ends))
"""
BY_HAND = """
kernel k(x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N) grad back { y[tid()] = 3 * x[tid()]; }
kernel back(x: tensor<f32>[N], y: tensor<f32>[N], d_x: out tensor<f32>[N], d_y: tensor<f32>[N])
    threads(N) { d_x[tid()] = d_y[tid()] * y[tid()]; }
"""


def with_tile(a, b):
    _, sign, cube = KERNELS.powers(KERNELS.product(a, b))
    return KERNELS.product(cube, a) + sign


def with_jax(a, b):
    return (a * b) ** 3 * a + (a * b < 0)


def total(function):
    return lambda *arrays: function(*arrays).sum()


class OnCpu(array_cases.ArrayCases):
    is_mutable = False
    types = [name for name in array_cases.ArrayCases.types if "64" not in name]

    def setUp(self):
        super().setUp()
        self.device = jax.devices("cpu")[-1]

    def array(self, values):
        return jax.device_put(values, self.device)

    def test_a_call_follows_pending_work_and_precedes_later_work(self):
        slowly = jax.jit(lambda x: jax.lax.fori_loop(0, 300, lambda _, v: v[::-1] + 1, x))
        x = self.array(np.zeros(1 << 18, np.float32))
        for turn in range(3):
            self.assert_equal(KERNELS.scale(slowly(x + turn)) + 1, 2 * (300 + turn) + 1)

    def test_a_column_major_array(self):
        values = random(3, 5)
        x = self.array(values)
        x = jax.device_put(x, Format(Layout((1, 0)), x.sharding))
        self.assertEqual(x.format.layout.major_to_minor, (1, 0))
        self.assert_equal(KERNELS.copy(x), values)

    def test_64_bit_outputs_need_jaxs_option(self):
        k = tilec.compile(
            "kernel k(x: tensor<f32>[], y: out tensor<f64>[]) threads(1) { y[] = x[]; }"
        )
        x = self.array(np.float32(3))
        self.refuses(tilec.LaunchError, "jax_enable_x64", k.k, x)
        with jax.enable_x64(True):
            self.assert_equal(k.k(x), np.float64(3))

    def test_what_is_no_single_array_is_refused(self):
        x = self.array(random(4))
        keys = jax.random.split(jax.random.key(0))
        self.refuses(tilec.LaunchError, "no element type for key", KERNELS.scale, keys)
        both = jax.sharding.Mesh(jax.devices("cpu"), "i")
        spread = jax.device_put(x, jax.sharding.NamedSharding(both, jax.P("i")))
        self.refuses(tilec.LaunchError, "is on several", KERNELS.scale, spread)
        elsewhere = jax.device_put(x, jax.devices("cpu")[0])
        self.refuses(tilec.LaunchError, ", but `b` is on", KERNELS.product, x, elsewhere)

    def test_jaxs_debugging_options(self):
        k = tilec.compile(INCREMENT).k
        for option in jax.debug_nans, jax.disable_jit, jax.checking_leaks:
            for device in self.device, jax.devices("cpu")[0]:
                with jax.default_device(device):
                    x = jax.numpy.ones(4)
                with self.subTest(option), option():
                    results = [k(x, 1), k(x, 2)]
                    self.assert_equal(np.stack(results), [[2] * 4, [3] * 4])
                    self.assertEqual(results[0].devices(), {device})

    def test_a_new_scalar_compiles_nothing(self):
        k, x = tilec.compile(INCREMENT).k, self.array(floats([-0.0]))
        k(x, 0.0), k(x, 1), k(x, 2)
        with jax.no_tracing():
            results = [k(x, a).item() for a in (0.5, 3, -0.0, 0.0)]
        self.assertEqual(str(results), "[0.5, 3.0, -0.0, 0.0]")
        self.assertEqual([len(KERNELS.block_sums(x, extra)) for extra in (0, 2)], [1, 3])

    def test_jit(self):
        k = tilec.compile(INCREMENT).k

        @jax.jit
        def work(x):
            square, _, cube = KERNELS.powers(k(k(x, 1), 2))
            return jax.lax.fori_loop(0, 2, lambda _, v: KERNELS.fourth_power(v), cube - 3 * square)

        self.assert_equal(work(self.array(floats([0, -2]))), [0, 2**16])
        self.assert_equal(work(self.array(floats([-2] * 5))), [2**16] * 5)
        x = random(7, 100)
        y = jax.jit(lambda x: example("softmax")(x.T))(self.array(x.T.copy()))
        np.testing.assert_allclose(y, softmax_of(x), rtol=1e-5)

    def test_jit_keeps_prints_asserts_and_errors(self):
        good, bad = self.array(floats([1, 2])), self.array(floats([1, -2]))

        @jax.jit
        def work(x):
            KERNELS.root(x)
            KERNELS.show(x)
            return x + 1

        with contextlib.redirect_stdout(io.StringIO()):
            self.refuses(Exception, "negative", lambda: work(bad).block_until_ready())
        with contextlib.redirect_stdout(io.StringIO()) as output:
            work(good).block_until_ready()
        self.assertEqual(output.getvalue(), "x is 1\nx is 2\n")
        self.refuses(tilec.LaunchError, "too few", jax.jit(lambda x: KERNELS.positive(x[:1])), good)
        self.refuses(tilec.LaunchError, "the rank is 1", jax.jit(lambda x: KERNELS.copy(x)), good)

    def test_jit_gathers_an_array_that_is_on_several_devices(self):
        both = jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "i"), jax.P("i"))
        x = jax.device_put(floats([0, 1, 2, 3]), both)
        self.assert_equal(jax.jit(KERNELS.reverse)(x), [3, 2, 1, 0])
        self.refuses(tilec.LaunchError, "must run on one device", jax.jit(KERNELS.root), x)

    def test_a_traced_scalar_is_refused(self):
        traced = jax.jit(lambda x, extra: KERNELS.block_sums(x, extra))
        self.refuses(TypeError, "make it a static argument", traced, self.array(random(2)), 1)

    def assert_alike(self, transform, *arrays):
        """The same transformation of a kernel, and of JAX's own operations."""
        ours, theirs = (transform(f)(*map(self.array, arrays)) for f in (with_tile, with_jax))
        for got, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)

    def test_grad(self):
        a, b = random(2, 6)
        self.assert_alike(lambda f: jax.value_and_grad(total(f), (0, 1)), a, b)
        self.assert_alike(lambda f: jax.jit(jax.grad(jax.checkpoint(total(f)), 1)), a, b)
        self.assert_alike(jax.jacrev, a, b)
        self.assert_equal(jax.grad(total(KERNELS.scale))(np.ones(2)), [2, 2])

    def test_grad_of_a_pipeline_that_reads_its_outputs(self):
        gradient = jax.grad(lambda x: READ_BACK.shuffled(x)[1].sum())
        self.assert_equal(gradient(self.array(floats([1, 2, 3]))), [2, 4, 6])

    def test_forward_mode_and_second_derivatives(self):
        a, b = random(2, 3)
        self.assert_alike(lambda f: lambda a, b: jax.jvp(f, (a, b), (b, a)), a, b)
        self.assert_alike(lambda f: jax.jit(jax.hessian(total(f))), a, b)
        self.assert_alike(lambda f: jax.grad(total(jax.grad(total(f)))), a, b)
        self.assert_alike(lambda f: jax.jacrev(jax.jacfwd(f)), a, b)
        self.assert_alike(lambda f: jax.jacfwd(jax.jacfwd(f)), a, b)

    def test_grad_through_leading_axes_a_pipeline_and_an_adjoint_by_hand(self):
        x = self.array(random(2, 3, 5))
        ours, theirs = (
            jax.grad(lambda x, f=f: (f(x) ** 2).sum())(x)
            for f in (example("softmax"), jax.nn.softmax)
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
        x = self.array(floats([1, 2]))
        self.assert_equal(jax.grad(total(KERNELS.fourth_power))(x), [4, 32])
        self.assert_equal(jax.jit(jax.grad(total(tilec.compile(BY_HAND).k)))(x), [3, 6])

    def test_attention_saves_values(self):
        def plain(q, k, v):
            return jax.nn.softmax(q @ k.mT / 4) @ v

        tile = functools.partial(example("attention"), BM=4, BN=4)
        q, k, v = (self.array(random(1, 1, 6, 16) * scale) for scale in (1, 2, 3))
        self.assertIn("/backward;", str(jax.make_jaxpr(jax.grad(total(tile)))(q, k, v)))
        for transform in (
            lambda f: jax.grad(total(f)),
            lambda f: jax.grad(total(jax.grad(total(f), 1))),
        ):
            ours, theirs = (transform(f)(q, k, v) for f in (tile, plain))
            np.testing.assert_allclose(ours, theirs, atol=1e-3)

    def test_vmap(self):
        a, b = random(2, 6, 6)
        self.assert_alike(lambda f: jax.vmap(f, (1, 0)), a, b)
        self.assert_alike(lambda f: jax.vmap(jax.vmap(f, (0, None)), (None, 0)), a, b[:2])
        self.assert_alike(lambda f: jax.grad(total(jax.vmap(f, (0, None))), (0, 1)), a, b[0])
        self.assert_alike(lambda f: jax.jit(jax.vmap(jax.grad(total(f)))), a, b)
        self.assert_equal(jax.vmap(KERNELS.reverse)(self.array(a)), a[:, ::-1])

    def test_shard_map(self):
        devices = jax.devices(self.device.platform)
        a, b = random(4 * len(devices)), random(4)
        for kind in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
            mesh = jax.sharding.Mesh(devices, "i", axis_types=kind)
            specs = {"in_specs": (jax.P("i"), jax.P()), "out_specs": jax.P("i")}
            spread = jax.device_put(a, jax.NamedSharding(mesh, jax.P("i")))
            whole = jax.device_put(b, jax.NamedSharding(mesh, jax.P()))
            results = []
            with self.subTest(kind), jax.set_mesh(mesh):
                for f in with_tile, with_jax:
                    mapped = jax.shard_map(f, **specs)
                    both = jax.jit(jax.grad(total(mapped), (0, 1)))(spread, whole)
                    gathered = jax.jit(jax.grad(total(f)))(spread, spread)
                    results.append(np.concatenate([mapped(spread, whole), *both, gathered]))
                np.testing.assert_allclose(results[0], results[1], rtol=1e-4, atol=1e-5)
                each = jax.shard_map(KERNELS.reverse, in_specs=jax.P("i"), out_specs=jax.P("i"))
                self.assert_equal(each(spread), a.reshape(-1, 4)[:, ::-1].ravel())

    def test_a_gradient_by_hand(self):
        square = jax.custom_vjp(lambda x: KERNELS.product(x, x))
        square.defvjp(lambda x: (square(x), x), lambda x, g: (KERNELS.product(2 * x, g),))
        self.assert_equal(jax.grad(lambda x: square(x).sum())(self.array(floats([1, 2]))), [2, 4])


class Interrupts(PackageTest):
    def test_ctrl_c_stops_an_endless_kernel_and_later_calls_work(self):
        for is_asynchronous in "01":
            os.environ.update(JAX_PLATFORMS="cpu", JAX_CPU_ENABLE_ASYNC_DISPATCH=is_asynchronous)
            self.assertEqual(self.python("-B", "-c", ENDLESS), "[1]\n")


class OnCuda(OnCpu):
    def setUp(self):
        super().setUp()
        if jax.default_backend() != "gpu":
            self.skipTest("skipped: no GPU")
        self.device = jax.devices()[0]
