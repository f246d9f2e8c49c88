"""Tests of the package `tilec`, which must be importable. A missing library skips its tests."""

import importlib
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import tilec

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TILE_BIN", ROOT / "build/bin")).resolve()
PATIENCE = 600  # Seconds. Only a hang takes that long.

KERNELS = tilec.load(Path(__file__).with_name("kernels.tile"))

# Their adjoints read their outputs, and no `grad` clause in the program tells so.
READ_BACK = tilec.compile("""
kernel draw(next: mut tensor<i32>[], slot: out tensor<i32>[P]) threads(P) {
  slot[tid()] = atomic_add(next[], 1);
}
kernel place<T>(x: tensor<T>[N], slot: tensor<i32>[N], y: out tensor<T>[N]) threads(N) {
  y[slot[tid()]] = x[tid()] * x[tid()];
}
pipeline shuffled<T>(x: tensor<T>[N], slot: out tensor<i32>[N], y: out tensor<T>[N]) {
  launch draw(zeroed(i32, []), slot);
  launch place(x, slot, y);
}
kernel times<T>(a: tensor<T>[N], b: tensor<T>[N], y: out tensor<T>[N]) threads(N) {
  y[tid()] = a[tid()] * b[tid()];
}
pipeline first_cube<T>(x: tensor<T>[N], square: out tensor<T>[N], cube: out tensor<T>[N]) {
  launch times(x[:1], x[:1], square[:1]);
  launch times(x, square, cube);
}
""")


def example(name):
    return tilec.load(ROOT / f"examples/{name}.tile")[name]


def library(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise unittest.SkipTest(f"skipped: no {name}") from None


def softmax_of(x):
    e = np.exp(np.float64(x) - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def random(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def floats(values):
    return np.array(values, np.float32)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


class PackageTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        homes = {"XDG_DATA_HOME": self.folder / "data", "XDG_CACHE_HOME": self.folder / "cache"}
        self.enterContext(mock.patch.dict(os.environ, {k: str(v) for k, v in homes.items()}))

    def write(self, name, contents):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    def command(self, *arguments, **options):
        options = {"cwd": self.folder, "timeout": PATIENCE, **options}
        done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def python(self, *arguments, **options):
        return self.command(sys.executable, *arguments, **options)

    def refuses(self, error, text, function, /, *args, **kwargs):
        with self.assertRaises(error) as caught:
            function(*args, **kwargs)
        self.assertIn(text, str(caught.exception))
