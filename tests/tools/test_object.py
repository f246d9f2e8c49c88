"""`tilec --emit object`: its header in C and C++, and its code's needs."""

import os
import re
from pathlib import Path
from unittest import mock

from host_test import HostTest
from tool_test import ROOT, SAXPY

CALL_SAXPY = """\
#include <stdio.h>
#include "saxpy.h"
int main(void) {
  float xs[] = {1, 2}, ys[] = {10, 20};
  int64_t shape[] = {2};
  const DLTensor x = {xs, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  const DLTensor y = {ys, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
  const tilert_status status = tile_saxpy__saxpy(3, &x, &y, NULL);
  printf("%d %g %g\\n", status, ys[0], ys[1]);
  return 0;
}
"""

AWKWARD = """\
kernel class(int: i32, NULL: u8, errno: bool, options: f16, arguments: f64, __LINE_: i64,
             this: u64) threads(1) {
  print("*/ \\" ??/", int, NULL, errno, options, arguments, __LINE_, this);
}
kernel main(t: out tensor<i32>[1 + /* ??/ */ 2 // \\
  * t_]) threads(1) { print(t_); }
kernel assert() threads(1) { print("nothing"); }
"""
CALL_AWKWARD = """\
#include <assert.h>
#include <errno.h>
#include "int.h"
#include "int.h"
int main(void) {
  int32_t ts[5];
  int64_t shape[] = {5};
  const DLTensor t = {ts, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, shape, NULL, 0};
  if (tile_int__class(-1, 255, true, 0.5f, 0.25, INT64_MIN, UINT64_MAX, NULL)) return 1;
  return tile_int__main(&t, 2, NULL) || tile_int__assert(NULL);
}
"""

FUNCTIONS = """
  sqrt rsqrt floor ceil round trunc exp exp2 expm1 log log2 log1p sin cos tan asin acos atan sinh
  cosh tanh erf abs cbrt erfc lgamma
""".split()


def calls(*functions):
    return f"int main(void) {{ return {' || '.join(f'{name}(NULL)' for name in functions)}; }}\n"


def says(kernel, words):
    return f'kernel {kernel}() threads(1) {{ print("{words}"); }}'


class ObjectTest(HostTest):
    def emit(self, *arguments, **options):
        return self.tilec("--emit", "object", *arguments, **options)

    def test_a_kernel_is_a_function_of_c_and_of_cpp(self):
        self.emit(self.write("saxpy.tile", SAXPY))
        self.assertEqual(self.files(), ["saxpy.h", "saxpy.o", "saxpy.tile"])
        for run in (self.run_c, self.run_cpp):
            self.assertEqual(run(CALL_SAXPY, "saxpy.o"), "0 13 26\n")

    def test_keywords_macros_and_comments_cannot_break_the_header(self):
        self.emit(self.write("int.tile", AWKWARD))
        printed = f'*/ " ??/ -1 255 true 0.5 0.25 {-(2**63)} {2**64 - 1}\n2\nnothing\n'
        for run in (self.run_c, self.run_cpp):
            self.assertEqual(run(CALL_AWKWARD, "int.o"), printed)

    def test_a_struct_is_one_in_c(self):
        source = """struct Inner { int: i32 }
        struct Pair<N> { x: tensor<f32>[N], inner: Inner }
        kernel k(p: Pair<N>, last: f32) threads(N) { print(p.x[tid()], p.inner.int, last); }"""
        self.emit(self.write("saxpy.tile", source))
        call = """const tile_saxpy__k__arg_p p = {&y, 7};
        const tilert_status status = tile_saxpy__k(p, x.ndim == p.arg_inner__int, NULL);"""
        program = re.sub(".*tile_saxpy__saxpy.*", call, CALL_SAXPY)
        for run in (self.run_c, self.run_cpp):
            self.assertEqual(run(program, "saxpy.o"), "10 7 0\n20 7 0\n0 10 20\n")

    def test_any_file_name_gives_a_function_name(self):
        names = {"3 d's": "3_d_s", "_-": "module", "é.v2": "c3a9_v2", "a*": "a", 'b"\n\\c': "b_c"}
        for number, stem in enumerate(names):
            self.emit(self.write(f"{stem}.tile", says("k", number)))
            self.write(f"{number}.h", self.read(f"{stem}.h"))
        includes = "".join(f'#include "{number}.h"\n' for number in range(len(names)))
        source = includes + calls(*(f"tile_{name}__k" for name in names.values()))
        self.assertEqual(self.run_c(source, *(f"{stem}.o" for stem in names)), "0\n1\n2\n3\n4\n")

    def test_modules_do_not_collide(self):
        self.emit(self.write("a_b.tile", says("c", "first")))
        self.emit(self.write("a.tile", says("b_c", "second")))
        self.emit(self.write("other/a.tile", says("d", "third")))
        self.emit("a.tile", "-o", "renamed.o")
        source = "".join(f'#include "{name}.h"\n' for name in ["a_b", "a", "other/a", "renamed"])
        source += calls("tile_a_b__c", "tile_a__b_c", "tile_a__d", "tile_renamed__b_c")
        output = self.run_c(source, "a_b.o", "a.o", "a.o", "other/a.o", "renamed.o")
        self.assertEqual(output, "first\nsecond\nthird\nsecond\n")

    def test_a_header_links_only_with_its_own_object(self):
        self.emit(self.write("saxpy.tile", SAXPY))
        self.emit(self.write("new/saxpy.tile", SAXPY.replace("+=", "-=")))
        with self.assertRaisesRegex(AssertionError, "undefined .*tilert_image_saxpy"):
            self.run_c(CALL_SAXPY, "new/saxpy.o")

    def test_an_adjoint_is_a_function_too(self):
        self.emit(self.write("saxpy.tile", SAXPY), "--grad")
        call = """\
  float d_as[] = {0}, d_xs[] = {0, 0};
  DLTensor d_a = x, d_x = x;
  static uint64_t workspace[4096] __attribute__((aligned(16)));
  const tilert_options options = {.workspace = workspace, .workspace_bytes = sizeof workspace};
  d_a.data = d_as, d_a.ndim = 0, d_x.data = d_xs;
  const tilert_status status = tile_saxpy__saxpy__grad(3, &x, &x, &d_a, &d_x, &y, &options);
  printf("%g %g %g ", d_as[0], d_xs[0], d_xs[1]);
"""
        source = re.sub(".*tile_saxpy__saxpy.*\n", lambda _: call, CALL_SAXPY)
        self.assertEqual(self.run_c(source, "saxpy.o"), "50 30 60 0 10 20\n")

    def test_a_tangent_is_a_function_too(self):
        self.emit(self.write("saxpy.tile", SAXPY), "--tangent", "--grad")
        call = """\
  float t_xs[] = {1, 0}, t_ys[] = {0, 100};
  DLTensor t_x = x, t_y = x;
  t_x.data = t_xs, t_y.data = t_ys;
  printf("%d ", tile_saxpy__saxpy__tangent(3, &y, &y, 2, &t_x, &t_y, NULL) != 0);
  printf("%d ", tile_saxpy__saxpy__tangent(3, &x, &y, 2, &y, &t_y, NULL) != 0);
  tilert_status status = tile_saxpy__saxpy__tangent(3, &x, &y, 2, &t_x, &t_y, NULL);
  printf("%g %g ", t_ys[0], t_ys[1]);
  status = tile_saxpy__saxpy__tangent(1, &y, &y, 0, &t_y, &t_y, NULL);
  printf("%g %g ", t_ys[0], t_ys[1]);
"""
        source = re.sub(".*tile_saxpy__saxpy.*\n", lambda _: call, CALL_SAXPY)
        self.assertEqual(self.run_c(source, "saxpy.o"), "1 1 5 104 10 208 0 26 52\n")

    def test_a_kernel_named_like_an_adjoint_is_refused(self):
        self.write("k.tile", SAXPY + says("saxpy__grad", ""))
        self.assertIn("rename one", self.emit("k.tile", "--grad", status=1).stderr)

    def test_math_needs_no_other_library_and_agrees_with_tilerun(self):
        lines = [f"print({name}(x));" for name in FUNCTIONS]
        lines += ["print(pow(x, x), pow(T(10), x), atan2(x, x), fma(x, x, x), x % T(0.25));"]
        self.write("math.tile", f"kernel k<T>(x: T) threads(1) {{ {' '.join(lines)} }}")
        source = '#include "math.h"\nint main(void) { return !!tile_math__k(0.625f, NULL); }\n'
        for type in ["f16", "bf16", "f32", "f64"]:
            with self.subTest(type):
                self.emit("math.tile", f"-DT={type}")
                wanted = self.tilerun("math.tile", f"-DT={type}", "x=0.625").stdout.split()
                for got, want in zip(self.run_c(source, "math.o").split(), wanted, strict=True):
                    self.assertAlmostEqual(float(got), float(want), places=6)

    def test_each_copy_of_an_entry_keeps_to_its_instruction_set(self):
        for name in ["softmax", "layernorm", "transpose", "matmul"]:
            sizes = ["-DN=768"] if name in ("softmax", "layernorm") else []
            self.emit(ROOT / f"examples/{name}.tile", "-DT=f16", *sizes, "-o", "k.o")
            listing = self.command("objdump", "-d", "--no-show-raw-insn", "k.o")
            code = {"": "", "v3": "", "v4": ""}
            for level, text in re.findall(r"<\S+?(?:\.x86-64-(v\d))?>:\n((?:.+\n)+)", listing):
                code[level] += text
            used = set(re.findall(r"^ +\w+:\t(\w+)", code[""], re.MULTILINE))
            self.assertIn("ret", used)
            newer = "v|pshufb|pmulld|pmov[sz]x|p?blend|round|popcnt|lzcnt|s[ha][lr]x|andn$"
            self.assertEqual([word for word in used if re.match(newer, word)], [])
            self.assertIn("%ymm", code["v3"])
            self.assertNotRegex(code["v3"], r"%zmm|%k\d")
            self.assertIn("%ymm" if name == "transpose" else "%zmm", code["v4"])

    def test_an_object_runs_the_copy_that_the_cpu_may(self):
        # Without FMA, `exp` rounds some results otherwise.
        bits = "bitcast(u32, exp(f32(arange(999)) * x))"
        self.write("bits.tile", f"kernel k(x: f32) blocks(1) {{ print(sum({bits})); }}")
        self.emit("bits.tile")
        source = '#include "bits.h"\nint main(void) { return !!tile_bits__k(0.0625f, NULL); }\n'
        printed = set()
        for name in ["sse2", "avx2", "avx512"]:
            with mock.patch.dict(os.environ, TILE_INSTRUCTION_SET=name):
                wanted = self.tilerun("bits.tile", "x=0.0625").stdout
                self.assertEqual(self.run_c(source, "bits.o"), wanted)
                printed.add(wanted)
        self.assertEqual(len(printed), 2 if "avx2" in Path("/proc/cpuinfo").read_text() else 1)
        with mock.patch.dict(os.environ, TILE_INSTRUCTION_SET="mmx"):
            refusal = self.tilerun("bits.tile", "x=1", status=1).stderr
        self.assertIn("TILE_INSTRUCTION_SET is sse2, avx2 or avx512, not `mmx`", refusal)

    def test_a_depfile_lists_the_imports(self):
        self.write("my lib/$#.tile", "const A = 1;")
        self.write("k.tile", 'import "$#.tile";\n' + says("k", ""))
        self.emit("k.tile", "-I", "my lib", "--depfile", "k.d")
        here = self.folder.resolve()
        wanted = f"k.o: \\\n  {here}/k.tile \\\n  {here}/my\\ lib/$$\\#.tile\n"
        self.assertEqual(self.read("k.d").decode(), wanted)

    def test_only_a_generated_header_is_replaced(self):
        self.write("k.tile", "kernel k() threads(1) {}")
        for _ in range(2):
            self.tilec("k.tile", "--emit", "object")
        self.write("k.h", "int mine;")
        error = self.tilec("k.tile", "--emit", "object", status=1).stderr
        self.assertIn("k.h was not written by tilec", error)
        self.assertEqual(self.read("k.h"), b"int mine;")

    def test_mistakes_write_nothing(self):
        self.write("k.tile", 'import "lib.h";\n' + says("k", ""))
        self.write("lib.h", "const A = 1;")
        self.write("a\nb.tile", says("k", ""))
        for arguments, status, message in [
            (["k.tile", "-o", "-"], 2, "need an output that is a file"),
            (["k.tile", "-o", "k.h"], 1, "two outputs would both be k.h"),
            (["k.tile", "-o", "lib.o"], 1, "lib.h was not written by tilec"),
            (["k.tile", "--depfile", "no/k.d"], 1, "cannot write no/k.d"),
            (["a\nb.tile", "--depfile", "k.d"], 1, "a depfile cannot name"),
        ]:
            self.assertIn(message, self.emit(*arguments, status=status).stderr)
            self.assertEqual(self.files(), ["a\nb.tile", "k.tile", "lib.h"])

    def test_the_cpp_header_launches_by_name_and_throws(self):
        self.emit(self.write("saxpy.tile", SAXPY))
        self.tilec("saxpy.tile")
        source = """\
#include <fstream>
#include <iostream>
#include <sstream>
#include <tilert.hpp>
#include "saxpy.h"
int main() {
  float xs[] = {1, 2, 3, 4}, ys[] = {10, 20};
  auto first = std::make_unique<tilert::Tensor>(tilert::Tensor(tilert::cpu(), xs + 3, {2}, {-2}));
  const tilert::Tensor x = *first, y(tilert::cpu(), ys, {2});
  *first = y;
  tilert::check(tile_saxpy__saxpy(1, x, y, nullptr));
  std::cout << ys[0] << ' ' << ys[1] << '\\n';
  std::ostringstream ptx;
  ptx << std::ifstream("saxpy.ptx").rdbuf();
  try {
    tilert::Module(ptx.str()).launch("saxpy", {}, 2.0f, x, y);
  } catch (const tilert::Error& error) {
    std::cout << error.status() << ' ' << error.what();
  }
}
"""
        self.assertRegex(self.run_cpp(source, "saxpy.o"), "^14 22\n1 PTX needs tensors on a GPU")
