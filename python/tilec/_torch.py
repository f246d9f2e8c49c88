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
# As Inductor's code allocates, in half the time of `torch.empty`.
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
empty_on_gpu = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
current_gpu = getattr(torch._C, "_cuda_getDevice", None)


def empty(like: torch.Tensor, element: str, shape: Shape) -> torch.Tensor:
    return like.new_empty(shape, dtype=DTYPES[element])
