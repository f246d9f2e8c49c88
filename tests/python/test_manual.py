"""Runs each `python` block of the README and the manual."""

import contextlib
import io
import os
import re

import tilec
from package_test import ROOT, PackageTest, library

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax, torch = library("jax"), library("torch")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Manual(PackageTest):
    def run_block(self, block):
        """Gives the names that it leaves, and what it prints."""
        sources = [ROOT / f"examples/{name}.tile" for name in ("softmax", "topk", "saxpy")]
        k = tilec.compile("".join(source.read_text() for source in sources))
        names = {"tilec": tilec, "torch": torch, "jax": jax, "k": k}
        names |= {"x": torch.zeros(2, 4), "y": torch.zeros(2, 4)}
        with contextlib.chdir(ROOT), contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(block.replace('"cuda"', repr(DEVICE)), names)
        return names, printed.getvalue()

    def test_blocks(self):
        blocks = [block for page in PAGES for block in BLOCK.findall(page.read_text())]
        self.assertTrue(blocks)
        for block in blocks:
            with self.subTest(block):
                names, printed = self.run_block(block)
                if "print(y)" in block:
                    self.assertEqual(printed, "[[0.25 0.25 0.25 0.25]]\n")
                if "attend" in names:
                    result = names["attend"](torch.zeros(2, 4), torch.ones(4, 3))
                    self.assertEqual(result.tolist(), [[1] * 3] * 2)
                if "attend_in_jax" in names:
                    result = names["attend_in_jax"](jax.numpy.zeros((2, 4)), jax.numpy.ones((4, 3)))
                    self.assertEqual(result.tolist(), [[1] * 3] * 2)
