"""Every `tile` code block in the README and the manual compiles, and prints what it shows.

A block with a kernel is a file; any other is given to `tilerun -e`, with the thread count that a
comment such as `// With 4 threads.` names. A `text` block straight after it is its output, and a
comment such as `// tilerun FILE x=[1,2]` gives its arguments.
"""

import re
import shlex

from device_test import DeviceTest
from tool_test import ROOT

BLOCK = re.compile(r"^```tile\n(.*?)^```\n(?:\n?```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)


def stand_ins(source: str) -> list[str]:
    """Values for the compile-time parameters that arguments would give."""
    generics = ",".join(re.findall(r"kernel \w+<(.*?)>", source)).split(",")
    names = {name.strip() for name in generics if name.strip().isidentifier()}
    return [f"-D{name}={'f32' if name == 'T' else 64}" for name in sorted(names)]


class OnCpu(DeviceTest):
    def check(self, source: str, shown: str | None) -> None:
        path = self.write("block.tile", source)
        if not re.search(r"^(kernel|pipeline) ", source, re.MULTILINE):
            threads = re.search(r"// With (\d+) threads", source)
            output = self.output("-e", source, *(["--threads", threads[1]] if threads else []))
        elif shown is not None:
            command = re.search(r"// +tilerun \S+(.*)", source)
            output = self.output(path, *shlex.split(command[1] if command else ""))
        else:
            self.tilec(path, *stand_ins(source))
            return
        if shown is not None:
            self.assertEqual(output, shown)

    def test_code_blocks(self):
        count = 0
        for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]:
            text = page.read_text()
            for block in BLOCK.finditer(text):
                count += 1
                with self.subTest(page=page.name, line=text.count("\n", 0, block.start()) + 1):
                    self.check(block[1], block[2])
        self.assertGreater(count, 0)


class OnCuda(OnCpu):
    device = "cuda"
