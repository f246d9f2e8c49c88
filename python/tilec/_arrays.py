"""What the extension needs of an array library. Each is imported when its first array comes."""

import functools
import importlib
import sys
from typing import Any, Protocol

import numpy as np

from ._forks import LOCK

CPU = -1  # In place of a GPU's ordinal.

# Tile's element types, by the names that all four libraries give them.
TYPES = {
    "bool": "bool",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
}
LONG_NAMES = {short: name for name, short in TYPES.items()}

Shape = tuple[int, ...]
# The element type if Tile has it, the address, the shape, the strides in bytes, the GPU, and
# whether it may be written.
Description = tuple[str | None, int, Shape, Shape, int, bool]


class Library(Protocol):
    """A module. PyTorch's lets DLPack's `exchange` do `describe` and `stream`.

    It also has a `detour` for the calls that cannot be launched directly, and JAX's has only that.
    """

    NAME: str

    def describe(self, array: Any) -> Description: ...
    def empty(self, like: Any, element: str, shape: Shape) -> Any: ...
    def copy(self, array: Any) -> Any: ...
    def stream(self, gpu: int) -> int: ...


# Each array class, and the module of ours that handles it.
CLASSES = [
    ("numpy", "ndarray", "_numpy"),
    ("torch", "Tensor", "_torch"),
    ("cupy", "ndarray", "_cupy"),
    ("jax", "Array", "_jax"),
    ("tilec._jax_buffer", "Buffer", "_jax_buffer"),
    ("tilec._outline", "Outline", "_outline"),
]


def library_in(module: str) -> Library:
    with LOCK:
        return importlib.import_module(f"tilec.{module}")


def library_of(array: object, parameter: str) -> Library:
    if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError(
            f"parameter `{parameter}`: a kernel would ignore this masked array's mask; "
            "give its `.filled(value)` or its `.data`"
        )
    for package, name, module in CLASSES:
        if isinstance(array, getattr(sys.modules.get(package), name, ())):
            return library_in(module)
    raise TypeError(
        f"parameter `{parameter}` takes an array of NumPy, PyTorch, CuPy or JAX, "
        f"not {type(array).__name__}"
    )


@functools.cache
def element_of(dtype: np.dtype[Any]) -> str | None:
    return TYPES.get(dtype.name) if dtype.isnative else None


@functools.cache
def dtype_of(element: str) -> np.dtype[Any]:
    if element in ("bf16", "f8e4m3", "f8e5m2"):
        try:
            import ml_dtypes  # noqa: F401 - It gives NumPy these types.
        except ImportError as error:
            raise ImportError(f"NumPy and CuPy need the package ml_dtypes for {element}") from error
    return np.dtype(LONG_NAMES[element])
