"""Batches of small linear systems and Fourier transforms."""

from functools import partial

import torch
from harness.checks import by_norm
from harness.tensors import normal
from harness.work import Work, example, kernels, workload
from peers import cuda
from torch import Tensor

k = kernels("simulation_dense")


def cholesky(n: int, systems: int, small: bool) -> Work:
    batch = 2 if small else systems
    root, b = normal(batch, n, n), normal(batch, n)
    a = root @ root.mT / n + torch.eye(n, device=root.device)
    a = (a + a.mT) / 2

    def library() -> Tensor:
        return torch.cholesky_solve(b[..., None], torch.linalg.cholesky_ex(a).L)

    return Work(
        tile={
            "tiles": lambda: k.spd_solve(a, b),
            "shared": lambda: k.spd_solve_shared(a, b),
            "warp": lambda: k.spd_solve_warp(a, b),
            "linalg": partial(example("cholesky", "solve"), a, b),
        },
        reference=library,
        peers={
            "torch.linalg": library,
            "CUDA C": cuda.into(b, f"spd{n}", batch * n, lambda x: (a, b, x), block=n),
        },
        check=by_norm(1e-4),
    )


workload("threads", "Cholesky and solve 32x32, 16384")(partial(cholesky, 32, 16384))
workload("threads", "Cholesky and solve 64x64, 8192")(partial(cholesky, 64, 8192))


@workload("threads", "FFT 1024 complex64, 16384")
def fft(small: bool) -> Work:
    batch = 2 if small else 16384
    x = normal(batch, 1024, 2)

    def library() -> Tensor:
        return torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))

    return Work(
        tile={"tiles": lambda: k.fft(x), "warp": lambda: k.fft_1024(x)},
        reference=library,
        peers={"cuFFT": library, "CUDA C": cuda.into(x, "fft", batch * 256, lambda y: (x, y))},
        check=by_norm(1e-4),
    )


def transform(n: int, small: bool) -> Work:
    x = normal(2, 16, 2) if small else normal((1 << 24) // n, n, 2)

    def library() -> Tensor:
        return torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))

    return Work(
        tile={"fft": partial(kernels("simulation_library").transform, x)},
        reference=library,
        peers={"cuFFT": library},
        check=by_norm(1e-5),
    )


def convolution(n: int, small: bool) -> Work:
    x = normal(2, 16, 2) if small else normal((1 << 24) // n, n, 2)
    spectrum = normal(*x.shape[1:])
    scaled = torch.view_as_complex(spectrum / x.shape[1])  # This spares cuFFT a pass.

    def in_steps() -> Tensor:
        product = torch.fft.fft(torch.view_as_complex(x)) * scaled
        return torch.view_as_real(torch.fft.ifft(product, norm="forward"))

    return Work(
        tile={"example": partial(example("fft_convolution", "convolve"), x, spectrum)},
        reference=in_steps,
        peers={"cuFFT": in_steps},
        check=by_norm(1e-5),
    )


for length in 256, 1024, 4096:
    workload("simulation", f"fft of {length}, 2^24 in all")(partial(transform, length))
workload("simulation", "convolution of 1024, 2^24 in all")(partial(convolution, 1024))
