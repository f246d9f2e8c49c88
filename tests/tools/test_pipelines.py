"""Pipelines as the tools see them. tests/programs/pipelines has what they compute."""

import json

from tool_test import ROOT, ToolTest, has_gpu

TWO_STEPS = str(ROOT / "tests/programs/pipelines/two_steps.tile")
FILLS = """\
kernel fill(x: out tensor<u8>[N]) threads(N) { x[tid()] = 1; }
pipeline inner(n: i32) { launch fill(scratch(u8, [n])); }
pipeline main(iterations: i32, y: out tensor<u8>[40]) {
  for i in 0..iterations {
    launch fill(scratch(u8, [1000]));
    launch inner(300);
    launch inner(10);
    launch fill(y[i:]);
  }
}
"""


class Pipelines(ToolTest):
    def manifest(self, ptx):
        return json.loads(self.read(ptx).decode().rpartition("tile-manifest")[2].split(" ", 3)[3])

    def test_tilec_leaves_out_kernels_that_only_a_launch_completes(self):
        self.tilec(TWO_STEPS, "-o", "total.ptx")
        kernels = self.manifest("total.ptx")["kernels"]
        self.assertEqual([kernel["name"] for kernel in kernels], ["finish", "total"])

    def test_a_kernel_that_is_launched_twice_is_compiled_once(self):
        self.tilec(self.write("fills.tile", FILLS), "-k", "main")
        (main,) = self.manifest("fills.ptx")["kernels"]
        self.assertEqual([kernel["name"] for kernel in main["launched"]], ["fill", "inner"])

    def test_iterations_and_inner_pipelines_share_workspace(self):
        result = self.tilerun(self.write("fills.tile", FILLS), "iterations=20", "--bench")
        self.assertIn(f"; {1024 + 300} bytes of workspace", result.stdout)

    def test_runs_from_ptx(self):
        if not has_gpu():
            self.skipTest("skipped: no GPU")
        self.tilec(TWO_STEPS, "-o", "total.ptx")
        result = self.tilerun("total.ptx", "x=arange(100)", device="cuda")
        self.assertEqual(result.stdout, "result: f32[1] = [4950]\n")
