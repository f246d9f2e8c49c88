"""Launches what tilec compiled ahead of time, through libtilert, on PyTorch's tensors."""

import ctypes
from functools import cache
from pathlib import Path

from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .setting import RUN
from .tools import output_of

TENSOR_ARGUMENT = 1


class Argument(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("tensor", ctypes.c_void_p))


@cache
def library() -> ctypes.CDLL:
    tilert = ctypes.CDLL(str(RUN.tools.parent / "lib/libtilert.so"))
    tilert.tilert_error.restype = ctypes.c_char_p
    return tilert


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(library().tilert_error().decode())


@cache
def compiled_module(source: Path, *options: str) -> ctypes.c_void_p:
    ptx = output_of(RUN.tools / "tilec", source, "--arch", "sm_90a", "-o", "-", *options).encode()
    module = ctypes.c_void_p()
    check(library().tilert_load(ptx, ctypes.c_size_t(len(ptx)), ctypes.byref(module)))
    return module


def launch(module: ctypes.c_void_p, kernel: str, *tensors: Tensor) -> None:
    """On the default stream."""
    contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    capsules = list(map(to_dlpack, tensors))
    arguments = (Argument * len(tensors))(
        *(Argument(TENSOR_ARGUMENT, contents(capsule, b"dltensor")) for capsule in capsules)
    )
    count = ctypes.c_size_t(len(tensors))
    check(library().tilert_launch(module, kernel.encode(), arguments, count, None))
