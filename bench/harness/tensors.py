"""Makes tensors on the run's device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .setting import RUN


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device=RUN.device)


def normal_bf16(*shape: int, scale: float = 1.0) -> Tensor:
    return (normal(*shape) * scale).bfloat16()


def uniform(*shape: int) -> Tensor:
    return torch.rand(shape, device=RUN.device)


def empty(*shape: int) -> Tensor:
    return torch.empty(shape, device=RUN.device)


def arange(count: int) -> Tensor:
    return torch.arange(count, device=RUN.device)


def tensor(values: Sequence[float]) -> Tensor:
    return torch.tensor(values, device=RUN.device)


def ints(values: Sequence[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=RUN.device)


def labels(count: int, classes: int) -> Tensor:
    return torch.randint(classes, (count,), device=RUN.device)
