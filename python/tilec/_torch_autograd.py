"""Calls with PyTorch's tensors that C++ cannot launch alone."""

from typing import Any

from ._errors import LaunchError
from ._kernel import Kernel
from ._native import need_gradients
from ._torch_op import Given, launch, tensors_of


def call(kernel: Kernel, given: Given) -> Any:
    if need_gradients(list(tensors_of(given).values())):
        raise LaunchError("kernels have no gradients yet")
    outputs = launch(kernel, given)
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None
