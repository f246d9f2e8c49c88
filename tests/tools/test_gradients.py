"""`--grad` in both tools: recorded gradients, every example, and the code that adjoints become."""

import json
import re
import subprocess
import sys

import numpy as np
from device_test import DeviceTest
from numpy.testing import assert_allclose
from tool_test import BIN, ROOT, SAXPY, SOFTMAX, ToolTest

EXAMPLES = ROOT / "examples"
FUNCTIONS = """\
fn leaky(v: f32) -> f32 { if v > 0 { return v * v; } return 0.1 * v; }
fn weighted(a: f32, b: f32, c: f32) -> f32 { return 0.5 * a + 0.3 * b + 0.2 * c; }
"""
# Each input is a loaded tile, and `y` the output.
RECORDED = {
    "map_sin": "store(y, map(sin, x));",
    "map_branch": "store(y, map(leaky, x));",
    "map_mul": "store(y, map(mul, a, b));",
    "map_same_twice": "store(y, map(mul, x, x));",
    "map_weighted_sum": "store(y, map(weighted, a, b, c));",
    "sum_squares": "y[0] = sum(x * x);",
    "sum_axis1": "store(y, sum(A, axis = 1));",
    "matmul": "store(y, matmul(A, B));",
    "broadcast": "store(y, A * v);",
    "dense_tanh": "store(y, tanh(matmul(A, B) / 8 + v));",
    "loop_dynamic_product": "var t = ones(f32, [4]); for _ in 0..n { t *= x; } store(y, t);",
    "max": "y[0] = max(x);",
    "softmax": "let e = exp(x - max(x)); store(y, e / sum(e));",
    "store_twice": "store(y, x * x); store(y, 3 * x);",
    "atomic_add": "atomic_add(y, x * x);",
    "inplace_after_use": """let s = shared(f32, [4]); store(s, x); let u = load(s) * load(s);
                            store(s, load(s) + u); store(y, load(s));""",
}

ATTENTION = "q=randn(1,2,5,16) k=randn(1,1,7,16) v=randn(1,1,7,16)"
PAGES = "table=[[2,0],[1,-1],[-1,-1]] lengths=[7,3,0] -DS=2 -DBN=2"
CHECKED = {
    "attention": f"{ATTENTION} -DCAUSAL=true -DBM=4 -DBN=4",
    "batched_matmul": "a=randn(2,3,20) b=randn(2,20,2) -DT=f16 -DBM=16 -DBN=16 -DBK=16",
    "cholesky": "a=[[[4,1],[1,3]]] b=randn(1,2)",
    "cloth": "x=randn(2,3,3) v=randn(2,3,3) steps=3",
    "fft_convolution": "x=randn(1,8,2) spectrum=randn(8,2)",
    "particles": "x=rand(6,3) diameter=0.6",
    "sort": "keys=randn(5)",
    "rigid_bodies": "now.x=rand(1,3) now.v=randn(1,3) now.q=randn(1,4) now.spin=randn(1,3) "
    "inertia=[[1,2,3]] dt=0.1",
    "convolution": "x=randn(1,4,5,3) filters=randn(2,3,2,3) -DSTRIDE=2 -DPAD=1 -DBF=16 -DBC=16",
    "cross_entropy": "logits=randn(3,5) labels=[4,-1,0]",
    "embedding": "table=randn(3,4) ids=[2,0,2,-1] -DBD=4 -DT=bf16",
    "f8_matmul": "a=randn(3,40) b=randn(2,40) scale=0.5 -DBM=16 -DBN=16 -DBK=32",
    "geglu": "gate=randn(70) up=randn(70) -DB=32",
    "int4_matmul": "x=randn(2,4) weight=[[152,186]] scales=randn(1,1) -DBM=16 -DBN=16 -DBK=16",
    "kepler": "time=randn(5) eccentricity=[0,0.1,0.3,0.5,0.8]",
    "latent_attention": f"q=randn(3,2,4) q_rotary=randn(3,2,2) cache=randn(3,4,6) scale=1 {PAGES}",
    "layernorm": "x=randn(20,6) weight=randn(6) bias=randn(6)",
    "linear": "x=randn(2,20) weight=randn(3,20) bias=randn(3) -DBM=16 -DBN=16 -DBK=16",
    "matmul": "a=randn(20,40) b=randn(40,18) -DBM=16 -DBN=16 -DBK=16",
    "mlp": "x=randn(6,2) target=randn(6,1) w1=randn(2,4) b1=randn(4) w2=randn(4,1) b2=randn(1)",
    "moe": "x=randn(5,6) logits=randn(5,3) weight=randn(3,2,6) -DBM=4 -DBN=4 -DBK=4",
    "nbody": "bodies=rand(11,4) -DB=8",
    "paged_attention": f"q=randn(3,2,4) k=randn(3,4,1,4) v=randn(3,4,1,4) {PAGES}",
    "ragged_attention": "q=randn(7,2,4) k=randn(7,1,4) v=randn(7,1,4) starts=[0,2,2,7] longest=5"
    " -DBM=4 -DBN=4",
    "rmsnorm": "x=randn(3,5) weight=randn(5) -DT=bf16",
    "rope": "x=randn(2,2,4) positions=[3,1]",
    "saxpy": "a=0.5 x=randn(9) y=randn(9)",
    "scaled_matmul": "a=randn(3,40) b=randn(2,40) a_scales=rand(3,2) b_scales=rand(1,2)"
    " -DB=32 -DBM=16",
    "softmax": "x=randn(2,5)",
    "stencil": "x=randn(5,6) -DBM=2 -DBN=4",
    "topk": "x=randn(2,6) -DK=3",
    "transpose": "x=randn(3,5)",
    "weighted_sum": "a=randn(5) b=randn(5) c=randn(5) -DB=4",
    "windows": "x=randn(3,5) y=randn(3,5)",
}


class OnCpu(DeviceTest):
    def test_recorded_gradients(self):
        lines = (ROOT / "tests/data/gradients.jsonl").read_text().splitlines()
        rows = [json.loads(line) for line in lines[1:]]
        self.assertEqual([row["name"] for row in rows], list(RECORDED))
        for row in rows:
            with self.subTest(row["name"]):
                self.check_recorded(row)

    def check_recorded(self, row):
        inputs, shape = row["inputs"], list(np.shape(row["output"]))
        declared = "".join(f"{k}: tensor<f32>{list(np.shape(v))}, " for k, v in inputs.items())
        loads = "".join(f"let {name} = load({name}); " for name in inputs)
        source = f"""{FUNCTIONS}kernel k({declared}n: i32, y: mut tensor<f32>{shape}) blocks(1) {{
          {loads}{RECORDED[row["name"]]} }}"""
        given = [f"{name}={values}" for name, values in inputs.items()]
        given = [self.write("k.tile", source), *given, "n=3", f"y={np.zeros(shape).tolist()}"]
        saved = [f"-od_{name}={name}.npy" for name in inputs]
        self.output(*given, "--grad", f"d_y={row['d_output']}", *saved)
        for name, expected in row["gradient"].items():
            assert_allclose(np.load(self.folder / f"{name}.npy"), expected, rtol=1e-5, atol=1e-6)

    def test_examples_against_finite_differences(self):
        with_floats = {
            path.stem
            for path in EXAMPLES.glob("*.tile")
            if re.search(r"tensor<(T|b?f\d)", path.read_text())
        }
        # Its picture is of integers.
        self.assertEqual(with_floats, {"ray_tracer", *CHECKED})
        for name in CHECKED:
            with self.subTest(name):
                arguments = [EXAMPLES / f"{name}.tile", *CHECKED[name].split(), "--grad", "--check"]
                notes = self.tilerun(*arguments, *self.options, device=self.device).stderr
                self.assertIn("agrees with finite differences", notes)
                self.assertNotIn("left out", notes)

    def test_the_mlp_learns(self):
        command = [sys.executable, f"{EXAMPLES}/train_mlp.py", f"{BIN}/tilerun", "--steps=40"]
        output = subprocess.check_output([*command, "--device", self.device], text=True)
        losses = [float(line.split()[-1]) for line in output.splitlines()]
        self.assertLess(losses[-1], losses[0] / 3, output)


class OnCuda(OnCpu):
    device = "cuda"

    def test_an_adjoint_runs_from_its_ptx(self):
        self.tilec(self.write("saxpy.tile", SAXPY), "--grad")
        output = self.output("saxpy.ptx", "a=2", "x=[1, 3]", "y=[0, 0]", "--grad")
        self.assertEqual(output, "d_a: f32[] = 4\nd_x: f32[2] = [2 2]\nd_y: f32[2] = [1 1]\n")


class Options(ToolTest):
    def saxpy(self, *arguments, **options):
        source = self.write("saxpy.tile", SAXPY)
        return self.tilerun(source, "a=2", "x=[1, 3]", "y=[0, 0]", *arguments, **options)

    def test_a_seed_of_row_sums(self):
        source = """kernel rows(x: tensor<f32>[M, 3], y: out tensor<f32>[M]) blocks(M) {
          y[tid()] = sum(load(x[tid()])); }"""
        result = self.tilerun(self.write("k.tile", source), "x=ones(2, 3)", "d_y=[1, -2]", "--grad")
        self.assertEqual(result.stdout, "d_x: f32[2, 3] =\n[[1 1 1]\n [-2 -2 -2]]\n")

    def test_a_given_gradient_is_added_to(self):
        output = self.saxpy("--grad", "--wrt", "x", "d_x=[10, 20]", "d_y=[1, -1]").stdout
        self.assertEqual(output, "d_x: f32[2] = [12 18]\nd_y: f32[2] = [1 -1]\n")

    def test_mistakes(self):
        for arguments, status, message in [
            (["--wrt", "x"], 2, "--wrt needs --grad"),
            (["--grad", "--tune"], 2, "not its adjoint"),
            (["--grad", "--wrt", "z"], 1, "`z` is not a floating-point input; those are `a`, `x`"),
            (["--tangent", "--tune"], 2, "not its tangent"),
            (["--tangent", "--grad"], 2, "not both"),
            (["--tangent", "t_x=[1]"], 1, "`t_x`"),
            (["--grad", "d_y=[1]"], 1, "`d_y`"),
            (["--grad", "d_z=1"], 1, "no parameter `d_z`"),
            (["--grad", "-o", "y=y.npy"], 1, "has `d_a`, `d_x` and `d_y`"),
        ]:
            with self.subTest(arguments):
                self.assertIn(message, self.saxpy(*arguments, status=status).stderr)

    def test_ptx_without_adjoints(self):
        self.tilec(self.write("saxpy.tile", SAXPY))
        result = self.tilerun("saxpy.ptx", "--grad", status=1)
        self.assertIn("compile it with `tilec --grad`", result.stderr)
        result = self.tilerun("saxpy.ptx", "--tangent", status=1)
        self.assertIn("compile it with `tilec --tangent`", result.stderr)

    def check(self, body, *arguments, **options):
        source = f"kernel k(x: tensor<f32>[2], y: out tensor<f32>[]) threads(1) {{ y[] = {body}; }}"
        path = self.write("k.tile", source)
        return self.tilerun(path, "x=[1, 0.5]", "--grad", "--check", *arguments, **options).stderr

    def test_the_check_leaves_out_steps_and_explains_the_rest(self):
        self.assertIn(
            "1 left out, where the kernel is not smooth", self.check("floor(x[0]) + x[1]")
        )
        notes = self.check("detach(x[0]) + x[1]", status=1)
        self.assert_has(notes, "the worst is d_x[0] = 0 against", "see through `detach`")
        notes = self.check("x[0] * f32(bitcast(i32, x)[1] > 0)", status=1)
        self.assertIn("this `bitcast` view has no meaning", notes)

    def test_the_check_has_a_random_seed(self):
        self.assertNotEqual(self.check("x[0]", "--seed=1"), self.check("x[0]", "--seed=2"))


class Code(ToolTest):
    def adjoint(self, source, *options):
        """The IR of what `--grad` adds."""
        text = self.tilec(source, "--grad", "--emit=ir", "--arch=sm_90a", *options).stdout
        return text[text.rfind("\n", 0, text.index(".grad")) :]

    def test_a_gradient_that_is_set_is_neither_cleared_nor_read(self):
        options = [self.write("softmax.tile", SOFTMAX), "-DT=bf16", "-DN=256"]
        code = self.adjoint(*options, "--set-grad")
        self.assertIn("store d_x", code)
        self.assertNotRegex(code, "pipeline|atomic|load d_x")
        self.assertIn("load d_x", self.adjoint(*options))

    def test_a_weight_is_summed_on_chip_and_only_if_wanted(self):
        options = [EXAMPLES / "layernorm.tile", "-DT=bf16", "-DN=256"]
        code = self.adjoint(*options)
        self.assertRegex(code, r"(?m)^  store tape")  # Once for each block, after its loop.
        self.assertNotIn("atomic", code)
        self.assertNotRegex(self.adjoint(*options, "--wrt=x"), "atomic|d_weight|pipeline")

    def test_products_reach_the_tensor_cores(self):
        options = ["--grad", "--emit=ir", "--arch=sm_90a", "-DT=bf16"]
        linear = self.tilec(EXAMPLES / "linear.tile", *options).stdout
        self.assertNotIn("missed tensor_cores", linear)
        self.assertGreaterEqual(linear.count("took tma_load tape"), 2)
        code = self.adjoint(EXAMPLES / "matmul.tile", "-DT=bf16")
        self.assertIn("await", code)
        self.assertNotIn("atomic", code)
        matmul = self.tilec(EXAMPLES / "matmul.tile", *options).stdout
        self.assertGreaterEqual(matmul.count("took tma_load d_c"), 2)
