"""The example notebook and some more cells, in a real Jupyter kernel."""

import os
from xml.etree import ElementTree

import tilec
from package_test import PATIENCE, ROOT, PackageTest, library

nbclient, nbformat = library("nbclient"), library("nbformat")

MORE = {
    "named": "%%tile k\nkernel one(y: out tensor<i32>[]) threads(1) { y[] = totl; }",
    "late mistake": "k.one()",
    "early mistake": "%%tile\n\nkernel two(",
    "entry's mistake": "%tile totl",
    "braces": "%tile if sum(t) > 0 { print(1); } // No kernel here.",
    "comment": "%%tile\n// No kernel here.\nmax(t)",
    "help": "help(unit_rows)",
}


def text_of(cell):
    (output,) = cell.outputs
    if output.output_type == "error":
        return f"{output.ename}: {output.evalue}"
    return output.get("text") or output.data["text/plain"]


class Notebook(PackageTest):
    def test_in_a_jupyter_kernel(self):
        os.environ.update(IPYTHONDIR=str(self.folder), JUPYTER_DATA_DIR=str(self.folder))
        notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
        shown = [cell for cell in notebook.cells if cell.cell_type == "code"]
        tags = {"tags": ["raises-exception"]}
        more = {name: nbformat.v4.new_code_cell(text, metadata=tags) for name, text in MORE.items()}
        notebook.cells += more.values()
        nbclient.execute(notebook, cwd=str(self.folder), timeout=PATIENCE)

        _, _, rows, gradient, check, explanation, entry, *pictures = shown
        self.assertIn("[[0.6, 0.8],", text_of(rows))
        self.assertRegex(text_of(gradient), r"\[\[ 0.128\d* *, -0.096")
        self.assertIn("`d_x` agrees with finite differences", text_of(check))
        self.assertIn("let v = f32(load(x[tid()]));\n", text_of(explanation))
        self.assertEqual(text_of(entry), "496\n")
        for picture in pictures:
            svg = ElementTree.fromstring(picture.outputs[0].data["image/svg+xml"])
            self.assertIn("T7:3", "".join(svg.itertext()))
        self.assertIn("CompileError: <source>:2:53: error: unknown", text_of(more["late mistake"]))
        self.assertIn("<source>:3:", more["early mistake"].outputs[0].traceback[0])
        self.assertIn("unknown name `totl`", text_of(more["entry's mistake"]))
        self.assertEqual((text_of(more["braces"]), text_of(more["comment"])), ("1\n", "31\n"))
        self.assertIn("Scales each row to a length of 1.", text_of(more["help"]))

    def test_a_layout_without_one(self):
        drawn = "items(2) * threads(2)\nT0:0 T1:0 T0:1 T1:1"
        self.assertEqual(repr(tilec.layout("striped(2, 2)")), drawn)
        self.refuses(tilec.LaunchError, "which has no layout", tilec.layout, "1")
        self.refuses(tilec.CompileError, "unknown name", tilec.layout, "stripd(2, 2)")
