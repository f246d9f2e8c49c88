"""Runs the real tilec and tilerun, from $TILE_BIN or build/bin, in a scratch folder."""

import functools
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TILE_BIN", ROOT / "build/bin")).resolve()
PATIENCE = 300  # Seconds. Only a hang takes that long.
SANITIZED = "TILE_SANITIZED" in os.environ
measures_bytes = unittest.skipIf(SANITIZED, "skipped: sanitizers take room")

SAXPY = """\
kernel saxpy(a: f32, x: tensor<f32>[N], y: mut tensor<f32>[N]) threads(N) {
  let i = tid();
  y[i] += a * x[i];
}
"""

SOFTMAX = """\
kernel softmax<T, N>(x: tensor<T>[M, N], y: out tensor<T>[M, N]) blocks(M) {
  let row = tid();
  let v = f32(load(x[row]));
  let e = exp(v - max(v));
  store(y[row], T(e / sum(e)));
}
"""


@functools.cache
def has_gpu():
    command = [str(BIN / "tilerun"), "--device", "cuda", "-e", ""]
    return subprocess.run(command, capture_output=True).returncode == 0


def defines_for(source, values):
    """-D options for the compile-time parameters among `values` that have no default."""
    generics = ",".join(re.findall(r"(?:kernel|pipeline) \w+<(.*?)>", source)).split(",")
    names = {name.partition(":")[0].strip() for name in generics if "=" not in name}
    return [f"-D{name}={value}" for name, value in values.items() if name in names]


class ToolTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.data_home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cache_home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        homes = {"XDG_DATA_HOME": str(self.data_home), "XDG_CACHE_HOME": str(self.cache_home)}
        self.enterContext(mock.patch.dict(os.environ, homes, TILE_CACHE_MB=""))

    def write(self, name, contents):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return name

    def read(self, name):
        return (self.folder / name).read_bytes()

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())

    def call(self, tool, *arguments, status=0, **options):
        options = {"stdout": subprocess.PIPE, "input": "", **options}
        result = subprocess.run(
            [BIN / tool, *arguments],
            cwd=self.folder,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            timeout=PATIENCE,
            **options,
        )
        if status is not None:
            self.assertEqual(result.returncode, status, result.stderr)
        return result

    def tilec(self, *arguments, **options):
        return self.call("tilec", *arguments, **options)

    def tilerun(self, *arguments, device="cpu", **options):
        return self.call("tilerun", *arguments, "--device", device, **options)

    def assert_has(self, text, *fragments):
        for fragment in fragments:
            self.assertIn(fragment, text)
