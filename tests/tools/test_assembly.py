"""ptxas accepts every example, for every architecture that tilec lists."""

import os
import re
import shutil
import unittest
from concurrent.futures import ThreadPoolExecutor

from tool_test import ROOT, ToolTest, defines_for

# Small heads, or ptxas would spend most of its time on attention.
VALUES = {"T": "bf16", "N": 4096, "H": 8, "D": 16}


@unittest.skipUnless(shutil.which("ptxas"), "skipped: no ptxas")
class Assembly(ToolTest):
    def assemble(self, example, arch):
        output = f"{example.stem}.{arch}.cubin"
        options = [*defines_for(example.read_text(), VALUES), "--arch", arch, "-o", output]
        self.tilec(example, "--emit", "cubin", *options)
        return self.read(output)

    def test_every_example_on_every_architecture(self):
        archs = set(re.findall(r"sm_\d+a?", self.tilec("--help").stdout))
        manual = re.findall(
            r"^\| `--arch ARCH` \| (`sm.*)", (ROOT / "docs/tools.md").read_text(), re.M
        )
        self.assertEqual(set(re.findall(r"sm_\d+a?", manual[0])), archs)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            jobs = {
                (example.name, arch): pool.submit(self.assemble, example, arch)
                for example in sorted(ROOT.glob("examples/*.tile"))
                for arch in sorted(archs)
            }
        for case, job in jobs.items():
            with self.subTest(case):
                self.assertEqual(job.result()[:4], b"\x7fELF")
