"""Calls with PyTorch's tensors that C++ cannot launch alone.

They run the function of _torch_call.py, and `copy_` brings its results back into the written
tensors that were given. So PyTorch's own rules for writing in place apply, to views and leaves too.
"""

from typing import Any

import torch

from ._errors import LaunchError
from ._kernel import Given, KernelHandle
from ._native import are_plain, need_gradients
from ._torch_autocast import with_autocast
from ._torch_autograd import are_transforms_active, differentiable
from ._torch_call import Call, outline_and_symbols
from ._torch_op import constants_of
from ._torch_overlap import sharing_among
from ._values import tile_expression


def refuse_what_cannot_launch(kernel: KernelHandle, tensors: Given) -> None:
    if torch.jit.is_tracing():
        raise LaunchError("torch.jit.trace cannot record a kernel; torch.export can")
    for name, tensor in tensors.items():
        if name in kernel._written and tensor.is_neg():
            raise LaunchError(f"parameter `{name}`: it is written, but PyTorch negates it lazily")


def split(given: Given) -> tuple[Given, Given]:
    """Into tensors and other values. A list may have changed before the adjoint needs it."""
    tensors, values = {}, {}
    for name, value in given.items():
        if isinstance(value, torch.Tensor):
            tensors[name] = value
        else:
            values[name] = tile_expression(value, name) if type(value) is list else value
    return tensors, values


def drop_idle_twins(
    kernel: KernelHandle, tensors: Given, values: Given, twins: dict[str, str]
) -> None:
    """An input that never sees what the kernel writes may as well be a tensor of its own."""
    if not twins.keys().isdisjoint(kernel._written):
        return
    outline, _ = outline_and_symbols(kernel, constants_of(kernel, values) | tensors)
    names = [parameter.name for parameter in kernel._parameters]
    for twin, name in list(twins.items()):
        if not kernel._native.sees_writes(outline, names.index(twin), names.index(name)):
            del twins[twin]


def write_in_place(kernel: KernelHandle, tensors: Given, values: Given, is_plain: bool) -> Given:
    """Gives the written tensors, of which some were given."""
    written = [name for name in kernel._written if name in tensors]
    stored = tensors
    if are_transforms_active():  # A transform's tensors have no storage of their own.
        stored = {name: torch.func.debug_unwrap(tensor) for name, tensor in tensors.items()}
    sharing = sharing_among(stored, written, is_plain)
    if sharing.twins:
        drop_idle_twins(kernel, tensors, values, sharing.twins)
    distinct = dict(tensors)
    for twin in sharing.twins:
        del distinct[twin]
    call = Call(kernel, tuple(distinct), values, sharing)
    results = differentiable(call, list(distinct.values()))
    final = dict(zip(call.results(), results, strict=True))
    for name in written:
        if name in final:
            tensors[name].copy_(final[name])
    return final | tensors


def detour(kernel: KernelHandle, given: Given) -> Any:
    tensors, values = split(given)
    if torch._C._is_any_autocast_enabled():
        tensors = with_autocast(kernel, tensors, values)
        given = given | tensors
    arguments = list(tensors.values())
    is_plain = are_plain(arguments)
    if not is_plain:
        refuse_what_cannot_launch(kernel, tensors)
    elif not (kernel._written and need_gradients(arguments)):
        return kernel._native.launch(given)
    if tensors.keys().isdisjoint(kernel._written):
        outputs = differentiable(Call(kernel, tuple(tensors), values), arguments)
    else:
        final = write_in_place(kernel, tensors, values, is_plain)
        outputs = [final[name] for name in kernel._outputs]
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None
