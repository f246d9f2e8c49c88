"""The random programs' second derivatives, against finite differences of their gradients."""

import sys

import tilec
from package_test import ROOT, PackageTest, library

torch = library("torch")
sys.path.append(str(ROOT / "tests/tools"))
from random_programs.generator import generate  # noqa: E402
from random_programs.launches import generate_pipeline  # noqa: E402


def check(program):
    main = tilec.compile(program.source()).main
    data = {each.name: each.data for each in program.tensors()}
    scalars = {name: float(value) for name, value in data.items() if value.ndim == 0}
    tensors = {
        name: torch.tensor(data[name], requires_grad=True) for name in data if name not in scalars
    }

    def results(*inputs):
        given = {name: tensor.clone() for name, tensor in zip(tensors, inputs, strict=True)}
        outputs = main(**given, **scalars)
        outputs = outputs if isinstance(outputs, tuple) else () if outputs is None else (outputs,)
        return *given.values(), *(y for y in outputs if y.is_floating_point())

    torch.manual_seed(program.seed)
    torch.autograd.gradgradcheck(
        results,
        tuple(tensors.values()),
        fast_mode=True,
        check_fwd_over_rev=True,
        check_undefined_grad=False,
        nondet_tol=1e-9,
    )


class OnCpu(PackageTest):
    def test_kernels_of_tiles(self):
        for seed in 7, 15, 47:
            with self.subTest(seed):
                check(generate(seed, True))

    def test_pipelines_of_threads(self):
        for seed in 124, 129, 130:
            with self.subTest(seed):
                check(generate_pipeline(seed))
