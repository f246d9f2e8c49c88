import functools
import os

import numpy as np
from tool_test import SAXPY, SOFTMAX, ToolTest, has_gpu

VALUES = ("a=2", "x=[1, 2, 3]", "y=ones(3)")
RESULT = "y: f32[3] = [3 5 7]\n"

COPY = """
kernel copy<T = f32>(x: tensor<T>[N], y: out tensor<T>[N]) threads(N) {
  let i = tid();
  y[i] = x[i];
}"""


class RunTest(ToolTest):
    def setUp(self):
        super().setUp()
        self.write("saxpy.tile", SAXPY)
        self.write("copy.tile", COPY)

    def copied(self, value, *options):
        self.tilerun("copy.tile", f"x={value}", "-o", "y=y.npy", *options)
        return np.load(self.folder / "y.npy")

    def test_the_workers_follow_the_affinity_or_the_setting(self):
        source = "kernel k(y: out tensor<i32>[processors()]) threads(1) {}"
        one_core = functools.partial(os.sched_setaffinity, 0, [min(os.sched_getaffinity(0))])

        def run(setting, status=0):
            environment = os.environ | {"TILE_NUM_THREADS": setting}
            file = self.write("workers.tile", source)
            return self.tilerun(file, env=environment, preexec_fn=one_core, status=status)

        self.assertEqual(run("").stdout, "y: i32[1] = [0]\n")
        self.assertEqual(run("3").stdout, "y: i32[3] = [0 0 0]\n")
        for setting in "0", "-1", "2x", "99999999999":
            self.assertIn("TILE_NUM_THREADS is a whole number", run(setting, 1).stderr)

    def test_results_go_to_standard_output_and_notes_do_not(self):
        result = self.tilerun("saxpy.tile", *VALUES, device="auto")
        self.assertEqual(result.stdout, RESULT)
        self.assertRegex(result.stderr, r"^note: running on the .*\n$")
        self.assertEqual(self.tilerun("saxpy.tile", *VALUES).stderr, "")

    def test_softmax_matches_numpy(self):
        x = np.random.default_rng(1).normal(size=(37, 1000)).astype(np.float32)
        np.save(self.folder / "x.npy", x)
        self.write("softmax.tile", SOFTMAX)
        e = np.exp(x.astype(np.float64))
        for device, arch in [("cpu", []), ("cpu", ["--arch", "sm_80"]), ("auto", [])]:
            result = self.tilerun("softmax.tile", "x=x.npy", "-o", "y=y.npy", *arch, device=device)
            self.assertEqual(result.stdout, "")
            y = np.load(self.folder / "y.npy")
            np.testing.assert_allclose(y, e / e.sum(axis=1, keepdims=True), rtol=1e-5)

    def test_typed_in_and_generated_values(self):
        for value, expected in [
            ("[1.5, -2, inf]", "f32[3] = [1.5 -2 inf]"),
            ("[true, false]", "bool[2] = [true false]"),
            ("[5000000000]", "i64[1] = [5000000000]"),
            ("zeros(2)", "f32[2] = [0 0]"),
            ("arange(4)", "i32[4] = [0 1 2 3]"),
            ("arange(1, 2, 0.25)", "f32[4] = [1 1.25 1.5 1.75]"),
            ("arange(2000)", "i32[2000] = [0 1 2 ... 1997 1998 1999]"),
        ]:
            self.assertEqual(self.tilerun("copy.tile", f"x={value}").stdout, f"y: {expected}\n")

    def test_a_define_picks_the_type_of_typed_in_values(self):
        result = self.tilerun("copy.tile", "x=[1, 255]", "-D", "T=u8")
        self.assertEqual(result.stdout, "y: u8[2] = [1 255]\n")

    def test_random_values_follow_the_seed(self):
        uniform = self.copied("rand(100000)")
        np.testing.assert_array_equal(uniform, self.copied("rand(100000)"))
        self.assertFalse(np.array_equal(uniform, self.copied("rand(100000)", "--seed", "1")))
        self.assertTrue(0 <= uniform.min() < 0.001 and 0.999 < uniform.max() < 1)
        normal = self.copied("randn(100000)")
        np.testing.assert_allclose([normal.mean(), normal.std()], [0, 1], atol=0.02)

    def test_a_size_that_only_an_output_has(self):
        self.write("k.tile", "kernel k(y: out tensor<i32>[N]) threads(N) { y[tid()] = N; }")
        self.assertEqual(self.tilerun("k.tile", "N=3").stdout, "y: i32[3] = [3 3 3]\n")
        self.assertIn("give it, as in N=64", self.tilerun("k.tile", status=1).stderr)

    def test_choosing_a_kernel(self):
        self.write("two.tile", SAXPY + COPY)
        error = self.tilerun("two.tile", status=1).stderr
        self.assertIn("`saxpy` and `copy`: choose one with -k", error)
        self.assertEqual(self.tilerun("two.tile", "-k", "saxpy", *VALUES).stdout, RESULT)
        self.write("main.tile", COPY + SAXPY.replace("saxpy", "main"))
        self.assertEqual(self.tilerun("main.tile", *VALUES).stdout, RESULT)

    def test_bench_saves_the_result_of_one_launch(self):
        result = self.tilerun("saxpy.tile", *VALUES, "--bench", "-o", "y=y.npy")
        self.assertRegex(
            result.stdout,
            r"^saxpy: [\d.]+ ms, [\d.]+ GB/s \(median of \d+ runs\); compiled in \d+ ms\n$",
        )
        np.testing.assert_array_equal(np.load(self.folder / "y.npy"), [3, 5, 7])

    def test_launch_errors_name_the_parameter_what_it_wants_and_what_it_got(self):
        for values, message in [
            ("x=[1] y=[1]", "`a` wants f32, but got nothing"),
            ("a=[1,2] x=[1] y=[1]", "`a` wants f32, but got f32[2]"),
            ("a=1 x=2 y=[1]", "`x` wants tensor<f32>[N], but got the f32 2"),
            ("a=1 x=zeros(2,3) y=[1]", "`x` wants tensor<f32>[N], but got f32[2, 3]"),
            ("a=1 x=[1] y=[1,2]", "`y` wants mut tensor<f32>[N], but got f32[2]: N is 1, from `x`"),
            ("a=1 x=[1] y=[1] b=1", "no parameter `b`; it has `a`, `x` and `y`"),
            ("a=two x=[1] y=[1]", "a=two: cannot read `two`"),
            ("a=1 x=[1] y=[1] -o x=x.npy", "`x` is not an `out` or `mut` tensor"),
            ("a=1 x=[1] y=[1] -o y=y.txt", "saved as FILE.npy or FILE.safetensors"),
        ]:
            result = self.tilerun("saxpy.tile", *values.split(), status=1)
            self.assertIn(message, result.stderr)
            self.assertEqual(result.stdout, "")

    def test_wrong_usage_is_2(self):
        for arguments, message in [
            (["saxpy.tile", "x"], "expected NAME=VALUE"),
            (["saxpy.tile", "-o", "y.npy"], "expected -o NAME=FILE"),
            (["saxpy.tile", "-e", "1"], "take the place of a FILE"),
            (["--threads", "2000"], "1 to 1024 threads"),
            (["--bench"], "need a FILE"),
        ]:
            self.assertIn(message, self.tilerun(*arguments, status=2).stderr)
        self.assertIn("not `tpu`", self.tilerun("saxpy.tile", device="tpu", status=2).stderr)

    def test_a_gpu_that_is_not_there(self):
        result = self.tilerun("saxpy.tile", *VALUES, device="cuda:99", status=1)
        self.assertRegex(result.stderr, "GPU|driver")


class PtxTest(ToolTest):
    def setUp(self):
        super().setUp()
        self.tilec(self.write("saxpy.tile", SAXPY))
        (self.folder / "saxpy.tile").unlink()

    def test_runs_without_its_source(self):
        if not has_gpu():
            self.skipTest("skipped: no GPU")
        self.assertEqual(self.tilerun("saxpy.ptx", *VALUES, device="cuda").stdout, RESULT)

    def test_its_manifest_checks_the_arguments(self):
        result = self.tilerun("saxpy.ptx", "a=1", "x=[1]", "y=[1, 2]", status=1)
        self.assertIn("`y` wants mut tensor<f32>[N], but got f32[2]", result.stderr)

    def test_needs_a_gpu(self):
        self.assertIn("PTX needs a GPU", self.tilerun("saxpy.ptx", *VALUES, status=1).stderr)

    def test_is_compiled_already(self):
        self.assertIn("compiled already", self.tilerun("saxpy.ptx", "-D", "N=1", status=2).stderr)

    def test_foreign_and_truncated_files(self):
        for contents in [b".version 8.0\n", self.read("saxpy.ptx")[:-40]]:
            result = self.tilerun(self.write("bad.ptx", contents), *VALUES, status=1)
            self.assert_has(result.stderr, "bad.ptx", "manifest")
