"""Whether a call that autograd records should save values for its backward pass."""

import torch

from ._derivatives import forward_half
from ._errors import CompileError
from ._kernel import KernelHandle
from ._native import are_plain
from ._torch_call import Call, Tensors, outline_and_symbols

# If the gradient is never asked for, the call must work all the same. If it is, it is refused then.
WITHOUT_GRADIENT: set[KernelHandle] = set()


def saving_call(call: Call, tensors: Tensors) -> Call | None:
    """The same call of the kernel's forward half, whose last result is the saved values."""
    kernel, names = call.kernel, tuple(call.names)
    if kernel._derivation or call.sharing.twins or not torch.is_grad_enabled():
        return None
    wanted = tuple(name for name, each in zip(names, tensors, strict=True) if each.requires_grad)
    forward = forward_half(kernel, names, wanted)
    if not wanted or forward in WITHOUT_GRADIENT:
        return None
    given, is_plain = call.given(tensors), are_plain(list(tensors))
    try:
        saves = forward._native.saves_values(
            given if is_plain else outline_and_symbols(forward, given)[0], not is_plain
        )
    except CompileError:
        WITHOUT_GRADIENT.add(forward)
        return None
    return call._replace(kernel=forward) if saves else None
