"""PyTorch as a peer: eager, compiled, and with a chosen kind of attention."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from harness.setting import RUN
from harness.work import Side, Yardstick
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Formula = Callable[..., Any]
ATTENTION_BACKENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "FlashAttention-2": SDPBackend.FLASH_ATTENTION,
}

torch.backends.cudnn.benchmark = True


def compiled(formula: Formula, **inductor_options: Any) -> Formula:
    @cache
    def made() -> Formula:
        torch._dynamo.config.recompile_limit = 64  # Past it, a shared formula would run eagerly.
        return torch.compile(formula, dynamic=False, options=inductor_options or None)

    return lambda *arguments, **options: made()(*arguments, **options)


def compiled_afresh(formula: Formula) -> Formula:
    """For rows that are timed one by one, since it undoes whatever was compiled before."""

    @cache
    def made() -> Formula:
        torch.compiler.reset()
        # A backward pass runs many times, so it may not overwrite what the forward one saved.
        torch._functorch.config.donated_buffer = False
        # What the autotuner picks while other processes share the GPU must not be remembered.
        return torch.compile(formula, dynamic=False, options={"autotune_local_cache": False})

    return lambda *arguments: made()(*arguments)


def eager_and_compiled(formula: Formula, *inputs: Tensor) -> dict[str, Side]:
    return {
        "PyTorch": partial(formula, *inputs),
        "torch.compile": partial(compiled(formula), *inputs),
    }


def device_copy(traffic: int) -> dict[str, Side]:
    """A copy whose reads and writes together are so many bytes."""
    source, target = (torch.randn(traffic // 8, device=RUN.device) for _ in range(2))
    return {"a device copy": Yardstick(partial(target.copy_, source))}


def attend(backend: SDPBackend, *tensors: Tensor, **options: bool) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(*tensors, **options)


def attention_peers(*tensors: Tensor, **options: bool) -> dict[str, Side]:
    return {
        name: partial(attend, backend, *tensors, **options)
        for name, backend in ATTENTION_BACKENDS.items()
    }
