"""A step of AdamW, on one large tensor and on many small ones."""

from functools import cache

import torch
from harness.checks import by_norm
from harness.tensors import normal
from harness.work import Work, kernels, workload
from torch import Tensor

RATE, BETAS, EPSILON, DECAY = 1e-2, (0.9, 0.95), 1e-8, 0.1


def adamw(sizes: list[int]) -> Work:
    """Each side steps its own copy, and gives one parameter. Only the first call's is compared."""
    start, grads = [normal(n) * 0.01 for n in sizes], [normal(n) for n in sizes]
    expected = start[0] * (1 - RATE * DECAY) - RATE * grads[0] / (grads[0].abs() + EPSILON)
    kernel, ours = kernels("training").adamw, []
    for p, g in zip(start, grads, strict=True):
        ours.append((p.clone(), g, torch.zeros_like(p), torch.zeros_like(p)))
        p.grad = g
    lists = [[tensors[i].clone() for tensors in ours] for i in range(4)]
    theirs = cache(lambda: torch.optim.AdamW(start, RATE, BETAS, EPSILON, DECAY, fused=True))

    def tile() -> Tensor:
        for tensors in ours:
            kernel(*tensors, RATE, *BETAS, EPSILON, DECAY, 1.0)
        return ours[0][0]

    def listed() -> Tensor:
        kernel.each(*lists, RATE, *BETAS, EPSILON, DECAY, 1.0)
        return lists[0][0]

    def fused() -> Tensor:
        theirs().step()
        return start[0]

    versions = {"a list": listed} if len(sizes) > 1 else {}
    versions["a launch for each"] = tile
    return Work(versions, lambda: expected, {"PyTorch fused": fused}, by_norm(1e-4))


@workload("shapes", "AdamW f32, one tensor of 16M")
def one_tensor(small: bool) -> Work:
    return adamw([3000 if small else 1 << 24])


@workload("shapes", "AdamW f32, 96 tensors of a small GPT, 9.5M")
def many_tensors(small: bool) -> Work:
    layer = [3 * 256 * 256, 256 * 256, 4 * 256 * 256, 4 * 256 * 256, 256, 256, 768, 1024]
    return adamw([300, 7] if small else layer * 12)
