import array_cases
import numpy as np
from package_test import KERNELS, floats, library, random

cupy = library("cupy")


class OnCuda(array_cases.ArrayCases):
    narrow_types = ("bfloat16",)  # CuPy has no others.

    def setUp(self):
        if not cupy.is_available():
            self.skipTest("skipped: no GPU")
        super().setUp()

    def array(self, values):
        return cupy.asarray(values)

    def values(self, array):
        return array.get()

    def narrow(self, array, name):
        return cupy.asarray(super().narrow(array.get(), name))

    def test_negative_strides(self):
        x = random(5, 9)
        self.assert_equal(KERNELS.copy(self.array(x)[::-1, ::-2]), x[::-1, ::-2])

    def test_the_current_stream_is_used(self):
        x, y = self.array(floats([1, 2])), cupy.zeros(2, np.float32)
        KERNELS.saxpy(1, x, y)
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            KERNELS.saxpy(10, x, y)
            graph = stream.end_capture()
            self.assert_equal(y, [1, 2])
            graph.launch(stream)
            graph.launch(stream)
            self.assert_equal(y, [21, 42])
