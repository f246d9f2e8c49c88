"""`import quantization;` against NumPy, to the last bit, and what its PTX costs."""

import re

import numpy as np
from device_test import DeviceTest
from float_types import FORMATS, extremes, largest, rounded
from numpy.testing import assert_array_equal
from test_generated_code import CodeTest

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
EVERY_BYTE = np.arange(256, dtype="u1")

# The weights are the left operand, and stay in registers.
PRODUCT = """\
import quantization;
kernel product<T, MX>(w: tensor<u8>[N, K / 2], scales: tensor<where(MX, u8, T)>[N, K / 32],
                      x: tensor<T>[M, K], y: out tensor<f32>[N, M]) blocks(cdiv(N, 64)) {
  let row = 64 * tid();
  var acc = zeros(f32, [64, 16]);
  for k in 0..K step 128 {
    let (bytes, s) = (load(w[row +: 64, k / 2 +: 64]), load(scales[row +: 64, k / 32 +: 4]));
    let right = transpose(load(x[0 +: 16, k +: 128]));
    if MX {
      acc += matmul(dequantize_mxfp4(T, bytes, s), right);
    } else {
      acc += matmul(dequantize_int4(bytes, s), right);
    }
  }
  store(y[row +: 64, 0 +: 16], acc);
}
"""


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1).astype(int)


def nearest_fp4(x):
    """Of two that are as near, the even code comes first here."""
    codes = np.array([0, 2, 4, 6, 1, 3, 5, 7])
    distances = np.abs(np.minimum(np.abs(x), 6)[..., None] - FP4[codes])
    return codes[distances.argmin(-1)] + 8 * np.signbit(x)


def kernel(parameters, body):
    return f"import quantization;\nkernel k({parameters}) blocks(1) {{ {body} }}"


class OnCpu(DeviceTest):
    def setUp(self):
        super().setUp()
        self.enterContext(np.errstate(all="ignore"))

    def assert_same(self, got, wanted):
        assert_array_equal(got, wanted)
        assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))

    def test_every_byte_unpacks_and_packs_again(self):
        source = kernel(
            """x: tensor<u8>[2, 2, 64], u: out tensor<u8>[2, 2, 128], i: out tensor<i8>[2, 2, 128],
               f: out tensor<f16>[2, 2, 128]""",
            """let p = load(x);
               store(u, unpack_uint4(p)); store(i, unpack_int4(p)); store(f, unpack_fp4(f16, p));
               assert(all(unpack_uint4(load(bitcast(i32, x))) == unpack_uint4(p)));
               assert(all(pack_int4(unpack_uint4(p)) == p) && all(pack_int4(unpack_int4(p)) == p));
               assert(all(pack_fp4(unpack_fp4(f32, p)) == p));""",
        )
        packed = EVERY_BYTE.reshape(2, 2, 64)
        unsigned, signed, floats = self.results(source, "uif", x=packed)
        assert_array_equal(unsigned, nibbles(packed))
        assert_array_equal(signed, (nibbles(packed) ^ 8) - 8)
        self.assert_same(floats, FP4[nibbles(packed)])

    def test_dequantize_int4(self):
        random = np.random.default_rng(1)
        packed = np.stack([random.permutation(EVERY_BYTE) for _ in range(8)])
        zeros = random.integers(0, 17, (8, 4), "u1")
        for name in FORMATS:
            scales = rounded(name, np.r_[extremes(name), random.normal(size=15)]).reshape(8, 4)
            source = kernel(
                f"""x: tensor<u8>[8, 256], s: tensor<{name}>[8, 4], z: tensor<u8>[8, 4],
                    y: out tensor<{name}>[4, 8, 512]""",
                f"""let (p, scales) = (load(x), load(s));
                    store(y[0], dequantize_int4(p, scales));
                    store(y[1], dequantize_int4(p, load(s[0]), load(z)));
                    store(y[2], dequantize_int4(p, scales[:, 3:], {name}(load(z)) + 0.5));
                    store(y[3], dequantize_int4(p, s[7, 3], zeros = 0));""",
            )
            n, s, z = nibbles(packed), scales.repeat(128, 1), zeros.repeat(128, 1)
            wanted = [(n - 8) * s, (n - z) * s[0], (n - z - 0.5) * s[:, -1:], n * s[7, -1]]
            with self.subTest(name):
                (got,) = self.results(source, "y", x=packed, s=scales, z=zeros)
                self.assert_same(got, rounded(name, wanted))

    def test_scales_and_zeros_have_gradients(self):
        source = kernel(
            "x: tensor<u8>[4], s: tensor<bf16>[2], z: tensor<bf16>[2], y: out tensor<bf16>[8]",
            """let (p, scales) = (load(x), load(s));
               store(y, dequantize_int4(p, scales) + dequantize_int4(p, scales, load(z)));""",
        )
        inputs = {"x": np.array([0x10, 0x32, 0xBA, 0xDC], "u1"), "s": [2.0, 3.0], "z": [1.0, 2.0]}
        d_s, d_z = self.results(source, ["d_s", "d_z"], "--grad", **inputs)
        assert_array_equal(d_s, [(6 - 32) + (6 - 4), (46 - 32) + (46 - 8)])
        assert_array_equal(d_z, [-8, -12])

    def test_quantize_int4(self):
        for name in FORMATS:
            x = np.random.default_rng(2).normal(size=(5, 32))
            x[1, :16], x[2, 3], x[3, 3], x[4, 3] = 0, largest(name), np.inf, np.nan
            x = rounded(name, x)
            source = kernel(
                f"""x: tensor<{name}>[5, 32], p: out tensor<u8>[5, 16],
                    s: out tensor<{name}>[5, 2], y: out tensor<{name}>[5, 32]""",
                """let (packed, scales) = quantize_int4(load(x), 16);
                   store(p, packed); store(s, scales);
                   store(y, dequantize_int4(packed, scales));""",
            )
            with self.subTest(name):
                packed, scales, back = self.results(source, "psy", x=x)
                assert_array_equal(
                    scales[:2], rounded(name, abs(x[:2]).reshape(2, 2, 16).max(2) / 7)
                )
                steps = np.nan_to_num(x[:3] / scales[:3].repeat(16, 1))
                assert_array_equal(nibbles(packed[:3]), np.rint(steps) + 8)
                self.assertTrue(0.98 < back[2, 3] / largest(name) <= 1)
                self.assertTrue(np.isnan(back[3:, :16]).all() and np.isfinite(back[3:, 16:]).all())

    def test_dequantize_mxfp4_with_every_exponent(self):
        packed = np.tile(EVERY_BYTE[::17][np.arange(16) * 7 % 16] ^ 0x50, (16, 16))
        exponents = EVERY_BYTE.reshape(16, 16)
        scales = np.where(exponents == 255, np.nan, np.exp2(exponents - 127.0))
        for name in FORMATS:
            source = kernel(
                f"x: tensor<u8>[16, 256], e: tensor<u8>[16, 16], y: out tensor<{name}>[16, 512]",
                f"store(y, dequantize_mxfp4({name}, load(x), load(e)));",
            )
            with self.subTest(name):
                (got,) = self.results(source, "y", x=packed, e=exponents)
                self.assert_same(got, rounded(name, FP4[nibbles(packed)] * scales.repeat(32, 1)))

    def test_pack_fp4_around_every_tie(self):
        ties = np.arange(0, 8, 0.25)
        x = np.concatenate([ties, np.nextafter(ties, 9), np.nextafter(ties, -9), [1e300, np.inf]])
        x = np.concatenate([x, -x])
        source = kernel(
            f"x: tensor<f64>[{x.size}], y: out tensor<u8>[{x.size // 2}]",
            "store(y, pack_fp4(load(x))); assert(pack_fp4(full([2], f32(nan)))[0] & 0x77 == 0);",
        )
        assert_array_equal(nibbles(self.results(source, "y", x=x)[0]), nearest_fp4(x))

    def test_quantize_mxfp4(self):
        sizes = np.exp2([0, -140, -126, -124, 50, 124, -np.inf, 0, 0])[:, None]
        x = (np.random.default_rng(3).normal(size=(9, 64)) * sizes).astype("f4")
        x[5, 0], x[7, 0], x[8, 0] = largest("f32"), np.inf, np.nan
        source = kernel(
            "x: tensor<f32>[9, 64], p: out tensor<u8>[9, 32], e: out tensor<u8>[9, 2]",
            """let (packed, exponents) = quantize_mxfp4(load(x));
               store(p, packed); store(e, exponents);""",
        )
        packed, exponents = self.results(source, "pe", x=x)
        tops = np.abs(x.astype("f8")).reshape(9, 2, 32).max(2)
        powers = np.maximum(np.floor(np.log2(tops)) - 2, -127)
        assert_array_equal(exponents, np.where(np.isfinite(tops), powers + 127, 255))
        assert_array_equal(nibbles(packed[:7]), nearest_fp4(x / np.exp2(powers).repeat(32, 1))[:7])

    def test_products_with_ragged_edges(self):
        random = np.random.default_rng(4)
        w, x = random.integers(0, 256, (70, 80), "u1"), random.integers(-3, 4, (5, 160)) * 1.0
        powers = random.integers(-2, 3, (70, 5))
        for name, is_mx in ("f16", False), ("bf16", False), ("bf16", True):
            scales = (powers + 127).astype("u1") if is_mx else np.exp2(powers)
            values = FP4[nibbles(w)] if is_mx else nibbles(w) - 8
            options = f"-DT={name}", f"-DMX={str(is_mx).lower()}"
            (got,) = self.results(PRODUCT, "y", *options, w=w, scales=scales, x=x)
            assert_array_equal(got, values * np.exp2(powers).repeat(32, 1) @ x.T)


class OnCpuAsSm80(OnCpu):
    options = ("--arch", "sm_80")


class OnCpuAsSm90a(OnCpu):
    options = ("--arch", "sm_90a")


class OnCuda(OnCpu):
    device = "cuda"


class OnCudaAsSm75(OnCuda):
    options = ("--arch", "sm_75")


class Code(CodeTest):
    def test_a_byte_takes_two_packed_instructions_and_no_conversion(self):
        bytes_of_thread = 64 * 64 // 128
        for name, is_mx in ("f16", "false"), ("bf16", "false"), ("bf16", "true"):
            with self.subTest(name, mx=is_mx):
                product = self.write("k.tile", PRODUCT), f"-DT={name}", f"-DMX={is_mx}"
                code = self.fast_entry(product)
                self.assertEqual(code.count(f"fma.rn.{name}x2"), 2 * bytes_of_thread)
                self.assertNotRegex(code, r"cvt\S*\.b?f(16|32)")
                spills = re.findall(r"(\d+) bytes spill stores", self.assemble(product, "sm_90a"))
                self.assertEqual(set(spills), {"0"})
