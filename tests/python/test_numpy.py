import array_cases
import numpy as np
import tilec
from package_test import KERNELS, floats, random, resident_bytes


class Arrays(array_cases.ArrayCases):
    def array(self, values):
        return values.copy()

    def test_negative_and_zero_strides(self):
        x = random(5, 9)
        for view in x[::-1, ::-2], np.broadcast_to(x[0], (4, 9)), np.asfortranarray(x):
            self.assert_equal(KERNELS.copy(view), view)

    def test_a_read_only_array_is_only_read(self):
        x = np.frombuffer(floats([1, 2]).tobytes(), np.float32)
        self.assert_equal(KERNELS.scale(x), [2, 4])
        text = "parameter `y`: it is written, but this NumPy array is read-only"
        self.refuses(tilec.LaunchError, text, KERNELS.saxpy, 1, x, x)

    def test_forms_that_no_kernel_reads(self):
        fields = np.zeros(3, [("a", "u1"), ("b", "f4")])
        for x, text in [
            (np.ones(2, ">f4"), "no element type for >f4"),
            (fields["b"], "its elements are not aligned"),
            (np.ones([1] * 6), "`x`: it has 6 axes, and a tensor has at most 5"),
        ]:
            self.refuses(tilec.LaunchError, text, KERNELS.widen, x)

    def test_a_mask_is_not_ignored(self):
        x, masked = floats([1, 2]), np.ma.array(floats([3, 4]), mask=[False, True])
        for call in KERNELS.saxpy, KERNELS.saxpy.bench:
            self.refuses(TypeError, "`x`: a kernel would ignore this masked", call, 1, masked, x)
            self.refuses(TypeError, "`y`: a kernel would ignore this masked", call, 1, x, masked)
        self.refuses(TypeError, "masked array", KERNELS.scale.each, [x, masked])
        self.assert_equal(KERNELS.scale(masked.filled(0)), [6, 0])

    def test_memory_does_not_grow(self):
        x = random(8)

        def launch(times):
            for step in range(times):
                KERNELS.saxpy(step, KERNELS.scale(x, FACTOR=0), x)
            return resident_bytes()

        before = launch(1000)
        self.assertLess(launch(20_000) - before, 1 << 19)
