"""However an editor saved a source, it gives the same results and the same places in messages."""

import shutil
import unittest

from tool_test import SAXPY, ToolTest

FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "no last newline": lambda text: text.rstrip(),
    "comments": lambda text: text.replace(";\n", "; // größe 行列 🙂\n"),
}
PATHS = ["größe/行列.tile", "with space/it's.tile", 'a"b\\c.tile', "a:1:2.tile", "a\n.entry.tile"]
VALUES = ("a=2", "x=[1, 2]", "y=[1, 1]")
RESULT = "y: f32[2] = [3 5]\n"


class SourceTest(ToolTest):
    def test_forms_give_the_same_result_and_code(self):
        ptx = self.tilec(self.write("k.tile", SAXPY), "-o", "-").stdout
        for name, form in FORMS.items():
            with self.subTest(name):
                self.write("k.tile", form(SAXPY))
                self.assertEqual(self.tilerun("k.tile", *VALUES).stdout, RESULT)
                self.assertEqual(self.tilec("k.tile", "-o", "-").stdout, ptx)

    def test_forms_give_the_same_places(self):
        for name, form in FORMS.items():
            with self.subTest(name):
                self.write("k.tile", form(SAXPY.replace("a * x", "b * x")))
                self.assertRegex(self.tilec("k.tile", status=1).stderr, "^k.tile:3:11: error")
                self.write("k.tile", form("kernel k() threads(1) { let = 1; }\n"))
                self.assertRegex(self.tilec("k.tile", status=1).stderr, "^k.tile:1:29: error")

    def test_columns_count_characters_and_marks_line_up(self):
        self.write("k.tile", "kernel k() threads(1) {\n\t/* größe */ print(oops);\n}")
        heading, line, marks = self.tilec("k.tile", status=1).stderr.splitlines()[:3]
        self.assertRegex(heading, "^k.tile:2:20: error")
        self.assertEqual(marks.index("^~~~"), line.index("oops"))

    def test_strings_keep_their_text(self):
        self.write("k.tile", 'kernel k() threads(1) { print("größe %s {} \\"行列\\""); }')
        self.assertEqual(self.tilerun("k.tile").stdout, 'größe %s {} "行列"\n')

    def test_utf_16_is_named(self):
        self.write("k.tile", SAXPY.encode("utf-16"))
        self.assertIn("UTF-16", self.tilec("k.tile", status=1).stderr)

    def test_unusual_paths(self):
        for path in PATHS:
            with self.subTest(path):
                self.assertEqual(self.tilerun(self.write(path, SAXPY), *VALUES).stdout, RESULT)
                self.write(path, 'kernel k() threads(1) {\n  assert(tid() > 0, "no");\n}')
                error = self.tilerun(path, status=1).stderr
                self.assert_has(error, f"{path}:2:3: error", "    2 |   assert(")

    @unittest.skipUnless(shutil.which("ptxas"), "skipped: no ptxas")
    def test_ptxas_takes_unusual_paths_and_strings(self):
        for path in PATHS:
            with self.subTest(path):
                self.write(path, 'kernel k() threads(1) { print("größe\\n*/"); }')
                self.tilec(path, "--emit", "cubin", "-o", "k.cubin")
                self.assertEqual(self.read("k.cubin")[:4], b"\x7fELF")

    def test_imports_take_every_form(self):
        self.write("größe/行列.tile", FORMS["bom and crlf"]("const A = 7;\n"))
        self.write("größe/k.tile", 'import "行列.tile";\nkernel k() threads(1) { print(A); }')
        self.assertEqual(self.tilerun("größe/k.tile").stdout, "7\n")
