"""What must hold for the arrays of every library, on every device."""

import contextlib
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tilec
from package_test import KERNELS, PackageTest, example, floats, library, random, softmax_of


class ArrayCases(PackageTest):
    is_mutable = True
    narrow_types: tuple[str, ...] = "bfloat16", "float8_e4m3fn", "float8_e5m2"
    types = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()

    def array(self, values):
        raise NotImplementedError

    def values(self, array):
        return np.asarray(array)

    def narrow(self, array, name):
        return array.astype(getattr(library("ml_dtypes"), name))

    def assert_equal(self, array, expected):
        np.testing.assert_array_equal(self.values(array), expected)

    def test_softmax_gives_the_callers_kind(self):
        x = self.array(random(7, 100))
        y = example("softmax")(x)
        self.assertEqual((type(y), y.dtype, y.device), (type(x), x.dtype, x.device))
        np.testing.assert_allclose(self.values(y), softmax_of(self.values(x)), rtol=1e-5)

    def test_every_element_type(self):
        for name in self.types:
            with self.subTest(name):
                values = np.arange(-3, 3).reshape(2, 3).astype(name)
                y = self.values(KERNELS.copy(self.array(values)))
                np.testing.assert_array_equal(y, values, strict=True)

    def test_narrow_floats(self):
        values = floats([0.5, -3, 14, 96])
        for name in self.narrow_types:
            with self.subTest(name):
                x = self.narrow(self.array(values), name)
                self.assert_equal(KERNELS.widen(x), values)
                y = KERNELS.copy(x.reshape(2, 2))
                self.assertEqual(y.dtype, x.dtype)
                self.assert_equal(KERNELS.widen(y.reshape(4)), values)

    def test_strides_and_alignment_change_between_calls(self):
        values = random(12, 41)
        x = self.array(values)
        views = [lambda a: a[:, :40], lambda a: a[:, 1:], lambda a: a[::3, ::2], lambda a: a.T]
        for view in views * 2:
            self.assert_equal(KERNELS.copy(view(x)), view(values))

    def test_no_elements_and_no_axes(self):
        self.assertEqual(KERNELS.copy(self.array(random(0, 3))).shape, (0, 3))
        sums = [KERNELS.total(self.array(floats([1, 2, n]))) for n in (4, 5)]
        self.assertEqual([self.values(total).tolist() for total in sums], [7, 8])

    def test_the_callers_memory_is_written(self):
        x, whole = self.array(floats([1, 2, 3])), self.array(np.ones(6, np.float32))
        if not self.is_mutable:
            self.refuses(tilec.LaunchError, "`y`: it is written", KERNELS.saxpy, 2, x, x + 1)
            self.refuses(tilec.LaunchError, "array is read-only", KERNELS.scale, x, x + 1)
            return
        self.assertIsNone(KERNELS.saxpy(2, x, whole[::2]))
        KERNELS.scale(x, whole[1::2], FACTOR=-1)
        self.assert_equal(whole, [3, -1, 5, -2, 7, -3])
        self.assertIs(KERNELS.write_then_read(x, x), x)
        self.assert_equal(x, [6, 6, 6])

    def test_calls_that_differ_only_in_overlap_or_alignment(self):
        if not self.is_mutable:
            self.skipTest("its arrays are never written")
        for start in 0, 1, 0:
            x, y = (self.array(np.ones(9, np.float32))[start : start + 8] for _ in range(2))
            self.assert_equal(KERNELS.write_then_read(x, y), 2)
            self.assert_equal(KERNELS.write_then_read(x, x), 6)
            self.assert_equal(KERNELS.fourth_power(y, x), 16)
            self.assert_equal(KERNELS.fourth_power(y, y), 16)

    def test_what_a_kernel_does_not_write_is_zero(self):
        values = floats([1, -1, -1] * 20)
        x = self.array(values)
        for _ in range(3):
            # The allocator has just had these back.
            del [self.array(np.full(60, 1234.5, np.float32)) for _ in range(4)][:]
            self.assert_equal(KERNELS.keep_positive(x), np.maximum(values, 0))
            self.assert_equal(KERNELS.select_positive(x)[0], np.arange(60) < 20)

    def test_an_empty_launch_leaves_zeros(self):
        source = (
            "kernel k(a: i32, b: i32, x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N, a, b)"
        )
        kernel, x = (
            tilec.compile(source + "{ y[tid()] = x[tid()]; }").k,
            self.array(floats([7] * 60)),
        )
        for a, b in [(1, 1), (0, 3), (1, 1), (3, 0)]:
            self.assert_equal(kernel(a, b, x), np.full(60, 7 * a * b))

    def test_overlapping_arguments_give_numpys_answer(self):
        if not self.is_mutable:
            self.skipTest("its arrays are never written")
        a, b = np.sign(random(2, 300, 300))
        for _ in range(2):
            x = self.array(a.copy())
            self.assert_equal(example("matmul")(x, self.array(b), x), a @ b)
            self.assert_equal(example("transpose")(x, x), (a @ b).T)
            row = self.array(b[0].copy())
            self.assert_equal(KERNELS.reverse_twice(row, row), b[0, ::-1])
            # The same shapes and alignment, first in place and then shifted.
            x = self.array(np.arange(40, dtype=np.float32))
            KERNELS.scale(x[:36], x[:36], FACTOR=1)
            self.assert_equal(KERNELS.scale(x[:36], x[4:]), 2 * np.arange(36))

    def test_written_arguments_may_interleave_but_not_overlap(self):
        if not self.is_mutable:
            self.skipTest("its arrays are never written")
        x = self.array(np.ones((3, 6), np.float32))
        KERNELS.both(x[:, 0:2], x[:, 2:4])
        self.refuses(tilec.LaunchError, "partly overlaps", KERNELS.both, x[:, 0:2], x[:, 1:3])
        self.assert_equal(x, [[2, 2, 3, 3, 1, 1]] * 3)

    def test_matmul(self):
        a, b = random(200, 136, dtype=np.float16), random(136, 264, dtype=np.float16)
        c = example("matmul")(self.array(a), self.array(b))
        np.testing.assert_allclose(self.values(c), np.float64(a) @ b, rtol=2e-3, atol=1e-2)

    def test_a_pipeline_gets_its_workspace(self):
        for size in 5, 3000, 0, 5:
            x = np.arange(size, dtype=np.float32) % 9
            self.assert_equal(KERNELS.fourth_power(self.array(x)), x**4)

    def test_the_adjoint_and_the_tools(self):
        x = self.array(floats([1, 2, 3]))
        d_a, _ = KERNELS.product.grad(x, x + 1, d_y=x)
        self.assertEqual((type(d_a), d_a.device), (type(x), x.device))
        self.assert_equal(d_a, [2, 6, 12])
        self.assert_equal(KERNELS.product.tangent(x, x + 1, t_a=x), [2, 6, 12])
        self.assertIn("`d_x` agrees", KERNELS.scale.grad.check(x))
        self.assertGreater(KERNELS.fourth_power.bench(x).seconds, 0)
        self.assertIn(".entry tile_scale", KERNELS.scale.ptx(x))
        self.assert_equal(KERNELS.scale.check(x), [2, 4, 6])

    def test_print_goes_to_pythons_output(self):
        for _ in range(2):
            with contextlib.redirect_stdout(io.StringIO()) as output:
                KERNELS.show(self.array(floats([1.5, 2])))
            self.assertEqual(output.getvalue(), "x is 1.5\nx is 2\n")

    def test_a_failed_assert_leaves_the_device_usable(self):
        good, bad = self.array(floats([1, 2])), self.array(floats([1, -2]))
        for _ in range(2):
            KERNELS.positive(good)
            with self.assertRaisesRegex(
                tilec.LaunchError, r"kernels.tile:\d+:\d+: .*not positive\nin thread 1"
            ):
                KERNELS.positive(bad)

    def test_an_unknown_element_type(self):
        x = self.array(np.ones(2, np.complex64))
        with self.assertRaisesRegex(tilec.LaunchError, "`x`: Tile has no element type .*complex64"):
            KERNELS.widen(x)

    def test_threads_compile_and_launch_at_once(self):
        def work(number):
            x = self.array(floats([number, 1]))
            for step in range(40):
                factor = 100 + (number + step) % 3
                self.assert_equal(KERNELS.scale(x, FACTOR=factor), [number * factor, factor])
                if number > 0:
                    KERNELS.positive(x)
                else:
                    self.assertRaises(tilec.LaunchError, KERNELS.positive, x)

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(6)))
