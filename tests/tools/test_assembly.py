"""ptxas accepts every example, and code for every architecture that tilec lists."""

import itertools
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
        source = example.read_text()
        values = {**VALUES, "T": "f32", "N": 16} if "import linalg" in source else VALUES
        options = [*defines_for(source, values), "--arch", arch, "-o", output]
        if "...M" in source and (example.stem, arch) != ("softmax", "sm_90a"):
            options.append("-DN=4096")  # The code for every length takes ptxas seconds.
        self.tilec(example, "--emit", "cubin", *options)
        return self.read(output)

    def test_examples_and_architectures(self):
        archs = set(re.findall(r"sm_\d+a?", self.tilec("--help").stdout))
        manual = re.findall(
            r"^\| `--arch ARCH` \| (`sm.*)", (ROOT / "docs/tools.md").read_text(), re.M
        )
        self.assertEqual(set(re.findall(r"sm_\d+a?", manual[0])), archs)
        # Each example takes Hopper, and the others in turn.
        others = itertools.cycle(sorted(archs - {"sm_90a"}))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            jobs = {
                (example.name, arch): pool.submit(self.assemble, example, arch)
                for example in sorted(ROOT.glob("examples/*.tile"))
                for arch in ["sm_90a", next(others), next(others)]
            }
        for case, job in jobs.items():
            with self.subTest(case):
                self.assertEqual(job.result()[:4], b"\x7fELF")
