"""Conversions between the 8-bit floats and every type, on each device and in the compiler."""

import numpy as np
from device_test import DeviceTest
from float8_reference import CODES, VALUES, boundaries, nearest
from numpy.testing import assert_array_equal
from tool_test import ToolTest

INTEGERS = {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}

# Values travel as the bits B. A tile converts in pairs or vectors, and an element alone.
CONVERT = """\
kernel convert<From, To, B>(
    x: tensor<B>[N], tiles: out tensor<To>[N], elements: out tensor<To>[N])
    blocks(cdiv(N, 512)) threads(32) {
  let (block, thread) = tid();
  let first = 512 * block;
  store(tiles[first +: 512], To(bitcast(From, load(x[first +: 512]))));
  for i in first + thread..first + 512 step 32 {
    elements[i] = To(bitcast(From, x[i]));
  }
}
"""


def assert_same(actual, expected):
    """Zeros must have the same sign; NaNs need not."""
    assert_array_equal(actual, expected)
    if expected.dtype.kind == "f":
        assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def truncated(values, dtype):
    info = np.iinfo(dtype)
    clamped = [
        min(max(value, info.min), info.max)
        for value in np.where(np.isnan(values), 0, values).tolist()
    ]
    return np.array([int(value) for value in clamped], dtype)


class OnCpu(DeviceTest):
    def check(self, source, bits, target, expected):
        with self.subTest(source=source, target=target):
            np.save(self.folder / "x.npy", bits.view(f"u{bits.itemsize}"))
            types = [f"-DFrom={source}", f"-DTo={target}"]
            results = ["-otiles=tiles.npy", "-oelements=elements.npy"]
            self.output(self.write("convert.tile", CONVERT), "x=x.npy", *types, *results)
            for result in ["tiles.npy", "elements.npy"]:
                assert_same(np.load(self.folder / result), expected)

    def test_every_value_to_every_type(self):
        for name, values in VALUES.items():
            for target in ["f16", "bf16", "f32", "f64", name]:
                self.check(name, CODES, target, values)
            for target, dtype in INTEGERS.items():
                self.check(name, CODES, target, truncated(values, dtype))
            self.check(name, CODES, "bool", values != 0)
            for other in VALUES.keys() - {name}:
                self.check(name, CODES, other, nearest(other, values))

    def test_from_every_16_bit_float(self):
        bits = np.arange(65536, dtype="u2")
        for name in VALUES:
            self.check("f16", bits, name, nearest(name, bits.view("f2")))
            self.check("bf16", bits, name, nearest(name, (bits.astype("u4") << 16).view("f4")))

    def test_from_wide_floats_around_every_tie(self):
        random = np.random.default_rng(8)
        for name in VALUES:
            for source, dtype in [("f32", "f4"), ("f64", "f8")]:
                anything = np.frombuffer(random.bytes(80_000), dtype)
                in_range = np.exp2(random.uniform(-20, 20, 10_000)).astype(dtype)
                x = np.concatenate([boundaries(name, dtype), anything, in_range])
                self.check(source, x, name, nearest(name, x))

    def test_from_integers(self):
        powers = (1 << np.arange(64, dtype="u8")).view("i8")
        numbers = np.concatenate([np.arange(-66_000, 66_000), powers, powers - 1, -powers])
        for name in VALUES:
            for source, dtype in INTEGERS.items():
                x = np.unique(numbers.astype(dtype))
                self.check(source, x, name, nearest(name, x))
            self.check("bool", np.array([False, True]), name, np.array([0.0, 1.0]))


class OnCpuAsSm90a(OnCpu):
    options = ("--arch", "sm_90a")


class OnCuda(OnCpu):
    device = "cuda"


class OnCudaWithoutTheInstructions(OnCuda):
    options = ("--arch", "sm_80")


class InTheCompiler(ToolTest):
    def folded(self, expressions):
        """The values of constants, which cannot have been left to run time."""
        source = f"""const VALUES = [{", ".join(expressions)}];
        kernel k(y: out tensor<f64>[{len(expressions)}]) threads(1) {{
          const for i in 0..{len(expressions)} {{ y[i] = VALUES[i]; }}
        }}"""
        self.tilerun(self.write("k.tile", source), "-oy=y.npy")
        return np.load(self.folder / "y.npy")

    def test_every_value(self):
        for name, values in VALUES.items():
            assert_same(self.folded([f"f32(bitcast({name}, {code}))" for code in CODES]), values)

    def test_around_every_tie(self):
        for name in VALUES:
            x = boundaries(name, "f8")
            expressions = [f"{name}(bitcast(f64, {bits}))" for bits in x.view("u8")]
            assert_same(self.folded(expressions), nearest(name, x))
