"""Matrix products against NumPy in float64. Small whole numbers make every sum exact."""

from itertools import pairwise, product

import numpy as np
from device_test import DeviceTest
from numpy.testing import assert_allclose, assert_array_equal
from test_examples import normal, softmax
from tool_test import ROOT

# A and B say how each operand is stored: 0 as it is used, 1 transposed.
GENERAL = """\
fn operand(x, flipped, r, c, R, C) {
  if flipped == 1 { return transpose(load(x[c +: C, r +: R])); }
  return load(x[r +: R, c +: C]);
}
kernel general<T, TB, U, BM, BN, BK, A = 0, B = 0, P = f32, STAGES = 0, CLUSTER = 0>(
    a: tensor<T>[A0, A1], b: tensor<TB>[B0, B1], c: out tensor<U>[M, N], k: i32)
    blocks(cdiv(M, BM), cdiv(N, BN)) hint(stages = STAGES, cluster = CLUSTER) {
  let (i, j) = tid();
  var acc = zeros(dtype(matmul(zeros(T, [1, 1]), zeros(T, [1, 1]))), [BM, BN]);
  for at in 0..k step BK {
    acc = matmul(operand(a, A, i * BM, at, BM, BK), operand(b, B, at, j * BN, BK, BN), acc,
                 precision = P);
  }
  store(c[i * BM +: BM, j * BN +: BN], U(acc));
}
"""


ANY_SHAPES = """\
kernel any_shapes<T>(a: tensor<f64>{A}, b: tensor<f64>{B}, start: tensor<f64>{C},
                     c: out tensor<f64>{C}) blocks(1) {{
  let (left, right) = (T(load(a)), T(load(b)));
  let product = matmul(left, right);
  store(c, f64(matmul(left, right, product + dtype(product)(load(start)))));
}}
"""

SHIFTED = """\
kernel shifted(a: tensor<bf16>[64, 16], row: i32, column: i32, c: out tensor<f32>[64, 64])
    blocks(1) {
  store(c[row +: 64, 8 * column +: 64], matmul(load(a), transpose(load(a))));
}
"""

ADDED = """\
kernel added(a: tensor<bf16>[64, 16], row: i32, column: i32, c: mut tensor<f32>[M, N]) blocks(1) {
  for i in row..row + 2 {
    atomic_add(c[16 * i +: 64, 32 * column +: 64], matmul(load(a), transpose(load(a))));
  }
}
"""

BOTH = """\
kernel both(a: tensor<bf16>[80, K], b: tensor<bf16>[K, 64], c: out tensor<f32>[80, 64])
    blocks(1) threads(128) {
  var (tall, flat) = (zeros(f32, [64, 64]), zeros(f32, [16, 64]));
  for k in 0..K step 32 {
    let right = load(b[k +: 32]);
    tall += matmul(load(a[0 +: 64, k +: 32]), right);
    flat += matmul(load(a[64 +: 16, k +: 32]), right);
  }
  store(c[0 +: 64], tall);
  store(c[64 +: 16], flat);
}
"""

# Its second product runs an iteration late on sm_90a.
CHAIN = """\
kernel chain(q: tensor<bf16>[64, 16], k: tensor<bf16>[S, 16], v: tensor<bf16>[S, 32],
             bias: tensor<f32>[S], start: i32, stop: i32, o: out tensor<f32>[64, 32]) blocks(1) {
  let queries = load(q);
  var acc = full([64, 32], f32(1));
  for j in start..stop step 32 {
    let scores = matmul(queries, transpose(load(k[j +: 32])), load(bias[j +: 32]));
    acc = matmul(bf16(scores), load(v[j +: 32]), 2 * acc);
  }
  store(o, acc);
}
"""

# The tensor changes between its load and the product.
OVERWRITTEN = """\
kernel overwritten<T>(a: mut tensor<T>[128, 128], c: out tensor<f32>[128, 128]) blocks(1) {
  let (left, right) = (load(a), load(a[1 +: 128, 1 +: 128]));
  store(a, zeros(T, [128, 128]));
  store(c, matmul(left, right));
}
"""

# Each block multiplies the rows of one sequence, and must neither read nor write its neighbours'.
RAGGED = """\
kernel ragged(a: tensor<bf16>[M, 64], starts: tensor<i32>[B], c: mut tensor<f32>[M, 64])
    blocks(B - 1, 2) {
  let (b, i) = tid();
  let (start, stop) = (starts[b], starts[b + 1]);
  var acc = zeros(f32, [128, 64]);
  for k in -64..256 step 64 {
    let rows = load(a[start:stop][k +: 64], fill = 0);
    acc += matmul(load(a[start:stop][i * 128 +: 128], fill = 0), transpose(rows));
  }
  store(c[start:stop][i * 128 +: 128], acc);
}
"""

SPLIT_K = """\
kernel split_k(a: tensor<bf16>[M, K], b: tensor<bf16>[K, N], bad: i32, c: mut tensor<f32>[M, N])
    blocks(2, cdiv(M, 128), cdiv(N, 64)) {
  let (half, i, j) = tid();
  assert(100 * half + 10 * i + j != bad);
  var acc = zeros(f32, [128, 64]);
  for k in 0..K step 64 {
    let at = k + half * 32;
    acc += matmul(load(a[i * 128 +: 128, at +: 32]), load(b[at +: 32, j * 64 +: 64]));
  }
  atomic_add(c[i * 128 +: 128, j * 64 +: 64], acc);
}
"""

# Blocks in different columns fill different numbers of stages.
TRIANGULAR = """\
kernel triangular(a: tensor<f16>[M, K], b: tensor<f16>[K, N], c: out tensor<f32>[M, N])
    blocks(cdiv(M, 128), cdiv(N, 128)) {
  let (i, j) = tid();
  var acc = zeros(f32, [128, 128]);
  for k in 0..K step 64 {
    if k <= j * 192 {
      acc += matmul(load(a[i * 128 +: 128, k +: 64]), load(b[k +: 64, j * 128 +: 128]));
    }
  }
  store(c[i * 128 +: 128, j * 128 +: 128], acc);
}
"""


def whole(*shape, low=-3):
    return np.random.default_rng(shape).integers(low, 4, shape).astype(np.float64)


class Products(DeviceTest):
    def run_on(self, source, output, *options, **inputs):
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
        values = [f"{name}={name}.npy" for name in inputs]
        self.output(source, *values, *options, "-o", f"{output}=result.npy")
        return np.load(self.folder / "result.npy")

    def example(self, name, output, *options, **inputs):
        return self.run_on(ROOT / f"examples/{name}.tile", output, *options, **inputs)

    def assert_close(self, got, expected, tolerance=1e-2):
        self.assertEqual(got.shape, expected.shape)
        assert_allclose(got, expected, rtol=tolerance, atol=tolerance * np.abs(expected).mean())

    def check(self, size, tile, type_name="bf16", result="f32", **defines):
        with self.subTest(size=size, tile=tile, type=type_name, **defines):
            m, n, k = size
            low = 0 if type_name.startswith("u") else -3
            a, b = whole(m, k, low=low), whole(k, n, low=low)
            stored = [
                np.ascontiguousarray(x.T if defines.get(side) else x)
                for side, x in [("A", a), ("B", b)]
            ]
            if type_name[0] in "iu":
                stored = [x.astype(np.int64) for x in stored]
            defines |= dict(zip(["BM", "BN", "BK"], tile, strict=True), T=type_name, U=result)
            defines["TB"] = type_name
            options = [f"-D{name}={value}" for name, value in defines.items()]
            got = self.run_on(
                self.write("general.tile", GENERAL),
                "c",
                *options,
                f"M={m}",
                f"N={n}",
                f"k={k}",
                a=stored[0],
                b=stored[1],
            )
            assert_array_equal(got, a @ b)

    def check_mixed_types(self):
        """Each operand has values that the other's type cannot hold."""
        values: dict[str, list[float]] = {
            "u8": [0, 3, 200, 255],
            "i8": [-128, -2, 5, 127],
            "f8e4m3": [-1.125, 0, 1, 1.875],
            "f8e5m2": [-512, 0, 512, 1024],
        }
        random = np.random.default_rng(0)
        source = self.write("general.tile", GENERAL)
        pairs = [("u8", "i8"), ("i8", "u8"), ("f8e4m3", "f8e5m2"), ("f8e5m2", "f8e4m3")]
        for (left, right), flipped in product(pairs, [0, 1]):
            with self.subTest(left=left, right=right, flipped=flipped):
                a, b = random.choice(values[left], (80, 96)), random.choice(values[right], (96, 48))
                result = "f32" if left[0] == "f" else "i32"
                options = f"-DT={left} -DTB={right} -DU={result} -DB={flipped} M=80 N=48 k=96"
                stored = np.ascontiguousarray(b.T if flipped else b)
                tile = "-DBM=64", "-DBN=32", "-DBK=64"
                got = self.run_on(source, "c", *options.split(), *tile, a=a, b=stored)
                assert_array_equal(got, a @ b)


class OnCpu(Products):
    def test_each_operand_order_and_panel_width(self):
        for tile in [(64, 64, 64), (64, 32, 32), (64, 48, 16), (128, 96, 128)]:
            for a, b in np.ndindex(2, 2):
                self.check((136, 104, 200), tile, A=a, B=b)

    def test_each_type(self):
        for b in [0, 1]:
            size, tile = (80, 48, 208), (64, 32, 64)
            for type_name in ["f16", "f32", "f8e4m3", "f8e5m2"]:
                self.check(size, tile, type_name, B=b)
            self.check(size, tile, "f32", B=b, P="tf32")
            self.check(size, tile, "f64", "f64", B=b)
            for type_name in ["i8", "u8", "i16"]:
                self.check(size, tile, type_name, "i32", B=b)

    test_mixed_types = Products.check_mixed_types

    def test_each_type_of_result(self):
        for result in ["i8", "f16", "bf16", "f64"]:
            self.check((70, 96, 8), (64, 64, 16), result=result)

    def test_tiles_of_any_shape(self):
        for tile in [(1, 1, 1), (3, 5, 7), (16, 8, 16), (48, 24, 32), (20, 30, 24), (64, 8, 16)]:
            self.check((50, 40, 72), tile)
        for tile in [(128, 176, 32), (192, 64, 32), (256, 64, 32), (64, 272, 16)]:
            self.check((260, 280, 72), tile)

    def test_any_number_of_iterations_and_stages(self):
        for stages in [2, 3]:
            for iterations in [0, 1, 2, 3, 4, 7]:
                self.check((136, 40, 32 * iterations), (128, 32, 32), STAGES=stages)

    def test_clusters_with_odd_and_even_grids(self):
        for size in [(128, 64, 96), (380, 136, 96), (2200, 72, 40)]:
            for tile in [(128, 64, 32), (64, 64, 32), (128, 16, 32)]:
                self.check(size, tile, CLUSTER=2)

    def test_clusters_along_an_extent_of_one(self):
        for size in [(640, 100, 64), (100, 640, 64), (1, 1, 8)]:
            self.check(size, (128, 128, 64), B=1)

    def test_clusters_whose_blocks_skip_products(self):
        source, b = self.write("triangular.tile", TRIANGULAR), whole(512, 384)
        used = np.arange(512)[:, None] // 64 <= np.arange(384) // 128 * 3
        for rows in [128, 300]:
            a = whole(rows, 512)
            assert_array_equal(self.run_on(source, "c", a=a, b=b), a @ (b * used))

    def test_wide_and_flat_results(self):
        for b in [0, 1]:
            self.check((70, 600, 72), (64, 512, 32), B=b)
            self.check((130, 600, 72), (128, 512, 16), B=b)
            for rows in [1, 8, 20, 32]:
                self.check((21, 136, 72), (rows, 128, 32), A=b, B=b)
        self.check((70, 400, 160), (64, 384, 64), "i8", "i32", B=1)

    def test_views_with_bounds_from_memory(self):
        a, starts = whole(400, 64), np.array([3, 3, 4, 204, 332, 390], "i4")
        expected = np.full((400, 64), 7.0)
        for start, stop in pairwise(starts):
            rows = np.pad(a[start:stop], ((0, 256 - stop + start), (0, 0)))
            expected[start:stop] = a[start:stop] @ rows.reshape(4, 64, 64).sum(axis=0).T
        source = self.write("ragged.tile", RAGGED)
        got = self.run_on(source, "c", a=a, starts=starts, c=np.full((400, 64), 7.0))
        assert_array_equal(got, expected)

    def test_atomics_and_asserts_in_reordered_blocks(self):
        a, b = whole(300, 136), whole(136, 136)
        source = self.write("split_k.tile", SPLIT_K)
        got = self.run_on(source, "c", "bad=-1", a=a, b=b, c=np.ones((300, 136)))
        assert_array_equal(got, a @ b + 1)
        with self.assertRaisesRegex(AssertionError, "in block 16,"):
            self.run_on(source, "c", "bad=121", a=a, b=b, c=got)

    def test_clusters_with_tiles_that_do_not_halve(self):
        for columns in [24, 136]:
            self.check((256, columns, 128), (128, columns, 64), B=1, CLUSTER=2)

    def test_a_store_that_starts_before_its_tensor(self):
        a = whole(64, 16)
        source = self.write("shifted.tile", SHIFTED)
        for row, column in [(-44, 0), (3, -16), (-100, -8)]:
            padded = np.zeros((264, 264))
            padded[100 + row :, 100 + column :][:64, :64] = a @ a.T
            got = self.run_on(source, "c", f"row={row}", f"column={column // 8}", a=a)
            assert_array_equal(got, padded[100:164, 100:164])

    def test_adds_that_hang_over_every_edge(self):
        a = whole(64, 16)
        source = self.write("added.tile", ADDED)
        for row, column in [(-1, -1), (1, 1)]:
            padded = np.ones((250, 228))
            for turn in range(2):
                padded[64 + 16 * (row + turn) :, 64 + 32 * column :][:64, :64] += a @ a.T
            got = self.run_on(source, "c", f"row={row}", f"column={column}", "c=ones(70,68)", a=a)
            assert_array_equal(got, padded[64:134, 64:132])

    def test_one_operand_for_both_kinds_of_instruction(self):
        a, b = whole(80, 160), whole(160, 64)
        assert_array_equal(self.run_on(self.write("both.tile", BOTH), "c", a=a, b=b), a @ b)

    def test_rows_that_start_unaligned(self):
        self.check((70, 50, 250), (64, 32, 32), "f32", P="tf32", B=1)
        for k in [98, 99, 100]:
            self.check((131, k - 22, k), (128, 64, 32))

    def test_large_unaligned_operands_are_staged_in_parts(self):
        for a, b in [(0, 0), (1, 1)]:
            self.check((131, 259, 99), (128, 256, 64), A=a, B=b)
        self.check((67, 181, 131), (64, 176, 128), "f8e4m3")
        self.check((67, 181, 131), (64, 176, 128), "i8", "i32", B=1)

    def test_an_operand_is_read_before_its_tensor_changes(self):
        a = whole(128, 128)
        source = self.write("overwritten.tile", OVERWRITTEN)
        for type_name in ["bf16", "f32"]:
            got = self.run_on(source, "c", f"-DT={type_name}", a=a)
            assert_array_equal(got, a @ np.pad(a[1:, 1:], (0, 1)))

    def test_chained_products_with_any_number_of_iterations(self):
        q, k, v, bias = whole(64, 16), whole(128, 16), whole(128, 32), whole(128)
        source = self.write("chain.tile", CHAIN)
        for start, stop in [(0, 0), (64, 32), (0, 1), (32, 96), (0, 128)]:
            expected = np.ones((64, 32))
            for keys in (slice(j, j + 32) for j in range(start, stop, 32)):
                expected = 2 * expected + (q @ k[keys].T + bias[keys]) @ v[keys]
            bounds = f"start={start}", f"stop={stop}"
            assert_array_equal(
                self.run_on(source, "o", *bounds, q=q, k=k, v=v, bias=bias), expected
            )

    def test_matmul_example(self):
        a, b = normal(300, 136), normal(136, 264)
        self.assert_close(self.example("matmul", "c", "-DT=bf16", a=a, b=b), a @ b)

    def test_linear_example(self):
        x, weight, bias = normal(140, 72), normal(264, 72) / 8, normal(264)
        v = x @ weight.T + bias
        expected = 0.5 * v * (1 + np.tanh(np.sqrt(2 / np.pi) * (v + 0.044715 * v**3)))
        got = self.example("linear", "y", "-DT=bf16", x=x, weight=weight, bias=bias)
        self.assert_close(got, expected)

    def test_batched_example(self):
        a, b = normal(3, 130, 72), normal(3, 72, 40)
        self.assert_close(self.example("batched_matmul", "c", "-DT=bf16", a=a, b=b), a @ b)

    def test_f8_example(self):
        a, b = whole(130, 272) / 2, whole(40, 272)
        self.assert_close(self.example("f8_matmul", "c", "scale=0.25", a=a, b=b), a @ b.T / 4)

    def test_vectors_and_batches(self):
        for left, right, type_name in [
            *[((5,), (5,), "i8"), ((7, 40), (40,), "bf16"), ((40,), (40, 9), "f8e4m3")],
            *[((6,), (6, 1), "f32"), ((3, 2, 5), (5,), "f16"), ((5,), (2, 3, 5, 4), "f64")],
            *[((50, 3, 3), (50, 3, 3), "f32"), ((2, 1, 3, 4), (3, 4, 1), "i32")],
            *[((3, 20, 32), (32, 24), "f16"), ((1, 16, 16), (1, 1, 16, 16), "bf16")],
            *[((3, 20, 32), (3, 32, 24), "bf16"), ((16, 32), (2, 32, 8), "i8")],
            *[((2, 1, 16, 16), (3, 16, 16), "f16"), ((2, 64, 32), (2, 32, 64), "f16")],
        ]:
            with self.subTest(left=left, right=right):
                a, b = whole(*left), whole(*right) - 1
                start = whole(*np.shape(a @ b)) if np.ndim(a @ b) else np.array(2.0)
                shapes = {"A": list(left), "B": list(right), "C": list(start.shape)}
                source = self.write("k.tile", ANY_SHAPES.format(**shapes))
                got = self.run_on(source, "c", f"-DT={type_name}", a=a, b=b, start=start)
                assert_array_equal(got, 2 * (a @ b) + start)

    def test_int4_example(self):
        x, scales = whole(20, 288), whole(136, 3) / 4
        nibbles = np.random.default_rng(4).integers(0, 16, (136, 288))
        packed = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).astype(np.uint8)
        weight = (nibbles - 8) * scales.repeat(128, axis=1)[:, :288]
        got = self.example("int4_matmul", "y", "-DT=f16", x=x, weight=packed, scales=scales)
        self.assert_close(got, x @ weight.T)

    def test_attention_example(self):
        for causal, heads, length, keys, size in [
            (False, 2, 130, 300, 64),
            (True, 1, 300, 300, 128),
            (True, 2, 70, 1, 32),
            (False, 1, 5, 256, 40),
        ]:
            with self.subTest(causal=causal, length=length, keys=keys, size=size):
                q = normal(1, 2 * heads, length, size)
                k, v = normal(2, 1, heads, keys, size)
                scores = q @ k.repeat(2, axis=1).swapaxes(2, 3) / np.sqrt(size)
                if causal:
                    scores = np.where(np.tri(length, keys) > 0, scores, -np.inf)
                weights = softmax(scores.reshape(-1, keys)).reshape(scores.shape)
                options = ["-DT=bf16", f"-DCAUSAL={str(causal).lower()}"]
                got = self.example("attention", "o", *options, q=q, k=k, v=v)
                self.assert_close(got, weights @ v.repeat(2, axis=1), 3e-2)

    def test_attention_on_large_scores(self):
        large = np.full((1, 1, 130, 64), 30000, "f4")
        got = self.example("attention", "o", "-DT=bf16", q=large, k=large, v=large)
        np.testing.assert_array_equal(got, 29952)
        # Each of 130 queries gives each key a weight of 1 / 130.
        got = self.example("attention", "d_v", "-DT=bf16", "--grad", q=large, k=large, v=large)
        self.assert_close(got, np.ones_like(large), 1e-2)


class OnCpuAsSm80(OnCpu):
    options = ("--arch", "sm_80")


class OnCpuAsSm90(OnCpu):
    """TMA without wgmma, as on sm_100 and sm_120."""

    options = ("--arch", "sm_90")


class OnCpuAsSm90a(OnCpu):
    options = ("--arch", "sm_90a")


class OnCpuAsSm75(Products):
    options = ("--arch", "sm_75")

    def test_products_without_tensor_cores(self):
        for type_name in ["bf16", "f8e4m3", "f32"]:
            self.check((136, 104, 200), (64, 48, 32), type_name, B=1)

    test_attention_example = OnCpu.test_attention_example
    test_mixed_types = OnCpu.test_mixed_types


class OnCpuAsSm89(Products):
    options = ("--arch", "sm_89")

    test_mixed_types = OnCpu.test_mixed_types


class OnCuda(OnCpu):
    device = "cuda"


class OnCudaAsSm80(OnCuda):
    options = ("--arch", "sm_80")


class OnCudaAsSm90(OnCuda):
    options = ("--arch", "sm_90")


class OnCudaAsSm75(OnCpuAsSm75):
    device = "cuda"


class OnCudaAsSm89(Products):
    """It has the 8-bit `mma.sync` of sm_100 and sm_120, which Hopper also runs."""

    device = "cuda"
    options = ("--arch", "sm_89")

    test_each_type = OnCpu.test_each_type
    test_f8_example = OnCpu.test_f8_example
    test_mixed_types = OnCpu.test_mixed_types
