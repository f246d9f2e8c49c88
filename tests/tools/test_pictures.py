"""Each picture in the layouts tutorial is what `:layout` draws for its caption."""

import re

from tool_test import ROOT, ToolTest

PICTURE = re.compile(r"^!\[(.*)\]\((layouts/\w+\.svg)\)$", re.MULTILINE)


class Pictures(ToolTest):
    def test_are_current(self):
        pictures = PICTURE.findall((ROOT / "docs/layouts.md").read_text())
        self.assertEqual(len(pictures), len(list(ROOT.glob("docs/layouts/*.svg"))))
        (self.folder / "layouts").mkdir()
        commands = "".join(f":layout {layout} {path}\n" for layout, path in pictures)
        self.tilerun(input=commands)
        for _, path in pictures:
            self.assertEqual((self.folder / path).read_text(), (ROOT / "docs" / path).read_text())
