"""A kernel as PyTorch sees it: a function without effects on tensors.

It gives the final value of each `out` and `mut` tensor. One that was given is copied, and the
kernel runs on the copy. So a tensor that the kernel reads keeps its values, whatever it overlaps.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ._arrays import CPU, LONG_NAMES
from ._errors import LaunchError
from ._kernel import Given, KernelHandle
from ._outline import Outline
from ._torch_overlap import NO_SHARING, Sharing, refuse_overlap_within, refuse_overlapping_writes

DTYPES = {element: getattr(torch, name) for element, name in LONG_NAMES.items()}
Tensors = Sequence[torch.Tensor]


class Call(NamedTuple):
    """All of a call but its tensors."""

    kernel: KernelHandle
    names: Sequence[str]  # Of the tensors.
    values: Given  # Scalars, sizes and compile-time parameters.
    sharing: Sharing = NO_SHARING

    def given(self, tensors: Tensors) -> Given:
        return dict(zip(self.names, tensors, strict=True), **self.values)

    def results(self) -> list[str]:
        written = self.kernel._written
        twins = self.sharing.twins
        return [name for name in written if name not in twins] if twins else written

    def with_twins(self, given: Given) -> Given:
        for twin, name in self.sharing.twins.items():
            given[twin] = given[name]
        return given


Run = Callable[[Call, Tensors], Tensors]


@functools.cache
def scalars_of(kernel: KernelHandle) -> list[str]:
    return [p.name for p in kernel._parameters if not p.is_tensor]


def tensors_of(given: Given) -> Given:
    return {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}


def read_float(tensor: torch.Tensor, name: str) -> Any:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise LaunchError(
            f"parameter `{name}`: a CUDA graph would replay this NumPy scalar's first value; "
            "give a Python float"
        )
    return tensor.item()


def launch(kernel: KernelHandle, given: Given) -> tuple[torch.Tensor, ...]:
    outputs = kernel._native.launch(given)
    return () if outputs is None else outputs if type(outputs) is tuple else (outputs,)


def compute(call: Call, tensors: Tensors) -> tuple[torch.Tensor, ...]:
    """The tensors are plain. It records no gradients."""
    given = call.given(tensors)
    if given.keys().isdisjoint(call.kernel._written):
        return launch(call.kernel, given)
    if call.sharing.apart:
        refuse_overlapping_writes(call.sharing)
    results = call.results()
    for name in results:
        if name in given:
            if call.sharing.overwritten:  # An adjoint's gradients are not copied back.
                refuse_overlap_within(name, given[name])
            given[name] = given[name].clone()
    if outputs := launch(call.kernel, call.with_twins(given)):
        given.update(zip(call.kernel._outputs, outputs, strict=True))
    return tuple([given[name] for name in results])


def outline_of(tensor: torch.Tensor, compile_time_axes: list[bool]) -> Outline:
    fixed = dict(enumerate(compile_time_axes))
    shape = [int(extent) if fixed.get(axis) else 0 for axis, extent in enumerate(tensor.shape)]
    gpu = tensor.device.index if tensor.is_cuda else CPU
    return Outline(str(tensor.dtype).removeprefix("torch."), tuple(shape), gpu)


def outline_and_symbols(kernel: KernelHandle, given: Given) -> tuple[Given, Given]:
    """As native/symbolic_shapes.h takes them."""
    outline, symbols = dict(given), dict(given)
    axes = {p.name: p.compile_time_axes for p in kernel._parameters}
    for name, value in given.items():
        if isinstance(value, torch.Tensor) and name in scalars_of(kernel):
            outline[name], symbols[name] = 0.0, None
        elif isinstance(value, torch.Tensor):
            outline[name], symbols[name] = outline_of(value, axes[name]), value.shape
        elif isinstance(value, torch.SymInt) or (name not in axes and type(value) is int):
            outline[name] = 0
    return outline, symbols


def has_reports(call: Call, tensors: Tensors) -> bool:
    outline, _ = outline_and_symbols(call.kernel, call.with_twins(call.given(tensors)))
    return call.kernel._native.has_reports(outline)


def empty_results(call: Call, tensors: Tensors) -> list[torch.Tensor]:
    """With the types, shapes and strides that `compute` would give."""
    kernel, given = call.kernel, call.with_twins(call.given(tensors))
    like = next(given[name] for name in call.names if name not in scalars_of(kernel))
    missing = kernel._native.missing_outputs(*outline_and_symbols(kernel, given))
    new = {name: like.new_empty(shape, dtype=DTYPES[element]) for name, element, shape in missing}
    return [new[name] if name in new else torch.empty_like(given[name]) for name in call.results()]
