"""PyTorch's tensors. Plain ones are launched from C++; the rest take a detour through Python."""

from typing import Any

import torch

from ._arrays import LONG_NAMES, Shape

NAME = "PyTorch"
WAITS = False
DTYPES = {element: getattr(torch, name) for element, name in LONG_NAMES.items()}

if torch.__version__ < "2.10.0.dev0":
    raise ImportError(f"tilec needs PyTorch 2.10 or later, not {torch.__version__}")

exchange = torch.Tensor.__dlpack_c_exchange_api__
note_writes = torch._C._increment_version
empty_like = torch.empty_like


def empty(like: torch.Tensor, element: str, shape: Shape) -> torch.Tensor:
    return like.new_empty(shape, dtype=DTYPES[element])


def detour(kernel: Any, given: dict[str, Any]) -> Any:
    from ._torch_autograd import call

    return call(kernel, given)
