"""PyTorch's tensors. Plain ones are launched from C++; the rest take a detour through Python."""

import torch

from ._arrays import Shape
from ._torch_autograd import call
from ._torch_op import DTYPES

NAME = "PyTorch"
WAITS = False

if torch.__version__ < "2.10.0.dev0":
    raise ImportError(f"tilec needs PyTorch 2.10 or later, not {torch.__version__}")

detour = call
exchange = torch.Tensor.__dlpack_c_exchange_api__
note_writes = torch._C._increment_version
empty_like = torch.empty_like


def empty(like: torch.Tensor, element: str, shape: Shape) -> torch.Tensor:
    return like.new_empty(shape, dtype=DTYPES[element])
