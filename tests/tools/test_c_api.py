"""libtilert, as a host program uses it."""

import contextlib
import ctypes
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import tilert_binding as api
from host_test import CC, COMPILE, LIBRARY, LINK, HostTest
from tilert_binding import (
    CPU,
    CUDA,
    CUDA_HOST,
    OK,
    Array,
    Device,
    cuda,
    handle_from,
    outcome,
    tilert,
)
from tool_test import ROOT, SAXPY, has_gpu, measures_bytes

KERNELS = (
    SAXPY
    + """
kernel copy(x: tensor<f32>[M, N], y: out tensor<f32>[M, N]) threads(M, N) {
  let (i, j) = tid();
  y[i, j] = x[i, j];
}
kernel talk(x: tensor<i32>[N]) threads(N) {
  print("x is", x[tid()]);
  assert(x[tid()] > 0, "not positive");
}
kernel scalars(small: u8, flag: bool, half: f16, wide: i64) threads(1) {
  print(small, flag, half, wide);
}
kernel pairs(y: out tensor<i32>[2 * N]) threads(N) {
  require(N < 3, "too many");
  y[2 * tid()] = N;
}
kernel add(x: tensor<f32>[N], sum: mut tensor<f32>[]) threads(N) { atomic_add(sum[], x[tid()]); }
kernel scale(a: f32, x: tensor<f32>[], y: out tensor<f32>[]) threads(1) { y[] = a * x[]; }
pipeline total(a: f32, x: tensor<f32>[N], y: out tensor<f32>[]) {
  let sum = zeroed(f32, []);
  launch add(x, sum);
  launch scale(a, sum, y);
}
"""
)
GIVE_MODULE = '#include "{0}.h"\ntilert_module* module(void) {{ return TILE_MODULE_{0}; }}\n'


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


class ApiTest(HostTest):
    device = Device(CPU, 0)

    def setUp(self):
        if self.device.type == CUDA:
            if not has_gpu():
                self.skipTest("skipped: no GPU")
            api.use_primary_context()
        super().setUp()
        self.make_object()
        self.module = self.load_object()
        self.printed: list[str] = []
        self.printer = api.Printer(lambda text, size, _: self.printed.append(text[:size].decode()))

    def make_object(self):
        self.tilec(self.write("k.tile", KERNELS), "--emit", "object")

    def load_object(self, name="k"):
        # Each library has a name of its own, or the loader would hand back an earlier one.
        library = self.folder / f"lib{len(self.files())}.so"
        self.write("module.c", GIVE_MODULE.format(name))
        self.command(
            CC, "-shared", "-fPIC", *COMPILE, "module.c", f"{name}.o", *LINK, "-o", library
        )
        give = ctypes.CDLL(str(library)).module
        give.restype = c_void_p
        return c_void_p(give())

    def load_ptx(self, ptx):
        module = c_void_p(1)
        result = outcome(tilert.tilert_load(ptx, len(ptx), byref(module)))
        self.addCleanup(tilert.tilert_unload, module)
        return module, result

    def array(self, values, dtype=np.float32):
        return Array(self.device, values, dtype)

    def attempt(self, kernel, *values, **options):
        return outcome(api.launcher(self.module, kernel, *values, print=self.printer, **options)())

    def launch(self, kernel, *values, **options):
        self.assertEqual(self.attempt(kernel, *values, **options), (OK, ""))

    def assert_fails(self, result, message, status=api.INVALID_ARGUMENT):
        self.assertEqual(result[0], status, result[1])
        self.assertIn(message, result[1])

    def workspace_for(self, kernel, *values):
        size = c_size_t()
        self.launch(kernel, *values, workspace_query=ctypes.pointer(size))
        self.workspace = self.array(np.full(size.value, 0xFF), np.uint8)
        return {"workspace": self.workspace.address, "workspace_bytes": size.value}

    def report_options(self, values):
        self.report = self.array(np.full(32 + 32 * values, 0xFF), np.uint8)
        return {"report": self.report.address, "report_bytes": self.report.host.nbytes}

    def read_report(self, kernel, **options):
        settings = api.Options(device=self.device, print=self.printer, **options)
        return outcome(tilert.tilert_read_report(self.module, kernel.encode(), byref(settings)))


class OnCpu(ApiTest):
    def test_strides_and_offsets(self):
        x = self.array(np.arange(8))
        for view, wanted in [
            (x.view((2, 4)), [[0, 1, 2, 3], [4, 5, 6, 7]]),
            (x.view((2, 4), (1, 2)), [[0, 2, 4, 6], [1, 3, 5, 7]]),
            (x.view((2, 4), (0, -1), byte_offset=20), [[5, 4, 3, 2]] * 2),
        ]:
            y = self.array(np.zeros((2, 4)))
            self.launch("copy", view, y)
            self.assertEqual(y.read(), wanted)

    def test_each_launch_looks_at_its_own_arguments(self):
        x, y = self.array(np.arange(64)), self.array(np.zeros(64))
        wanted = np.zeros(64)
        for a, count, start in [(1, 32, 0), (2, 32, 0), (2, 32, 1), (2, 7, 1), (1, 32, 0)]:
            views = [array.view((count,), byte_offset=4 * start) for array in (x, y)]
            self.launch("saxpy", a, *views)
            wanted[start : start + count] += a * np.arange(start, start + count)
        self.assertEqual(y.read(), wanted.tolist())

    def test_a_pipeline_asks_for_workspace(self):
        x, y = self.array([1, 2, 3]), self.array(0)
        options = self.workspace_for("total", 0.0, x.view(data=None), y.view(data=None))
        self.assertEqual(y.read(), 0)
        for a in (1, 2, 3):
            self.assert_fails(self.attempt("total", a, x, y), "bytes of workspace, but got 0")
            self.launch("total", a, x, y, **options)
            self.assertEqual(y.read(), 6 * a)

    def test_an_empty_tensor_needs_no_memory(self):
        empty = self.array([0]).view((0,), data=None)
        self.launch("saxpy", 1.0, empty, empty)

    def test_a_size_without_an_axis_comes_last(self):
        y = self.array(np.zeros(6), np.int32)
        self.launch("pairs", y.view((4,)), 2)
        self.assertEqual(y.read(), [2, 0, 2, 0, 0, 0])
        self.assert_fails(self.attempt("pairs", y), "no argument tells the size N")
        self.assert_fails(self.attempt("pairs", y, -1), "the size N must be an integer")
        self.assertRegex(self.attempt("pairs", y, 3)[1], r"^k.tile:\d+:3: .*too many")

    def test_scalars_must_fit(self):
        self.launch("scalars", 255, 1, 2, -(2**63), device=self.device)
        self.assertEqual(self.printed, [f"255 true 2 {-(2**63)}\n"])
        for values in [
            (256, 0, 0, 0),
            (-1, 0, 0, 0),
            (1.0, 0, 0, 0),
            (0, 2, 0, 0),
            (0, 0, 1e6, 0),
            (0, 0, 0, 2**63),
        ]:
            self.assert_fails(self.attempt("scalars", *values), "does not fit")

    def test_wrong_arguments_are_named(self):
        x = self.array([1, 2])
        for values, message in [
            ((1.0, x), "takes 3 arguments, but got 2"),
            ((1.0, x, x, 1), "takes 3 arguments, but got 4"),
            ((x, x, x), "parameter `a` wants f32, but got f32[2]"),
            ((1.0, 1.0, x), "parameter `x` wants tensor<f32>[N], but got the f64 1"),
            ((api.Argument(0), x, x), "no known kind"),
            ((1.0, api.Argument(1), x), "a null tensor"),
            ((1.0, x.view(data=None), x), "data is null"),
            ((1.0, x.view(ndim=-1), x), "got no shape"),
            ((1.0, x.view(code=0), x), "but got i32[2]"),
            ((1.0, x.view(code=5), x), "DLPack's code 5"),
            ((1.0, x.view(lanes=4), x), "4 lanes"),
            ((1.0, x.view((1, 2)), x), "the rank is 2"),
            ((1.0, x.view((1,)), x), "N is 1, from `x`"),
            ((1.0, x.view(byte_offset=2), x), "not aligned"),
            ((1.0, x, x.view(strides=(0,))), "some of its elements share memory"),
            ((1.0, x, x.view(device=Device(10, 0))), "on a device of DLPack's type 10"),
            ((1.0, x.view(device=Device(CUDA, 1)), x), "and the launch is on GPU 1"),
        ]:
            self.assert_fails(self.attempt("saxpy", *values), message)
        self.assert_fails(self.attempt("sax"), "no kernel `sax`; it has `saxpy`, `copy`")
        self.assert_fails(self.attempt("scalars", device=Device(10, 0)), "kDLCPU or kDLCUDA")
        self.assert_fails(self.attempt("saxpy", reserved=(c_uint64 * 5)(0, 1)), "zeros first")
        self.assertEqual(x.read(), [1, 2])

    def test_prints_and_failures_reach_the_caller(self):
        result = self.attempt("talk", self.array([4, 0], np.int32))
        self.assert_fails(result, "not positive", api.KERNEL_FAILED)
        self.assertRegex(result[1], r"^k.tile:\d+:3: ")
        self.launch("talk", self.array([5], np.int32))
        self.assertEqual(self.printed, ["x is 4\nx is 0\n", "x is 5\n"])

    def test_a_report_buffer_is_read_later(self):
        options = self.report_options(values=3)
        self.assert_fails(self.read_report("talk", **options), "no launch has left a report")
        self.launch("talk", self.array([4, 0], np.int32), **options)
        self.assertEqual(self.printed, [])
        self.assert_fails(self.read_report("talk", **options), "not positive", api.KERNEL_FAILED)
        self.launch("talk", self.array([5], np.int32), **options)
        self.assertEqual(self.read_report("talk", **options), (OK, ""))
        self.assertEqual(self.printed, ["x is 4\nx is 0\n", "x is 5\n"])

        self.launch("talk", self.array([1, 2, 3, 4], np.int32), **options)
        self.assert_fails(self.read_report("talk", **options), "incomplete", api.KERNEL_FAILED)
        self.assert_fails(self.read_report("talk"), "needs the options `report`")
        self.assert_fails(self.read_report("talk", **options | {"report_bytes": 8}), "32 bytes")

    def test_threads_launch_at_once_and_keep_their_own_errors(self):
        x = self.array(np.ones(100))
        ys = [self.array(np.zeros(100)) for _ in range(8)]

        def work(index):
            self.attempt(f"missing{index}")
            launch = api.launcher(self.module, "saxpy", index, x, ys[index])
            return sum(launch() for _ in range(2000)), tilert.tilert_error().decode()

        with ThreadPoolExecutor(len(ys)) as pool:
            for index, (statuses, error) in enumerate(list(pool.map(work, range(len(ys))))):
                self.assertEqual(statuses, OK)
                self.assertIn(f"`missing{index}`", error)
                self.assertEqual(ys[index].read(), [2000 * index] * 100)

    @measures_bytes
    def test_launches_do_not_grow_memory(self):
        launches = 1_000_000 if self.device.type == CUDA else 100_000
        y = self.array([0])
        launch = api.launcher(self.module, "saxpy", 1, self.array([1]), y)
        sum(launch() for _ in range(10_000))
        before = resident_bytes()
        sum(launch() for _ in range(launches))
        self.assertLess(resident_bytes() - before, launches)  # A leak would be 16 bytes for each.
        self.assertEqual(y.read(), [launches + 10_000])

    @measures_bytes
    def test_shapes_that_never_come_again_do_not_grow_memory(self):
        empty = self.array([0]).view((0, 0))
        launch = api.launcher(self.module, "copy", empty, empty)
        for empty.shape[1] in range(50_000):
            if empty.shape[1] == 5_000:
                before = resident_bytes()
            self.assertEqual(launch() + launch(), OK)
        self.assertLess(resident_bytes() - before, 500_000)


class OnCuda(OnCpu):
    device = Device(CUDA, 0)

    def setUp(self):
        super().setUp()
        self.stream = handle_from("cuStreamCreate", 1)  # It does not wait for the default stream.

    @contextlib.contextmanager
    def captured(self):
        """Then `self.replay()` runs what the block launched."""
        graph = c_void_p()
        cuda("cuStreamBeginCapture_v2", self.stream, 0)
        try:
            yield
        finally:
            cuda("cuStreamEndCapture", self.stream, byref(graph))
        runnable = handle_from("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        self.replay = lambda: cuda("cuGraphLaunch", runnable, self.stream)

    def test_a_launch_on_the_cpu_waits_for_the_stream_that_fills_pinned_memory(self):
        count = 1 << 24
        pinned = handle_from("cuMemAllocHost_v2", c_size_t(4 * count))
        ctypes.memset(pinned, 0, 4 * count)
        source, total = self.array(np.ones(count)), Array(Device(CPU, 0), 0)
        last = source.view([1], data=pinned, device=Device(CUDA_HOST, 0), byte_offset=4 * count - 4)
        cuda("cuMemcpyDtoHAsync_v2", pinned, source.address, c_size_t(4 * count), self.stream)
        self.launch("add", last, total, stream=self.stream)
        self.assertEqual(total.read(), 1)
        with self.captured():
            self.assert_fails(self.attempt("add", last, total, stream=self.stream), "be captured")

    def test_a_graph_captures_even_the_first_launch(self):
        x, y = self.array([1, 2]), self.array([0, 0])
        with self.captured():
            self.launch("saxpy", 1, x, y, stream=self.stream)
            self.launch("saxpy", 10, x, y, stream=self.stream)
        self.assertEqual(y.read(), [0, 0])
        for _ in range(3):
            self.replay()
        self.assertEqual(y.read(), [33, 66])

    def test_a_graph_captures_a_pipeline(self):
        x, y = self.array([1, 2, 3]), self.array(0)
        options = self.workspace_for("total", 2, x, y)
        with self.captured():
            self.launch("saxpy", 1, x, x, stream=self.stream)
            self.launch("total", 2, x, y, stream=self.stream, **options)
        for wanted in (24, 48, 96):
            self.replay()
            self.assertEqual(y.read(), wanted)

    def test_a_graph_reports_at_each_replay(self):
        x = self.array([7], np.int32)
        options = self.report_options(values=1) | {"stream": self.stream}
        with self.captured():
            self.assert_fails(self.attempt("talk", x, stream=self.stream), "the option `report`")
            self.launch("talk", x, **options)
        for _ in range(2):
            self.replay()
            self.assertEqual(self.read_report("talk", **options), (OK, ""))
        self.assertEqual(self.printed, ["x is 7\n"] * 2)

    def test_each_context_gets_its_own_code(self):
        for _ in range(3):  # A new context may have the address of one that is gone.
            context = handle_from("cuCtxCreate_v2", 0, 0)
            y = self.array([1])
            self.launch("saxpy", 2, self.array([3]), y)
            self.assertEqual(handle_from("cuCtxGetCurrent").value, context.value)
            self.assertEqual(y.read(), [7])
            cuda("cuCtxDestroy_v2", context)

    def test_a_thread_without_a_context_is_left_without(self):
        x, y = self.array([3]), self.array([1])
        cuda("cuCtxSetCurrent", None)
        self.launch("saxpy", 2, x, y)
        self.assertIsNone(handle_from("cuCtxGetCurrent").value)
        api.use_primary_context()
        self.assertEqual(y.read(), [7])

    def test_ptx_runs_and_outlives_a_reset(self):
        self.module, _ = self.load_ptx(self.tilec("k.tile", "-o", "-").stdout.encode())
        for _ in range(2):
            y = self.array([1])
            self.launch("saxpy", 2, self.array([3]), y)
            self.assertEqual(y.read(), [7])
            cuda("cuDevicePrimaryCtxReset_v2", 0)
            api.use_primary_context()

    def test_a_graph_keeps_a_products_tensor_maps(self):
        arch = re.findall(r"sm_\w+", self.tilerun("-e", "1", device="auto").stderr)[0]
        source = ROOT / "examples/matmul.tile"
        self.tilec(source, "-DT=f16", "--arch", arch, "--emit", "object", "-o", "k.o")
        self.module = self.load_object()
        a, b = np.random.default_rng(0).integers(-2, 3, (2, 256, 256))
        arrays = [self.array(values, np.float16) for values in (a, b, 0 * a)]
        for _ in range(2):  # So that the captured launch follows a plan.
            self.launch("matmul", *(self.array(a, np.float16) for _ in arrays))
        with self.captured():
            self.launch("matmul", *arrays, stream=self.stream)
        self.replay()
        np.testing.assert_array_equal(arrays[2].read(), a @ b)


class Library(ApiTest):
    def test_damaged_ptx_is_refused(self):
        ptx = self.tilec("k.tile", "-o", "-").stdout.encode()
        self.assertEqual(self.load_ptx(ptx)[1], (OK, ""))
        for damaged, message in [
            (b"", "has no manifest"),
            (ptx[:-40], "damaged manifest"),
            (ptx.replace(b"tile-manifest 2", b"tile-manifest 9"), "of version 9"),
        ]:
            module, result = self.load_ptx(damaged)
            self.assert_fails(result, message, api.INVALID_MODULE)
            self.assertIsNone(module.value)

    def test_an_object_of_a_newer_version_is_refused(self):
        c_size_t.from_address(self.module.value).value = 3
        self.assert_fails(self.attempt("saxpy"), "from a newer Tile", api.INVALID_MODULE)

    def test_null_pointers_are_refused(self):
        for call in [
            lambda: tilert.tilert_launch(None, b"saxpy", None, 0, None),
            lambda: tilert.tilert_launch(self.module, None, None, 0, None),
            lambda: tilert.tilert_launch(self.module, b"saxpy", None, 3, None),
            lambda: tilert.tilert_load(None, 1, byref(c_void_p())),
        ]:
            self.assert_fails(outcome(call()), " null")
        self.assert_fails(outcome(tilert.tilert_load(b"", 0, None)), "nowhere to put")

    def test_an_objects_module_cannot_be_unloaded(self):
        for _ in range(2):
            self.launch("scalars", 0, 0, 0, 0)
            tilert.tilert_unload(self.module)

    def test_a_missing_gpu_is_a_device_error(self):
        result = self.attempt("scalars", 0, 0, 0, 0, device=Device(CUDA, 99))
        self.assertEqual(result[0], api.DEVICE_ERROR)
        self.assertRegex(result[1], "no NVIDIA driver|no GPU 99|cuInit")

    @measures_bytes
    def test_it_is_small_and_exports_only_its_header(self):
        declared = (ROOT / "runtime/include/tilert.h").read_text()
        exported = self.command("nm", "-D", "--defined-only", LIBRARY)
        self.assertEqual(
            set(re.findall(r" [^A] (\w+)", exported)),
            set(re.findall(r"^\w[\w *]* (tilert_\w+)\(", declared, re.MULTILINE)),
        )
        self.command("strip", shutil.copy(LIBRARY, self.folder))
        self.assertLess(len(self.read(LIBRARY.name)), 2_000_000)
