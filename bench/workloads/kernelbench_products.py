"""KernelBench's products, convolutions and fused layers, in bf16. L1-6 is level 1, problem 6."""

import torch
import torch.nn.functional as F
from harness.tensors import normal_bf16
from harness.work import Sides, Work, kernels, workload
from peers.pytorch import Formula, eager_and_compiled
from torch import Tensor

k = kernels("kernelbench_products")


def work(tile: Sides, plain: Formula, *inputs: Tensor) -> Work:
    return Work(tile, lambda: plain(*inputs), eager_and_compiled(plain, *inputs))


def operands(m: int, depth: int, n: int) -> tuple[Tensor, Tensor]:
    return normal_bf16(m, depth), normal_bf16(depth, n)


@workload("shapes", "L1-6 large-K matmul 256x524288x256")
def large_k(small: bool) -> Work:
    a, b = operands(8, 200, 16) if small else operands(256, 524288, 256)
    tile = {
        "plain 128x256": lambda: k.gemm(a, b),
        "split 32": lambda: k.split_k(a, b),
        "split 64 128x256": lambda: k.split_k(a, b, S=64, BN=256),
    }
    return work(tile, lambda a, b: a @ b, a, b)


@workload("loops", "L1-7 small-K matmul 8192x64x16384")
def small_k(small: bool) -> Work:
    a, b = operands(9, 64, 16) if small else operands(8192, 64, 16384)
    tile = {
        "loop 128x256": lambda: k.gemm(a, b),
        "no loop 128x128": lambda: k.shallow(a, b),
        "loop 128x128": lambda: k.gemm(a, b, BN=128),
    }
    return work(tile, lambda a, b: a @ b, a, b)


@workload("loops", "L1-8 irregular matmul 8205x2949x5921")
def irregular(small: bool) -> Work:
    a, b = operands(13, 69, 17) if small else operands(8205, 2949, 5921)
    tile = {
        "128x256": lambda: k.gemm(a, b),
        "128x128": lambda: k.gemm(a, b, BN=128),
        "padded copies": lambda: k.padded_gemm(a, b),
    }
    return work(tile, lambda a, b: a @ b, a, b)


@workload("loops", "L1-18 matmul, both transposed 2048x8192x4096")
def transposed(small: bool) -> Work:
    m, d, n = (8, 72, 16) if small else (2048, 8192, 4096)
    a, b = normal_bf16(d, m), normal_bf16(n, d)
    tile = {
        "128x256": lambda: k.gemm(a.T, b.T),
        "256x128": lambda: k.gemm(a.T, b.T, BM=256, BN=128),
    }
    return work(tile, lambda a, b: a.T @ b.T, a, b)


@workload("loops", "L2-22 linear+clamp+logsumexp+mish 1024x8192x8192")
def logsumexp_mish(small: bool) -> Work:
    m, d, n = (5, 24, 264) if small else (1024, 8192, 8192)
    given = normal_bf16(m, d), normal_bf16(n, d, scale=0.5 * d**-0.5), normal_bf16(n, scale=0.1)

    def plain(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        z = F.linear(x, w, bias) * 2
        v = torch.logsumexp((z + z).clamp(-10, 10), 1)
        return v * F.mish(v)

    tile = {
        "128x256": lambda: k.logsumexp_mish(*given),
        "128x128": lambda: k.logsumexp_mish(*given, BN=128),
    }
    return work(tile, plain, *given)


def nchw(t: Tensor) -> Tensor:
    return t.permute(0, 3, 1, 2)


@workload("loops", "L2-1 conv3x3+relu+bias channels-last 32x64x128x128 to 128")
def conv_nhwc(small: bool) -> Work:
    n, c, h, f = (2, 8, 6, 8) if small else (32, 64, 128, 128)
    x, w = normal_bf16(n, h, h, c), normal_bf16(f, 3, 3, c, scale=0.05)
    given = x, w, normal_bf16(f), normal_bf16(f)

    def plain(x: Tensor, w: Tensor, bias: Tensor, extra: Tensor) -> Tensor:
        return F.conv2d(nchw(x), nchw(w), bias).relu().permute(0, 2, 3, 1) + extra

    tile = {
        "row 128x128": lambda: k.conv_nhwc(*given),
        "patch 16x16": lambda: k.conv_patch(*given),
        "row 128x128, cluster=1": lambda: k.conv_nhwc(*given, CLUSTER=1),
    }
    return work(tile, plain, *given)


@workload("loops", "L1-63 conv3x3 NCHW 1x16x1024x1024 to 128")
def conv_nchw(small: bool) -> Work:
    n, c, h, f = (2, 16, 8, 5) if small else (1, 16, 1024, 128)
    x, w = normal_bf16(n, c, h, h), normal_bf16(f, c, 3, 3, scale=0.1)
    tile = {
        "taps 128x128": lambda: k.conv_nchw(x, w),
        "im2col 128x128": lambda: k.conv_im2col(x, w),
        "taps 128x256": lambda: k.conv_nchw(x, w, BN=256),
    }
    return work(tile, lambda x, w: F.conv2d(x, w), x, w)
