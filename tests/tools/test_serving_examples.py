"""The examples that serve a model, against NumPy in float64."""

import numpy as np
from device_test import DeviceTest
from numpy.testing import assert_allclose, assert_array_equal
from test_examples import normal, softmax
from tool_test import ROOT

# An empty sequence, one token, a whole page, a ragged one, and several steps in each of two parts.
LENGTHS = np.array([0, 1, 16, 37, 270])


def attend(q, k, v, scale, visible=True):
    if len(k) == 0:
        return np.zeros((len(q), v.shape[1]))
    return softmax(np.where(visible, q @ k.T * scale, -np.inf)) @ v


def paged(sequences, page):
    """A cache and its table. Unused rows hold NaN, and unused entries name any page, or none."""
    random = np.random.default_rng(page)
    width = sequences.shape[1] // page + 1
    table = random.permutation(len(LENGTHS) * width).reshape(-1, width)
    cache = np.full((table.size, page, *sequences.shape[2:]), np.nan)
    for pages, rows, length in zip(table, sequences, LENGTHS, strict=True):
        at = np.arange(length)
        cache[pages[at // page], at % page] = rows[:length]
        unused = pages[-(-length // page) :]
        unused[:] = random.choice([-1, 0, 2**31 - 1], len(unused))
    return cache, table


class OnCpu(DeviceTest):
    def example(self, name, output, *options, **inputs):
        source = (ROOT / f"examples/{name}.tile").read_text()
        return self.results(source, [output], f"-I{ROOT / 'examples'}", *options, **inputs)[0]

    def assert_close(self, got, expected, tolerance=2e-2):
        self.assertEqual(got.shape, expected.shape)
        self.assertTrue(np.isfinite(got).all())
        assert_allclose(got, expected, rtol=tolerance, atol=tolerance * np.abs(expected).mean())

    def test_paged_attention(self):
        # The second head of keys makes scores of about 1e12.
        k, v = normal(2, 5, 270, 2, 32)
        k[:, :, 1] *= 2.0**40
        q = normal(5, 36, 32)
        expected = np.zeros_like(q)
        for b, g in np.ndindex(5, 2):
            heads, own = slice(18 * g, 18 * (g + 1)), slice(LENGTHS[b])
            expected[b, heads] = attend(q[b, heads], k[b, own, g], v[b, own, g], 32**-0.5)
        (k, table), (v, _) = paged(k, 16), paged(v, 16)
        inputs = {"q": q, "k": k, "v": v, "table": table, "lengths": LENGTHS}
        got = self.example("paged_attention", "o", "-DT=bf16", "-DS=2", **inputs)
        self.assert_close(got, expected)
        assert_array_equal(got[0], 0)

    def test_latent_attention(self):
        # The first head makes scores of about 1e12.
        q, rows = normal(5, 20, 80), normal(5, 270, 80)
        q[:, 0] *= 2.0**40
        expected = [attend(q[b], rows[b, :n], rows[b, :n, :64], 0.1) for b, n in enumerate(LENGTHS)]
        cache, table = paged(rows, 24)
        inputs = {"q": q[..., :64], "q_rotary": q[..., 64:], "cache": cache, "table": table}
        inputs = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
        got = self.example(
            "latent_attention", "o", "-DT=bf16", "scale=0.1", lengths=LENGTHS, **inputs
        )
        self.assert_close(got, np.array(expected))
        assert_array_equal(got[0], 0)

    def test_ragged_attention(self):
        # The second head of keys makes scores of about 1e12. No sequence has the last five tokens.
        starts = np.cumsum([0, 37, 0, 1, 128, 200])
        q, (k, v) = normal(371, 4, 32), normal(2, 371, 2, 32)
        k[:, 1] *= 2.0**40
        q[-5:] = k[-5:] = v[-5:] = np.nan
        expected = np.zeros_like(q)
        for b, h in np.ndindex(5, 4):
            own = slice(starts[b], starts[b + 1])
            causal = np.tri(own.stop - own.start, dtype=bool)
            expected[own, h] = attend(q[own, h], k[own, h // 2], v[own, h // 2], 32**-0.5, causal)
        options = "-DT=bf16", "longest=200"
        got = self.example("ragged_attention", "o", *options, q=q, k=k, v=v, starts=starts)
        self.assert_close(got, expected)

    def test_sequences_that_are_too_long(self):
        pages = "table=[[0]] lengths=[3]"
        paged = f"q=ones(1,1,8) k=ones(1,2,1,8) v=ones(1,2,1,8) {pages} -DBN=16".split()
        self.assertIn("[[[nan nan", self.output(ROOT / "examples/paged_attention.tile", *paged))
        for name, values in {
            "latent": f"q=ones(1,1,8) q_rotary=ones(1,1,8) cache=ones(1,2,16) scale=1 {pages}",
            "ragged": "q=ones(3,1,8) k=ones(3,1,8) v=ones(3,1,8) starts=[0,3] longest=2 -DBM=16",
        }.items():
            with self.subTest(name):
                arguments = ROOT / f"examples/{name}_attention.tile", *values.split(), "-DBN=16"
                result = self.tilerun(*arguments, *self.options, device=self.device, status=1)
                self.assertIn("a sequence is longer than", result.stderr)

    def test_moe(self):
        # Expert 0 gets every token, and expert 1 none. `group` needs two steps for the choices.
        x, logits, weight = normal(350, 72), normal(350, 6), normal(6, 40, 72)
        logits[:, 0], logits[:, 1], logits[7, 2] = 4, -np.inf, 2.0**40
        chosen = np.argsort(-logits, axis=1, kind="stable")[:, :3]
        gates = np.zeros_like(logits)
        np.put_along_axis(gates, chosen, softmax(np.take_along_axis(logits, chosen, 1)), 1)
        expected = np.einsum("me,emn->mn", gates, x @ weight.swapaxes(1, 2))
        weight[1] = np.nan
        got = self.example(
            "moe", "y", "-DT=bf16", "-DTOP=3", "-DBN=32", x=x, logits=logits, weight=weight
        )
        self.assert_close(got, expected)

    def test_scaled_matmul(self):
        a, b = np.round(2 * normal(130, 272)), np.round(2 * normal(136, 272))
        scales = {"a_scales": normal(130, 3), "b_scales": normal(2, 3)}
        left = a * scales["a_scales"].repeat(128, 1)[:, :272]
        right = b * scales["b_scales"].repeat(128, 0).repeat(128, 1)[:136, :272]
        got = self.example("scaled_matmul", "c", a=a, b=b, **scales)
        self.assert_close(got, left @ right.T, 5e-3)

    def test_convolution(self):
        for stride, pad, image, taps in [
            (1, 1, (1, 9, 18, 24), (24, 3, 3, 24)),
            (2, 2, (2, 7, 31, 3), (5, 2, 3, 3)),
        ]:
            with self.subTest(stride=stride):
                x, filters = normal(*image), normal(*taps)
                padded = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
                patches = np.lib.stride_tricks.sliding_window_view(padded, taps[1:3], (1, 2))
                expected = np.einsum("bhwcrs,frsc->bhwf", patches[:, ::stride, ::stride], filters)
                options = "-DT=bf16", f"-DSTRIDE={stride}", f"-DPAD={pad}", "-DBF=16", "-DBC=16"
                got = self.example("convolution", "y", *options, x=x, filters=filters)
                self.assert_close(got, expected, 5e-3)


class OnCpuAsSm80(OnCpu):
    options = ("--arch", "sm_80")


class OnCpuAsSm90a(OnCpu):
    options = ("--arch", "sm_90a")


class OnCuda(OnCpu):
    device = "cuda"


class OnCudaAsSm80(OnCuda):
    options = ("--arch", "sm_80")
