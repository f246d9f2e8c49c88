"""PyTorch's tensors. Plain ones are launched from C++; the rest take a detour through Python."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ._arrays import LONG_NAMES, Shape

NAME = "PyTorch"
WAITS = False
DTYPES = {element: getattr(torch, name) for element, name in LONG_NAMES.items()}
PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)

if torch.__version__ < "2.10.0.dev0":
    raise ImportError(f"tilec needs PyTorch 2.10 or later, not {torch.__version__}")

exchange = torch.Tensor.__dlpack_c_exchange_api__
note_writes = torch.autograd.graph.increment_version


def empty(like: torch.Tensor, element: str, shape: Shape) -> torch.Tensor:
    return torch.empty(shape, dtype=DTYPES[element], device=like.device)


def are_plain(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether they are their memory and no more, and no tracer or transform is watching."""
    for tensor in tensors:
        if type(tensor) not in PLAIN_CLASSES or tensor.is_meta or tensor.is_neg():
            return False
    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def need_gradients(tensors: Sequence[torch.Tensor]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    # Forward mode must come to its error, and not lose its tangents.
    return forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors
    )


def detour(tensors: Sequence[torch.Tensor]) -> Callable[..., Any] | None:
    if are_plain(tensors) and not need_gradients(tensors):
        return None
    from ._torch_autograd import call

    return call
