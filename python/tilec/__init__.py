"""Compiles Tile kernels just in time, and runs them on NumPy, PyTorch, CuPy and JAX arrays.

k = tilec.load(tilec.EXAMPLES / "softmax.tile")
y = k.softmax(x)
"""

import pathlib as _pathlib

from . import _values  # noqa: F401 - The extension uses it, and a fork must not find it half read.
from ._direct_derivatives import Adjoint, Tangent
from ._errors import CompileError, CompileWarning, Error, LaunchError
from ._layout import Layout, layout
from ._module import Kernel, Module, compile, load
from ._native import VERSION as _VERSION
from ._tools import Timing, Tuning
from ._torch_import import define_ops_with_torch as _define_ops_with_torch

EXAMPLES = _pathlib.Path(__file__).with_name("examples")
__version__: str = _VERSION
__all__ = [
    "EXAMPLES",
    "Adjoint",
    "CompileError",
    "CompileWarning",
    "Error",
    "Kernel",
    "LaunchError",
    "Layout",
    "Module",
    "Tangent",
    "Timing",
    "Tuning",
    "compile",
    "layout",
    "load",
]

_define_ops_with_torch()


def load_ipython_extension(shell: object) -> None:
    """For `%load_ext tilec`."""
    from ._notebook import register

    register(shell)
