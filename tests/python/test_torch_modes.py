"""Autocast, the profiler, and exported programs in a new process."""

import unittest

import tilec
from package_test import KERNELS, PackageTest, example, library

torch = library("torch")
from torch.testing import assert_close  # noqa: E402

F = torch.nn.functional

MAIN = """
import algorithms;
import "parts/twice.tile";
import "offset.tile";
kernel bend(x: tensor<f32>[N], n: i32, y: out tensor<f32>[N]) threads(N) {
  assert(x[tid()] < 100, "too large");
  y[tid()] = twice(x[tid()] * x[tid()]) + f32(n) + OFFSET;
}
"""
LOAD = """
import sys, tilec
assert "torch" not in sys.modules
import torch
model = torch.export.load("model.pt2").module()
x = torch.arange(3.0, device=sys.argv[1], requires_grad=True)
y = model(x)
y.sum().backward()
print(y.tolist(), x.grad.tolist())
try: model(x + 100)
except tilec.LaunchError as error: print(error)
"""


class OnCpu(PackageTest):
    device = "cpu"

    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def random(self, *shape, dtype=torch.float32):
        return torch.randn(shape, dtype=dtype, device=self.device, requires_grad=True)

    def autocast(self):
        return torch.autocast(self.device, torch.bfloat16)

    def test_autocast_gives_mixed_inputs_f32(self):
        x, weight, bias = self.random(4, 8, dtype=torch.bfloat16), self.random(8), self.random(8)
        layernorm = example("layernorm")
        expected = F.layer_norm(x.float(), [8], weight, bias)
        for function in (
            layernorm,
            torch.compile(lambda *a: layernorm(*a), backend="aot_eager", fullgraph=True),
        ):
            with self.autocast():
                y = function(x, weight, bias)
            assert_close(y, expected)
            inputs, seed = (x, weight), torch.randn_like(y)
            assert_close(*(torch.autograd.grad(z, inputs, seed, True) for z in (y, expected)))
        self.refuses(tilec.LaunchError, "weight", layernorm, x, weight, bias)

    def test_autocast_narrows_products(self):
        a, b = self.random(20, 32), self.random(32, 24)
        with self.autocast():
            assert_close(example("matmul")(a, b), a @ b)

    @torch.no_grad()
    def test_autocast_changes_only_what_it_must(self):
        narrow, wide = self.random(3, dtype=torch.bfloat16), self.random(3)
        with self.autocast():
            for x in narrow, wide, wide.double():
                assert_close(KERNELS.product(x, x), x * x)
            assert_close(KERNELS.reverse(narrow), narrow.float().flip(0))
            assert_close(KERNELS.scale(wide, T="f16"), 2 * wide.half())
            total = torch.zeros_like(narrow)
            KERNELS.saxpy(1, wide, total)
            assert_close(total, wide.bfloat16())
            self.refuses(tilec.LaunchError, "f64", KERNELS.product, wide, wide.double())

    def test_the_profiler_names_kernels(self):
        x = self.random(3)
        compiled = torch.compile(lambda x: KERNELS.reverse(x), backend="aot_eager")
        compiled(x.detach())
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            KERNELS.scale(x.detach())
            KERNELS.product(x, x).sum().backward()
            compiled(x.detach())
            self.refuses(tilec.LaunchError, "negative", KERNELS.root, -x.detach().abs())
        names = [event.name for event in profile.events() if event.name.startswith("tilec::")]
        expected = "scale", "product", "product.grad", "launch", "reverse", "root"
        self.assertEqual(names, [f"tilec::{name}" for name in expected])

    def test_an_exported_program_needs_no_sources(self):
        sources = [
            self.write("main.tile", MAIN),
            self.write("parts/twice.tile", 'import "offset.tile"; fn twice(x) { return TWO * x; }'),
            self.write("parts/offset.tile", "const TWO = 2;"),
            self.write("included/offset.tile", "const OFFSET = 0.5;"),
        ]
        bend = tilec.load(sources[0], include=[sources[-1].parent]).bend.using(check=True)
        model = torch.nn.Module()
        model.forward = lambda x: bend(x, x.shape[0])
        example_input = (self.random(5).detach(),)
        program = torch.export.export(
            model, example_input, dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
        )
        torch.export.save(program, self.folder / "model.pt2")
        for source in sources:
            source.unlink()
        output = self.python("-c", LOAD, self.device)
        self.assertRegex(
            output, r"(?s)^\[3.5, 5.5, 11.5\] \[0.0, 4.0, 8.0\]\n.*main.tile:6.*too large"
        )


@unittest.skipUnless(torch.cuda.is_available(), "skipped: no GPU")
class OnCuda(OnCpu):
    device = "cuda"
