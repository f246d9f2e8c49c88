"""Whether a call that autograd records should save values for its backward pass."""

import torch

from ._derivatives import half_that_saves
from ._kernel import Given, KernelHandle
from ._native import are_plain
from ._torch_call import Call, Tensors, outline_and_symbols


def saving_call(call: Call, tensors: Tensors) -> Call | None:
    """The same call of the kernel's forward half, whose last result is the saved values."""
    if call.sharing.twins or not torch.is_grad_enabled():
        return None
    names, is_plain = tuple(call.names), are_plain(list(tensors))
    wanted = tuple(name for name, each in zip(names, tensors, strict=True) if each.requires_grad)

    def arguments(forward: KernelHandle) -> Given:
        given = call.given(tensors)
        return given if is_plain else outline_and_symbols(forward, given)[0]

    forward = half_that_saves(call.kernel, names, wanted, arguments, not is_plain)
    return call._replace(kernel=forward) if forward else None
