"""Code for a whole Hopper GPU, run by libtilert on parts of one."""

from ctypes import byref, c_int, c_uint, c_void_p

import numpy as np
import tilert_binding as api
from host_test import HostTest
from tilert_binding import CUDA, OK, Array, Device, cuda, handle_from, outcome, tilert
from tool_test import ROOT, has_gpu

GPU = Device(CUDA, 0)
COLUMNS = 151936
COUNT = "kernel count(n: mut tensor<i32>[]) blocks(processors()) { atomic_add(n[], 1); }"
Resource = c_uint * 36  # A CUdevResource.
MULTIPROCESSORS, COUNT_FIELD, COMPUTE_CAPABILITY_MAJOR = 1, 24, 75


def green_context(processors):
    """Gives the context, a stream of it, and the multiprocessors that it really has."""
    whole, part = Resource(), Resource()
    cuda("cuDeviceGetDevResource", 0, whole, MULTIPROCESSORS)
    cuda("cuDevSmResourceSplitByCount", part, byref(c_uint(1)), whole, None, 0, processors)
    description = handle_from("cuDevResourceGenerateDesc", part, 1)
    green = handle_from("cuGreenCtxCreate", description, 0, 1)
    stream = handle_from("cuGreenCtxStreamCreate", green, 1, 0)
    return handle_from("cuCtxFromGreenCtx", green), stream, part[COUNT_FIELD]


class GreenContexts(HostTest):
    def setUp(self):
        if not has_gpu():
            self.skipTest("skipped: no GPU")
        api.use_primary_context()
        self.addCleanup(api.use_primary_context)
        major = c_int()
        cuda("cuDeviceGetAttribute", byref(major), COMPUTE_CAPABILITY_MAJOR, 0)
        if major.value != 9 or not hasattr(api.driver(), "cuGreenCtxStreamCreate"):
            self.skipTest("skipped: no Hopper GPU with green contexts")
        super().setUp()

    def load(self, *arguments):
        ptx = self.tilec(*arguments, "--arch", "sm_90a", "-o", "-").stdout.encode()
        module = c_void_p()
        self.assertEqual(outcome(tilert.tilert_load(ptx, len(ptx), byref(module))), (OK, ""))
        self.addCleanup(tilert.tilert_unload, module)
        return module

    def results(self, module, kernel, inputs, zeros):
        """For each size, with the context current and with only its stream: the size and result."""
        inputs = [Array(GPU, values, values.dtype) for values in inputs]
        for size in 8, 16, 32, 120:
            context, stream, processors = green_context(size)
            for is_current in True, False:
                result = Array(GPU, zeros, zeros.dtype)
                if is_current:
                    cuda("cuCtxSetCurrent", context)
                own = None if is_current else stream
                status = api.launcher(module, kernel, *inputs, result, stream=own)()
                self.assertEqual(outcome(status), (OK, ""), (size, is_current))
                cuda("cuStreamSynchronize", own)
                api.use_primary_context()
                yield processors, result.read()

    def test_processors_are_the_contexts(self):
        module = self.load(self.write("k.tile", COUNT))
        for processors, count in self.results(module, "count", [], np.zeros((), "i4")):
            self.assertEqual(count, processors)

    def test_a_row_that_takes_a_cluster(self):
        module = self.load(ROOT / "examples/softmax.tile", "-DT=f32", f"-DN={COLUMNS}")
        x = np.random.default_rng(0).standard_normal((3, COLUMNS), "f4")
        wanted = np.exp(x) / np.exp(x).sum(1, keepdims=True)
        for _, y in self.results(module, "softmax", [x], np.zeros_like(x)):
            np.testing.assert_allclose(y, wanted, rtol=1e-4)

    def test_a_product_of_persistent_pairs(self):
        module = self.load(ROOT / "examples/matmul.tile", "-DT=f16")
        a, b = np.random.default_rng(0).integers(-2, 3, (2, 1024, 1024)).astype("f2")
        wanted = a.astype("f4") @ b.astype("f4")
        for _, c in self.results(module, "matmul", [a, b], np.zeros_like(a)):
            np.testing.assert_array_equal(c, wanted)
