"""The custom op, as PyTorch's modes, tracers and checks see it."""

import functools
import unittest

import tilec
from package_test import KERNELS, PackageTest, example, library

torch = library("torch")
from torch.nn import Module  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts  # noqa: E402

softmax = example("softmax")


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.name() == "tilec::launch":
            self.launches.append((op, args))
        return op(*args, **(kwargs or {}))


class Model(Module):
    """Its weight reaches the loss both through the kernels and past them."""

    def __init__(self, weight, writes):
        super().__init__()
        self.weight = torch.nn.Parameter(weight.clone())
        self.writes = writes

    def forward(self, x):
        scores = x @ self.weight
        state = scores.sum(1)
        first = softmax(scores)[:, 0]
        result = KERNELS.grow(first, state) if self.writes else first
        return (result + state).sum() + scores.square().sum()


class OnCpu(PackageTest):
    device = "cpu"

    def setUp(self):
        super().setUp()
        torch.manual_seed(0)

    def random(self, *shape):
        return torch.randn(shape, device=self.device, requires_grad=True)

    def test_opcheck(self):
        x, matrix = self.random(6), self.random(3, 8)
        with Recorder() as recorder:
            softmax(matrix)
            KERNELS.powers(x)
            KERNELS.grow(x[:3], matrix.clone()[:, 0])
            KERNELS.root(x.abs())
            with torch.no_grad():
                KERNELS.write_then_read(*[x.clone()] * 2)
                KERNELS.fourth_power(x.detach())
        self.assertEqual(len(recorder.launches), 6)
        for op, (call, tensors, integers) in recorder.launches:
            leaves = [t.detach().requires_grad_(t.requires_grad) for t in tensors]
            with self.subTest(call):
                results = torch.library.opcheck(op, (call, leaves, integers))
                self.assertEqual(set(results.values()), {"SUCCESS"})

    def test_selective_checkpointing(self):
        x, w, seed = self.random(4, 8), self.random(8, 8), self.random(4, 8)
        expected = torch.autograd.grad((x @ w).softmax(-1).square(), (x, w), seed)
        for saved in [torch.ops.tilec.launch.default], [torch.ops.aten.mm.default], []:
            contexts = functools.partial(create_selective_checkpoint_contexts, saved)
            with Recorder() as recorder:
                work = lambda x, w: softmax(x @ w).square()  # noqa: E731
                y = checkpoint(work, x, w, use_reentrant=False, context_fn=contexts)
                assert_close(torch.autograd.grad(y, (x, w), seed), expected)
            is_kept = torch.ops.tilec.launch.default in saved
            self.assertEqual(len(recorder.launches), 2 if is_kept else 3)

    def test_training_through_export(self):
        x, weight = self.random(4, 8).detach(), self.random(8, 8).detach()
        # PyTorch cannot train a decomposed program that writes in place.
        for strict, writes in (False, True), (True, True), (False, False):
            program = torch.export.export(Model(weight, writes), (x + 1,), strict=strict)
            exported = (program if writes else program.run_decompositions()).module()
            eager = Model(weight, writes)
            for module in exported, eager:
                module(x).backward()
            assert_close(exported.weight.grad, eager.weight.grad)

    def test_an_exported_program_refuses_what_a_call_does(self):
        model = torch.nn.Module()
        model.forward = lambda x: KERNELS.write_then_read(x, x)
        module = torch.export.export(model, (self.random(3).detach(),)).module()
        self.refuses(tilec.LaunchError, "the same view", module, self.random(3).clone())

    def test_a_mode_leaves_the_answers_as_they_are(self):
        x = torch.ones(2, 4, device=self.device)
        with Recorder():
            KERNELS.write_then_read(x[0], x[0])
            KERNELS.both(x[:, :2], x[:, 2:])
            KERNELS.saxpy(-0.5, x[1, :-1], x[1, 1:])
            windows = x[0].unfold(0, 2, 1)
            self.refuses(
                tilec.LaunchError, "elements share memory", KERNELS.copy, windows + 1, windows
            )
        self.assertEqual(x.tolist(), [[12, 12, 18, 18], [2, 1, 2, 1.5]])


@unittest.skipUnless(torch.cuda.is_available(), "skipped: no GPU")
class OnCuda(OnCpu):
    device = "cuda"
