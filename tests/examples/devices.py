"""Runs the real tools, on each device."""

import functools
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TILE_BIN", ROOT / "build/bin"))
DEVICES = {
    "cpu": ["--device", "cpu"],
    "cpu_sm_80": ["--device", "cpu", "--arch", "sm_80"],
    "cpu_sm_90a": ["--device", "cpu", "--arch", "sm_90a"],
    "cuda": ["--device", "cuda"],
}


def run(tool: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in (BIN / tool, *arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)


@functools.cache
def has_gpu() -> bool:
    chosen = run("tilerun", "examples/map.tile", "--device", "auto")
    assert chosen.returncode == 0, chosen.stderr
    return "CPU" not in chosen.stderr


class DeviceTest(unittest.TestCase):
    device = "cpu"

    def setUp(self) -> None:
        if self.device == "cuda" and not has_gpu():
            self.skipTest("skipped: no GPU")
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def tilerun(self, *arguments: str | Path) -> str:
        done = run("tilerun", *arguments, *DEVICES[self.device])
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout
