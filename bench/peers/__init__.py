"""What Tile is compared with. Triton and CuPy are imported only when a peer needs them."""

import importlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from harness.work import Side
from torch import Tensor


@cache
def triton_kernels(subject: str) -> Any:
    return importlib.import_module(f"peers.triton_{subject}")


def triton_variants(run: Callable[..., Any], *configurations: dict[str, int]) -> dict[str, Side]:
    def label(configuration: dict[str, int]) -> str:
        settings = (f"{key.removeprefix('num_')}={value}" for key, value in configuration.items())
        return "Triton/" + ",".join(settings)

    return {label(each): partial(run, **each) for each in configurations}


def triton_box(matrix: Tensor, rows: int, columns: int) -> Any:
    """A descriptor through which Triton loads tiles of that shape with TMA."""
    from triton.tools.tensor_descriptor import TensorDescriptor

    return TensorDescriptor.from_tensor(matrix, [rows, columns])
