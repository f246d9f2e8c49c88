import os
import re
import shutil
import unittest
from pathlib import Path

from tool_test import ROOT, SAXPY, SOFTMAX, ToolTest

SIZES = ("-D", "T=f32", "-D", "N=768")


class EmitTest(ToolTest):
    def setUp(self):
        super().setUp()
        self.write("saxpy.tile", SAXPY)
        self.write("softmax.tile", SOFTMAX)

    def test_ptx_goes_beside_the_source(self):
        result = self.tilec(self.write("kernels/saxpy.tile", SAXPY))
        self.assertEqual(result.stdout + result.stderr, "")
        self.assert_has(
            self.read("kernels/saxpy.ptx").decode(), ".target sm_80", ".entry tile_saxpy"
        )

    def test_ptx_is_the_same_on_standard_output_and_every_time(self):
        self.tilec("softmax.tile", *SIZES, "-o", "out.ptx")
        ptx = self.tilec("softmax.tile", *SIZES, "-o", "-").stdout
        self.assertEqual(ptx, self.read("out.ptx").decode())

    def test_an_adjoint_does_not_depend_on_where_the_heap_puts_things(self):
        options = ROOT / "examples" / "mlp.tile", "--grad", "--deterministic", "--emit=ir", "-o-"
        heaps = [os.environ | {"MALLOC_MMAP_THRESHOLD_": size} for size in ("200", "131072")]
        self.assertEqual(len({self.tilec(*options, env=heap).stdout for heap in heaps}), 1)

    def test_a_source_may_come_from_a_pipe(self):
        for name in "-", "/dev/stdin":
            self.assertIn(".entry tile_saxpy", self.tilec(name, input=SAXPY).stdout)
            result = self.tilerun(name, "a=2", "x=[1]", "y=[1]", input=SAXPY)
            self.assertEqual(result.stdout, "y: f32[1] = [3]\n")
        self.assertIn("-o", self.tilec("-", "--emit", "object", input=SAXPY, status=2).stderr)
        failing = 'kernel k() threads(1) { assert(tid() > 0, "no"); }'
        self.assertIn("/dev/stdin:1:25", self.tilerun("-", input=failing, status=1).stderr)

    def test_standard_output_by_name_is_appended_to(self):
        with open(self.folder / self.write("log", "earlier\n"), "a") as log:
            self.tilec("saxpy.tile", "-o", "/dev/stdout", stdout=log)
        self.assertRegex(self.read("log").decode(), r"(?s)^earlier\n.*\.entry tile_saxpy")

    def test_ptx_names_source_lines(self):
        ptx = self.tilec("saxpy.tile", "-o", "-").stdout
        self.assertRegex(ptx, r'\.file\s+1 ".*saxpy.tile"')
        self.assertRegex(ptx, r"\.loc\s+1 3 ")

    def test_ptx_needs_no_toolkit(self):
        self.tilec("softmax.tile", *SIZES, env={"PATH": ""})
        self.assertIn(b"shfl.sync", self.read("softmax.ptx"))

    def test_each_architecture(self):
        for arch in ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_120"]:
            ptx = self.tilec("saxpy.tile", "--arch", arch, "-o", "-").stdout
            self.assertRegex(ptx, rf"\.target {arch}\b")

    def test_ast_needs_no_parameters(self):
        ast = self.tilec("softmax.tile", "--emit", "ast").stdout
        self.assert_has(ast, "softmax", "(let row")

    def test_ir_has_types_and_layouts(self):
        ir = self.tilec("softmax.tile", *SIZES, "--emit", "ir").stdout
        self.assert_has(ir, "f32[768]", "threads(", "reduce")

    def test_llvm_keeps_the_tile_calls(self):
        source = """
        kernel k(x: tensor<f32>[M, 256], y: out tensor<f32>[M, 256]) blocks(M) {
          let row = tid();
          let t = exchange(load(x[row]), blocked(64, 4));
          store(y[row], exchange(map(|v| v * v, t), striped(64, 4)));
        }"""
        llvm = self.tilec(self.write("k.tile", source), "--emit", "llvm").stdout
        for name in ["tile.tid", "tile.map", "tile.exchange"]:
            self.assertRegex(llvm, rf'call [^\n]*@"?{re.escape(name)}')

    @unittest.skipUnless(shutil.which("ptxas"), "skipped: no ptxas")
    def test_cubin(self):
        self.tilec("softmax.tile", *SIZES, "--emit", "cubin", "--arch", "sm_90a")
        self.assertEqual(self.read("softmax.cubin")[:4], b"\x7fELF")

    def test_cubin_without_ptxas(self):
        result = self.tilec("saxpy.tile", "--emit", "cubin", env={"PATH": self.folder}, status=1)
        self.assertIn("ptxas, which is not on PATH", result.stderr)

    def test_none_writes_nothing(self):
        result = self.tilec("saxpy.tile", "--emit", "none")
        self.assertEqual(result.stdout + result.stderr, "")
        self.assertEqual(self.files(), ["saxpy.tile", "softmax.tile"])

    def test_explain(self):
        text = self.tilec("softmax.tile", *SIZES, "--emit", "none", "--explain").stdout
        self.assert_has(text, "load(x[row])", "16 bytes", "shared memory")

    @unittest.skipUnless(shutil.which("ptxas"), "skipped: no ptxas")
    def test_explain_gives_registers_and_spills(self):
        source = """
        kernel roomy(y: mut tensor<f32>[N]) threads(N) { y[tid()] += 1; }
        kernel tight(y: mut tensor<f32>[131072]) blocks(1) threads(1024) {
          let t = exchange(load(y), striped(1024, 128));
          store(y, t / sum(t));
        }"""
        text = self.tilec(self.write("k.tile", source), "--emit=none", "--explain").stdout
        self.assertRegex(text, r"tile_roomy: \d+ registers a thread, no spills\n")
        self.assertRegex(text, r"tile_tight: \d+ registers a thread, \d+ bytes of spill stores\n")

    def test_explain_outlives_a_ptxas_that_refuses(self):
        self.write("ptxas", "#!/bin/sh\necho too old >&2; exit 1\n")
        Path(self.folder, "ptxas").chmod(0o755)
        text = self.tilec("saxpy.tile", "--explain", env={"PATH": self.folder}).stdout
        self.assert_has(text, "y[i] += a * x[i];", "Registers are unknown", "too old")

    def test_explain_leaves_standard_output_to_the_code(self):
        plain = self.tilec("saxpy.tile", "-o", "-")
        explained = self.tilec("saxpy.tile", "-o", "-", "--explain")
        self.assertEqual(explained.stdout, plain.stdout)
        self.assertIn("y[i] += a * x[i];", explained.stderr)

    def test_all_kernels_or_one(self):
        self.write("both.tile", SAXPY + SOFTMAX)
        ptx = self.tilec("both.tile", *SIZES, "-o", "-").stdout
        self.assert_has(ptx, ".entry tile_saxpy", ".entry tile_softmax")
        self.assertNotIn("softmax", self.tilec("both.tile", "-k", "saxpy", "-o", "-").stdout)

    def test_imports_are_found_in_include_folders(self):
        self.write("lib/scale.tile", "const SCALE = 3.0;")
        self.write("k.tile", 'import "scale.tile";\n' + SAXPY.replace("a * x", "SCALE * x"))
        self.assertIn("scale.tile", self.tilec("k.tile", status=1).stderr)
        self.assertIn("0f40400000", self.tilec("k.tile", "-I", "lib", "-o", "-").stdout)


class FailureTest(ToolTest):
    def test_help_and_version(self):
        for tool in ["tilec", "tilerun"]:
            self.assert_has(self.call(tool, "--help").stdout, f"usage: {tool}", "Examples:")
            self.assertRegex(self.call(tool, "--version").stdout, rf"^{tool} \d+\.\d+\.\d+\n$")

    def test_wrong_usage_is_2(self):
        for arguments, message in [
            ([], "give one .tile file"),
            (["a.tile", "b.tile"], "give one .tile file"),
            (["a.tile", "--fast"], "--fast"),
            (["a.tile", "--emit", "sass"], "not `sass`"),
            (["a.tile", "--arch", "sm_35"], "not `sm_35`"),
            (["a.tile", "-D", "N"], "-D NAME=VALUE"),
            (["a.tile", "-D", "N=1", "-D", "N=2"], "`N` is given twice"),
        ]:
            result = self.tilec(*arguments, status=2)
            self.assert_has(result.stderr, message, "tilec --help")
            self.assertEqual(result.stdout, "")

    def test_a_mistake_is_located_and_keeps_the_old_output(self):
        self.write("k.tile", SAXPY.replace("a * x", "alpha * x"))
        self.write("k.ptx", "old")
        lines = self.tilec("k.tile", status=1).stderr.splitlines()
        self.assertRegex(lines[0], r"^k.tile:3:11: error: .*`alpha`")
        self.assertEqual(lines[1:3], ["    3 |   y[i] += alpha * x[i];", "      |           ^~~~~"])
        self.assertEqual(self.read("k.ptx"), b"old")

    def test_parameters_are_named(self):
        self.write("k.tile", SOFTMAX)
        self.assert_has(self.tilec("k.tile", "-D", "T=f32", status=1).stderr, "`N`", "-D")
        error = self.tilec("k.tile", *SIZES, "-D", "BN=4", status=1).stderr
        self.assertIn("`BN` is not a compile-time parameter; `softmax` has `T` and `N`", error)

    def test_files_that_cannot_be_used(self):
        self.write("k.tile", SAXPY)
        self.write("empty.tile", "")
        self.write("binary.tile", bytes(range(256)))
        for arguments, message in [
            (["missing.tile"], "missing.tile: No such file"),
            (["."], "Is a directory"),
            (["empty.tile"], "empty.tile has no kernel"),
            (["binary.tile"], "binary.tile:"),
            (["k.tile", "-k", "axpy"], "has no kernel `axpy`; it has `saxpy`"),
            (["k.tile", "-o", "nowhere/k.ptx"], "cannot write nowhere/k.ptx"),
            (["k.tile", "-o", "./k.tile"], "would replace the source"),
        ]:
            self.assertIn(message, self.tilec(*arguments, status=1).stderr)
        self.assertEqual(self.read("k.tile").decode(), SAXPY)

    def test_sources_data_and_read_only_files_are_not_replaced(self):
        self.write("k.tile", SAXPY)
        os.symlink("b.tile", self.folder / "link.ptx")
        os.chmod(self.folder / self.write("locked.ptx", "mine"), 0o444)
        names = [self.write(name, "mine") for name in ("b.tile", "C.TILE", "m.cu", "m.safetensors")]
        for name in [*names, "link.ptx", "locked.ptx"]:
            for option in "-o", "--depfile":
                error = self.tilec("k.tile", option, name, status=1).stderr
                self.assertRegex(error, f"would replace {name}|{name}: it is read-only")
                self.assertEqual(self.read(name), b"mine")
        os.symlink("k.ptx", self.folder / "k.d")
        self.assertIn("two outputs", self.tilec("k.tile", "--depfile", "k.d", status=1).stderr)
        self.assertNotIn("k.ptx", self.files())

    def test_a_closed_pipe_is_no_signal(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        result = self.tilec(self.write("k.tile", SAXPY), "-o", "-", stdout=writer, status=1)
        self.assertIn("cannot write to standard output", result.stderr)
