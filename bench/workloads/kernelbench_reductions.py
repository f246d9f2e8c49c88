"""KernelBench's reductions, scans, norms, pools and losses, in f32. L1-47: level 1, problem 47."""

import torch
import torch.nn.functional as F
from harness.checks import by_norm
from harness.tensors import labels, normal
from harness.work import Sides, Work, kernels, workload
from peers.pytorch import Formula, eager_and_compiled
from torch import Tensor

k = kernels("kernelbench_reductions")


def work(tile: Sides, plain: Formula, *inputs: Tensor) -> Work:
    return Work(tile, lambda: plain(*inputs), eager_and_compiled(plain, *inputs), by_norm(1e-4))


@workload("shapes", "L1-47 sum over the middle axis 16x4096x4095")
def sum_middle(small: bool) -> Work:
    x = normal(2, 40, 7) if small else normal(16, 4096, 4095)
    tile = {
        "32x128": lambda: k.sum_middle(x),
        "whole x64": lambda: k.sum_middle_whole(x),
        "128x64": lambda: k.sum_middle(x, BR=128, BN=64),
    }
    return work(tile, lambda x: x.sum(1), x)


@workload("shapes", "L1-89 cumsum along rows 2048x32768")
def cumsum_rows(small: bool) -> Work:
    x = normal(2, 4100) if small else normal(2048, 32768)
    tile = {
        "whole row": lambda: k.cumsum_rows(x),
        "loop 4096": lambda: k.cumsum_rows_loop(x),
        "loop 2048": lambda: k.cumsum_rows_loop(x, B=2048),
    }
    return work(tile, lambda x: x.cumsum(1), x)


def images(small: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gives them, a view with one axis of pixels, and a gain and a bias for each channel."""
    # The first batchnorm takes only planes of whole tiles: the compiler refuses to sum its padding.
    x = (normal(2, 3, 128, 128) if small else normal(4, 64, 512, 512)) + 0.5
    return x, x.flatten(2), normal(x.shape[1]), normal(x.shape[1])


@workload("shapes", "L1-33 batchnorm (training) 4x64x512x512")
def batchnorm(small: bool) -> Work:
    x, flat, g, b = images(small)
    tile = {
        "block per channel": lambda: k.batchnorm(flat, g, b),
        "split": lambda: k.split_norm(flat, g, b, BATCH=True),
        "block per channel 16384": lambda: k.batchnorm(flat, g, b, B=16384),
    }
    return work(tile, lambda x, g, b: F.batch_norm(x, None, None, g, b, training=True), x, g, b)


@workload("shapes", "L1-34 instancenorm 4x64x512x512")
def instancenorm(small: bool) -> Work:
    x, flat, g, b = images(small)
    one, zero = torch.ones_like(g), torch.zeros_like(b)
    tile = {
        "whole plane": lambda: k.instancenorm(flat),
        "split": lambda: k.split_norm(flat, one, zero),
    }
    return work(tile, lambda x: F.instance_norm(x), x)


@workload("shapes", "L1-42 maxpool 4x4 stride 1 pad 1, 4x64x512x512")
def maxpool(small: bool) -> Work:
    x = normal(1, 2, 19, 7) if small else normal(4, 64, 512, 512)
    planes = x.flatten(0, 1)
    tile = {
        "16x128": lambda: k.maxpool(planes, R=4, PAD=1),
        "separable": lambda: k.maxpool_separable(planes, R=4, PAD=1),
        "4x256": lambda: k.maxpool(planes, R=4, PAD=1, BH=4, BW=256),
    }
    return work(tile, lambda x: F.max_pool2d(x, 4, 1, 1), x)


@workload("shapes", "L1-95 mean cross-entropy 16384x4096")
def cross_entropy(small: bool) -> Work:
    m, n = (5, 40) if small else (16384, 4096)
    x, t = normal(m, n), labels(m, n)
    return work({"rows": lambda: k.cross_entropy(x, t)}, lambda x, t: F.cross_entropy(x, t), x, t)
