"""Each example against NumPy in float64, or against what the system it follows gives."""

import re
import shlex

import numpy as np
from device_test import DeviceTest
from numpy.testing import assert_allclose, assert_array_equal
from tool_test import ROOT

# Relative error allowed for each element type.
TOLERANCES = {"f32": 2e-5, "bf16": 1e-2}


def normal(*shape: int) -> np.ndarray:
    """Values that bf16 holds exactly, so that one input serves every type."""
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return (values.view(np.uint32) & 0xFFFF0000).view(np.float32).astype(np.float64)


def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


class OnCpu(DeviceTest):
    def setUp(self):
        super().setUp()
        (self.folder / "examples").symlink_to(ROOT / "examples")

    def run_example(
        self, example: str, outputs: list[str], *options: str, **inputs: np.ndarray
    ) -> list[np.ndarray]:
        arguments = list(options)
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
            arguments.append(f"{name}={name}.npy")
        for name in outputs:
            arguments += ["-o", f"{name}={name}.out.npy"]
        self.output(f"examples/{example}.tile", *arguments)
        return [np.load(self.folder / f"{name}.out.npy") for name in outputs]

    def y(self, example: str, *options: str, **inputs: np.ndarray) -> np.ndarray:
        return self.run_example(example, ["y"], *options, **inputs)[0]

    def assert_close(self, got: np.ndarray, expected: np.ndarray, type_name: str = "f32") -> None:
        tolerance = TOLERANCES[type_name]
        self.assertEqual(got.shape, expected.shape)
        assert_allclose(got, expected, rtol=tolerance, atol=tolerance * np.abs(expected).mean())

    def test_each_example_runs_as_its_comment_says(self):
        for path in sorted((ROOT / "examples").glob("*.tile")):
            commands = re.findall(r"^//   tilerun (.*)$", path.read_text(), re.MULTILINE)
            self.assertTrue(commands, f"{path.name} does not say how to run it")
            for command in commands:
                with self.subTest(command):
                    self.assertTrue(self.output(*shlex.split(command)))

    def test_map_prints_what_warp_prints(self):
        rows = [
            "0 0.0998334 0.198669 0.29552 0.389418 0.479426 0.564642 0.644218 0.717356 0.783327",
            "1 1.1 1.2 1.3 1.4 1.5 1.6 1.7 1.8 1.9",
            "0.5 0.57 0.64 0.71 0.78 0.85 0.92 0.99 1.06 1.13",
        ]
        expected = [f"[{row}] = tile(shape=(10), storage=register)" for row in rows]
        self.assertEqual(self.output("examples/map.tile").splitlines(), expected)

    def test_tid(self):
        points = self.output("examples/tid.tile", "-k", "points")
        self.assertEqual(points, "".join(f"point {i} {j}\n" for i, j in np.ndindex(2, 3)))
        threads = "thread 0\nthread 1\nthread 2\n"
        in_blocks = self.output("examples/tid.tile", "-k", "in_blocks")
        self.assertEqual(in_blocks, f"block 0\n{threads}block 1\n{threads}")

    def test_warp_exchange(self):
        warps = np.arange(16).reshape(2, 8)
        striped, backwards = (
            rows.reshape(2, 2, 4).transpose(0, 2, 1).reshape(8, 2)
            for rows in (warps, warps[:, ::-1])
        )
        expected = [
            f"{t} striped [{a} {b}] restored [{2 * t} {2 * t + 1}] reversed [{c} {d}]"
            for t, (a, b, c, d) in enumerate(np.hstack([striped, backwards]))
        ]
        self.assertEqual(self.output("examples/warp_exchange.tile").splitlines(), expected)

    def test_thread_maps(self):
        first, second = "0 0 1 1 2 2 3 3", "4 4 5 5 6 6 7 7"
        striped, raked = [first, second] * 2, [first, first, second, second]
        rows = re.findall(r"\[([0-9 ]+)\]", self.output("examples/thread_maps.tile"))
        self.assertEqual(rows, striped + raked + ["0 1 2 3 4 5 6 7"] * 4)

    def test_windows(self):
        for shape in [(1, 1), (16, 256), (19, 301)]:
            x, y = normal(2, *shape)
            self.assert_close(self.run_example("windows", ["z"], x=x, y=y)[0], x + y)

    def test_saxpy(self):
        for count in [1, 4096, 100003]:
            x, y = normal(2, count)
            self.assert_close(self.y("saxpy", "a=2.5", x=x, y=y), 2.5 * x + y)

    def test_weighted_sum(self):
        for count in [1, 4096, 100003]:
            a, b, c = normal(3, count)
            self.assert_close(self.y("weighted_sum", a=a, b=b, c=c), 0.5 * a + 0.3 * b + 0.2 * c)

    def test_transpose(self):
        for type_name in ["f32", "bf16", "f64"]:
            for x in [normal(1, 1), normal(128, 192), normal(101, 259), normal(70, 33).T]:
                assert_array_equal(self.y("transpose", f"-DT={type_name}", x=x), x.T)

    def test_softmax(self):
        for type_name in TOLERANCES:
            for shape in [(3, 1), (37, 7), (9, 768), (5, 1001), (3, 5120), (3, 50257), (2, 131072)]:
                with self.subTest(type=type_name, shape=shape):
                    x = 4 * normal(*shape)
                    got = self.y("softmax", f"-DT={type_name}", x=x)
                    self.assert_close(got, softmax(x), type_name)

    def test_softmax_of_a_million(self):
        x = normal(1, 1_000_000)
        self.assert_close(self.y("softmax", "-DT=f32", x=x), softmax(x))

    def test_softmax_far_from_zero(self):
        x = np.array([[-1000.0, -1001.0, -np.inf], [1000.0, 999.0, 0.0]])
        self.assert_close(self.y("softmax", "-DT=f32", x=x), softmax(x))

    def test_typed_in_whole_numbers_are_floats(self):
        row, one, zero = "[[1, 2, 3, 4]]", "[1, 1, 1, 1]", "[0, 0, 0, 0]"
        for example, *arguments in [
            ("softmax", f"x={row}"),
            ("layernorm", f"x={row}", f"weight={one}", f"bias={zero}"),
            ("rmsnorm", f"x={row}", f"weight={one}"),
            ("geglu", "gate=[1, 2]", "up=[3, 4]"),
            ("rope", f"x=[{row}]", "positions=[1]"),
            ("linear", f"x={row}", f"weight={row}", "bias=[1]"),
        ]:
            command = [f"examples/{example}.tile", *arguments]
            self.assertEqual(self.output(*command), self.output(*command, "-DT=f32"))

    def test_softmax_refuses_a_file_of_integers(self):
        np.save(self.folder / "x.npy", np.array([[1, 2, 3]]))
        result = self.tilerun("examples/softmax.tile", "x=x.npy", status=1)
        self.assertIn("`T` must be a float type, but it is `i64`", result.stderr)

    def test_layernorm(self):
        for type_name in TOLERANCES:
            for rows, columns in [(3, 1), (7, 333), (4, 4096)]:
                x, (weight, bias) = normal(rows, columns), normal(2, columns)
                centred = x - x.mean(axis=1, keepdims=True)
                expected = centred / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5) * weight + bias
                got = self.y("layernorm", f"-DT={type_name}", x=x, weight=weight, bias=bias)
                self.assert_close(got, expected, type_name)

    def test_rmsnorm(self):
        for type_name in TOLERANCES:
            for rows, columns in [(3, 1), (7, 333), (4, 4096)]:
                x, weight = normal(rows, columns), normal(columns)
                expected = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6) * weight
                got = self.y("rmsnorm", f"-DT={type_name}", x=x, weight=weight)
                self.assert_close(got, expected, type_name)

    def test_cross_entropy(self):
        for type_name, columns in [("f32", 3), ("f32", 1001), ("bf16", 50257)]:
            logits, labels = 4 * normal(4, columns), np.array([0, columns - 1, -100, 1])
            expected = -np.log(softmax(logits)[range(4), labels.clip(0)]) * (labels >= 0)
            option = f"-DT={type_name}"
            (loss,) = self.run_example(
                "cross_entropy", ["loss"], option, logits=logits, labels=labels
            )
            self.assert_close(loss, expected)

    def test_cross_entropy_of_a_label_out_of_range(self):
        for labels in [
            np.array([3, 1, 2**32 + 1], np.int64),
            np.array([7, 1, 3], np.int32),
            np.array([255, 1, 3], np.uint8),
        ]:
            inputs: dict = {
                "logits": normal(3, 3).astype(np.float32),
                "labels": labels,
            }
            (loss,) = self.run_example("cross_entropy", ["loss"], **inputs)
            assert_array_equal(np.isnan(loss), [True, False, True])
        inputs["labels"] = np.array([3, 1, -100], np.int64)
        (gradient,) = self.run_example("cross_entropy", ["d_logits"], "--grad", **inputs)
        assert_array_equal(np.isnan(gradient), [[True] * 3, [False] * 3, [False] * 3])
        assert_array_equal(gradient[2], 0)

    def test_stencil(self):
        for x in [normal(1, 2), normal(32, 512), normal(37, 391)]:
            p = np.pad(x, 1)
            expected = (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) / 4
            self.assert_close(self.y("stencil", x=x), expected)

    def test_rope(self):
        positions = np.array([0, 1, 7, 20, 3])
        for type_name, heads, size in [("f32", 1, 2), ("f32", 3, 22), ("bf16", 8, 128)]:
            x = normal(len(positions), heads, size)
            angles = positions[:, None, None] * 10000.0 ** (-np.arange(0, size, 2) / size)
            turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * np.exp(1j * angles)
            got = self.y("rope", f"-DT={type_name}", x=x, positions=positions)
            self.assert_close(got, np.concatenate([turned.real, turned.imag], -1), type_name)

    def test_embedding(self):
        ids = np.random.default_rng(0).integers(-2, 13, 45)
        known = (ids >= 0) & (ids < 11)
        for type_name, size in [("f32", 1), ("f32", 301), ("bf16", 512)]:
            table = normal(11, size)
            got = self.y("embedding", f"-DT={type_name}", table=table, ids=ids)
            assert_array_equal(got, table[ids.clip(0, 10)] * known[:, None])

    def test_embedding_of_an_id_past_32_bits(self):
        got = self.y("embedding", table=np.ones((2, 1)), ids=np.array([1, 2**32 + 1], np.int64))
        assert_array_equal(got, [[1], [0]])

    def test_topk_of_integers(self):
        x = np.array([[-(2**63), 2**60, 2**60 + 1, -(2**63)]], np.int64)
        values, positions = self.run_example("topk", ["values", "positions"], "-DK=4", x=x)
        assert_array_equal(positions, [[2, 1, 0, 3]])
        assert_array_equal(values, x[:, [2, 1, 0, 3]])

    def test_topk(self):
        for columns, k in [(5, 5), (333, 8), (4096, 3)]:
            x = np.round(4 * normal(4, columns))
            x[1, :-2] = -np.inf
            options = ["-DT=f32", f"-DK={k}"]
            values, positions = self.run_example("topk", ["values", "positions"], *options, x=x)
            order = np.argsort(-x, axis=1, kind="stable")[:, :k]
            assert_array_equal(positions, order)
            assert_array_equal(values, np.take_along_axis(x, order, axis=1))

    def test_nbody(self):
        for count in [2, 256, 601]:
            bodies = np.abs(normal(count, 4))
            gaps = bodies[None, :, :3] - bodies[:, None, :3]
            weights = bodies[:, 3] * ((gaps * gaps).sum(axis=2) + 0.01) ** -1.5
            (got,) = self.run_example("nbody", ["acceleration"], bodies=bodies)
            self.assert_close(got, (gaps * weights[..., None]).sum(axis=1))


class OnCpuAsSm80(OnCpu):
    options = ("--arch", "sm_80")


class OnCpuAsSm90a(OnCpu):
    options = ("--arch", "sm_90a")


class OnCuda(OnCpu):
    device = "cuda"
