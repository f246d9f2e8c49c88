"""Compiles Tile kernels just in time, and runs them on NumPy, PyTorch, CuPy and JAX arrays.

k = tilec.load("softmax.tile")
y = k.softmax(x)
"""

from . import _values  # noqa: F401 - The extension uses it, and a fork must not find it half read.
from ._errors import CompileError, CompileWarning, Error, LaunchError
from ._module import Kernel, Module, compile, load
from ._native import VERSION as _VERSION

__version__: str = _VERSION
__all__ = [
    "CompileError",
    "CompileWarning",
    "Error",
    "Kernel",
    "LaunchError",
    "Module",
    "compile",
    "load",
]
