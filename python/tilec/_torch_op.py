"""The custom op `tilec::launch`, by which tracers, modes and tensor subclasses see a launch.

One op serves every kernel. It allocates nothing: its outputs come from `torch.empty`, so a
compiler plans their memory, and it only has to be told which tensors are written.
"""

import functools
import json
from typing import Any

import torch

from ._arrays import CPU, LONG_NAMES
from ._errors import LaunchError
from ._kernel import Kernel, kernel_for
from ._native import are_plain
from ._outline import Outline
from ._values import plain_number, tile_expression

Given = dict[str, Any]  # A call's arguments by name.

DTYPES = {element: getattr(torch, name) for element, name in LONG_NAMES.items()}
parse_call = functools.lru_cache(1024)(json.loads)


def read_float(tensor: torch.Tensor, name: str) -> Any:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise LaunchError(
            f"parameter `{name}`: a CUDA graph would replay this NumPy scalar's first value; "
            "give a Python float"
        )
    return tensor.item()


def run(call: str, *lists: list[Any]) -> None:
    """`call` has the kernel's key, its constant arguments, and each other's list and place."""
    key, constants, places = parse_call(call)
    kernel = kernel_for(key)
    given = constants | {name: lists[i][j] for name, (i, j) in places.items()}
    for name in scalars_of(kernel):
        if isinstance(given[name], torch.Tensor):
            given[name] = read_float(given[name], name)
    kernel._native.launch(given)


# `observe` is for a kernel that writes nothing, and so is called for what it prints and asserts.
for op, mark in ("launch", "(a!)"), ("observe", ""):
    schema = f"(str call, Tensor[] read, Tensor{mark}[] written, SymInt[] integers) -> ()"
    torch.library.define(f"tilec::{op}", schema)
    torch.library.impl(f"tilec::{op}", "default", run)
    torch.library.register_fake(f"tilec::{op}", lambda *arguments: None)
torch.fx.has_side_effect(torch.ops.tilec.observe.default)

torch.library.define("tilec::copy", "(Tensor source) -> Tensor")
for register in (
    torch.library.impl("tilec::copy", "default"),
    torch.library.register_fake("tilec::copy"),
):
    register(lambda source: source.clone(memory_format=torch.contiguous_format))


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """Inductor removes a `clone`, even if a kernel then writes what it or its adjoint reads."""
    return tensor.clone() if are_plain([tensor]) else torch.ops.tilec.copy(tensor)


def tensors_of(given: Given) -> Given:
    return {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}


@functools.cache
def scalars_of(kernel: Kernel) -> list[str]:
    return [p.name for p in kernel._parameters if not p.is_tensor]


@functools.cache
def outputs_of(kernel: Kernel) -> list[str]:
    return [p.name for p in kernel._parameters if p.permission == "out"]


@functools.cache
def written_by(kernel: Kernel) -> list[str]:
    return [p.name for p in kernel._parameters if p.permission != "read"]


def holds_float(value: Any) -> bool:
    """What Dynamo makes of a NumPy float. The graph reads it at each launch."""
    return (
        isinstance(value, torch.Tensor)
        and (value.ndim, value.device.type, value.requires_grad) == (0, "cpu", False)
        and value.is_floating_point()
    )


def with_plain_values(kernel: Kernel, given: Given) -> Given:
    """All but tensors and run-time integers become constants that JSON can hold."""
    tensors = {p.name for p in kernel._parameters if p.is_tensor}
    tensors.update(name for name in scalars_of(kernel) if holds_float(given[name]))

    def plain(name: str, value: Any) -> Any:
        is_compile_time = name in kernel._native.compile_time_parameters
        if name in tensors or (isinstance(value, torch.SymInt) and not is_compile_time):
            return value
        for symbolic, kind in (torch.SymInt, int), (torch.SymFloat, float), (torch.SymBool, bool):
            if isinstance(value, symbolic):
                value = kind(value)
        return tile_expression(value, name) if is_compile_time else plain_number(value, name)

    return {name: plain(name, value) for name, value in given.items()}


def outline_of(tensor: torch.Tensor, compile_time_axes: list[bool]) -> Outline:
    fixed = dict(enumerate(compile_time_axes))
    shape = [int(extent) if fixed.get(axis) else 0 for axis, extent in enumerate(tensor.shape)]
    gpu = tensor.device.index if tensor.is_cuda else CPU
    return Outline(str(tensor.dtype).removeprefix("torch."), tuple(shape), gpu)


def allocate_outputs(kernel: Kernel, given: Given) -> Given:
    tensors = {name: t for name, t in tensors_of(given).items() if name not in scalars_of(kernel)}
    if not tensors:
        raise LaunchError(f"under torch.compile, `{kernel._name}` must be given a tensor")
    outline, symbols = dict(given), dict(given)
    axes = {p.name: p.compile_time_axes for p in kernel._parameters}
    for name, value in given.items():
        if name in tensors:
            outline[name], symbols[name] = outline_of(value, axes[name]), value.shape
        elif isinstance(value, torch.SymInt) or (name not in axes and type(value) is int):
            outline[name] = 0
        elif isinstance(value, torch.Tensor):
            outline[name], symbols[name] = 0.0, None
    device = next(iter(tensors.values())).device
    return {
        name: torch.empty(shape, dtype=DTYPES[element], device=device)
        for name, element, shape in kernel._native.missing_outputs(outline, symbols)
    }


def launch_as_op(kernel: Kernel, given: Given) -> None:
    # A tensor that is given twice goes in once, so that no compiler makes two of it.
    written = {id(given[name]): given[name] for name in written_by(kernel)}
    read = {id(t): t for t in tensors_of(given).values() if id(t) not in written}
    integers = {id(value): value for value in given.values() if isinstance(value, torch.SymInt)}
    lists = read, written, integers
    where = {key: (i, j) for i, values in enumerate(lists) for j, key in enumerate(values)}
    places = {name: where[id(value)] for name, value in given.items() if id(value) in where}
    constants = {name: value for name, value in given.items() if name not in places}
    call = json.dumps([kernel._key, constants, places])
    op = torch.ops.tilec.launch if written else torch.ops.tilec.observe
    op(call, *(list(values.values()) for values in lists))


def launch(kernel: Kernel, given: Given) -> list[torch.Tensor]:
    """Gives the `out` tensors. It records no gradients."""
    if are_plain(list(tensors_of(given).values())):
        result = kernel._native.launch(given)
        return [] if result is None else list(result) if isinstance(result, tuple) else [result]
    if torch.jit.is_tracing():
        raise LaunchError("torch.jit.trace cannot record a kernel; torch.export can")
    given = with_plain_values(kernel, given)
    given |= allocate_outputs(kernel, given)
    launch_as_op(kernel, given)
    return [given[name] for name in outputs_of(kernel)]
