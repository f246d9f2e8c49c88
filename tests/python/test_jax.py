import os

import array_cases
import numpy as np
import tilec
from package_test import KERNELS, library, random

os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax = library("jax")
from jax.experimental.layout import Format, Layout  # noqa: E402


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
        self.refuses(tilec.LaunchError, "outside jit", jax.jit(lambda v: KERNELS.scale(v)), x)
        keys = jax.random.split(jax.random.key(0))
        self.refuses(tilec.LaunchError, "no element type for key", KERNELS.scale, keys)
        both = jax.sharding.Mesh(jax.devices("cpu"), "i")
        spread = jax.device_put(x, jax.sharding.NamedSharding(both, jax.P("i")))
        self.refuses(tilec.LaunchError, "is on several", KERNELS.scale, spread)


class OnCuda(OnCpu):
    def setUp(self):
        super().setUp()
        if jax.default_backend() != "gpu":
            self.skipTest("skipped: no GPU")
        self.device = jax.devices()[0]
