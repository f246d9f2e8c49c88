"""What an `asm` clause becomes in PTX, and whom an assembler blames."""

import shutil
import unittest

from test_generated_code import CodeTest
from tool_test import ROOT

SOURCE = """\
fn curve(x: f32) -> f32
    asm({arch}, "{text}") {{ return sinh(x) / cosh(x); }}
kernel k(x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N) {{ y[tid()] = curve(x[tid()]); }}
"""
TANH = "tanh.approx.f32 $0, $1;"
needs_ptxas = unittest.skipUnless(shutil.which("ptxas"), "skipped: no ptxas")


class Clause(CodeTest):
    def source(self, arch="sm_80", text=TANH, name="k.tile"):
        return self.write(name, SOURCE.format(arch=arch, text=text))

    def test_the_text_stands_for_the_body_from_its_architecture_on(self):
        for first, arch, is_used in [
            *[("sm_80", "sm_75", False), ("sm_80", "sm_80", True), ("sm_80", "sm_120", True)],
            *[("sm_90", "sm_90a", True), ("sm_90a", "sm_90a", True)],
            *[("sm_90a", "sm_90", False), ("sm_90a", "sm_100", False)],
        ]:
            with self.subTest(first=first, arch=arch):
                code = self.ptx([self.source(first)], arch)
                self.assertEqual("tanh.approx" in code, is_used)
                self.assertEqual("ex2.approx" in code, not is_used)

    def test_the_cpu_runs_the_body_even_with_a_gpus_lowering(self):
        source = self.source(text="mov.f32 $0, 0f00000000;")
        for options in [], ["--arch", "sm_90a"]:
            self.assertIn("[0.761594]", self.tilerun(source, "x=[1]", *options).stdout)

    def test_a_loop_in_the_body_goes_too(self):
        code = self.ptx([ROOT / "tests/programs/functions/assembly.tile", "-k", "scalars"])
        self.assertEqual(code.count("popc.b32"), code.count("popc.b64"))
        self.assertIn("popc.b32", code)
        ir = self.ptx([ROOT / "tests/programs/functions/assembly.tile", "-kscalars", "--emit=ir"])
        self.assertNotIn("loop", ir)

    def test_every_kind_of_register_assembles(self):
        for arch in "sm_75", "sm_90a":
            for name in "scalars", "tiles":
                self.assemble([ROOT / "tests/programs/functions/assembly.tile", "-k", name], arch)

    def test_the_text_and_its_files_name_stay_on_one_line(self):
        name = "a$0 ${x\n.entry é*.tile"
        source = self.source(text=rf".reg .f32 t;\n mov.f32 t, $1;\n {TANH}", name=name)
        lines = [line for line in self.ptx([source]).splitlines() if "tanh.approx" in line]
        self.assertTrue(lines)
        for line in lines:
            self.assertRegex(
                line, r"^\s*\{ \.reg .*; \} // asm at a\?0 \?\{x\?\.entry \?+\.tile:2:5$"
            )
        self.assemble([source], "sm_80")

    @needs_ptxas
    def test_an_assemblers_error_points_at_the_clause(self):
        for text, emit in [
            ("tanh.exact.f32 $0, $1;", "ptx"),
            ("add.f64 $0, $1, $1;", "cubin"),
            ("add.f32 $0, $1;", "object"),
        ]:
            errors = self.tilec(self.source(text=text), "--emit", emit, status=1).stderr
            self.assert_has(errors, "k.tile:2:5: error: ptxas refuses this for sm_80: ", text)
            self.assertEqual(self.files(), ["k.tile"])
