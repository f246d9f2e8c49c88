"""Calls with PyTorch's tensors that C++ cannot launch alone, and their gradients.

Autograd sees a kernel as a function without effects. A tensor that the kernel would write is
copied, the kernel runs on the copy, and `copy_` brings the result back. So PyTorch's own rules
for writing in place apply, to views and leaves too, and the adjoint has the first values.
"""

import functools
import itertools
from typing import Any, NamedTuple

import torch

from ._errors import LaunchError
from ._kernel import Kernel, adjoint_of
from ._native import need_gradients
from ._torch_op import Given, launch, outputs_of, tensors_of, written_by

Names = tuple[str, ...]


class Backward(NamedTuple):
    """An adjoint, and whose gradients it takes."""

    adjoint: Kernel
    inputs: list[str]
    outputs: list[str]
    mutated: list[str]


@functools.cache
def plan_backward(kernel: Kernel, given: Names, needed: tuple[bool, ...], known: Names) -> Backward:
    """Some of the given tensors need a gradient, and that of some written ones is known."""
    names = {*itertools.compress(given, needed), *known}
    involved = [p for p in kernel._parameters if p.name in names]
    allocated = [name for name in outputs_of(kernel) if name not in given]
    return Backward(
        adjoint_of(kernel, [p.name for p in involved], allocated),
        *([p.name for p in involved if p.permission == kind] for kind in ("read", "out", "mut")),
    )


class TileKernel(torch.autograd.Function):
    """Gives the final value of each `out` and `mut` tensor."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Kernel, Given, Names], *tensors: torch.Tensor) -> Any:
        kernel, others, names = ctx.call = call
        saved = dict(zip(names, tensors, strict=True))
        given = others | saved
        for name in written_by(kernel):
            if name in saved:
                given[name] = saved[name].clone()
        ctx.forms = {}
        for name, output in zip(outputs_of(kernel), launch(kernel, given), strict=True):
            given[name] = saved[name] = output
            if not kernel._adjoint_may_read_outputs:
                del saved[name]
                ctx.forms[name] = output.shape, output.dtype
        ctx.saved_names = tuple(saved)
        ctx.save_for_backward(*saved.values())
        ctx.set_materialize_grads(False)
        return tuple([given[name] for name in written_by(kernel)])

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        kernel, others, names = ctx.call
        if torch.is_grad_enabled():
            raise LaunchError(
                f"`{kernel._name}` has no second derivatives: create_graph must be off"
            )
        known = {n: g for n, g in zip(written_by(kernel), gradients, strict=True) if g is not None}
        found = {}
        if known:
            given = others | dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
            for name, (shape, dtype) in ctx.forms.items():
                given[name] = known[name] if name in known else stand_in(shape, dtype, known)
            plan = plan_backward(kernel, names, ctx.needs_input_grad[1:], tuple(known))
            found = run_adjoint(plan, given, known)
        return None, *map(found.get, names)


def stand_in(shape: torch.Size, dtype: torch.dtype, neighbours: Given) -> torch.Tensor:
    """A derived adjoint takes only the type and shape of an `out` tensor."""
    return next(iter(neighbours.values())).new_empty((), dtype=dtype).expand(shape)


def run_adjoint(plan: Backward, given: Given, known: Given) -> Given:
    found = {}
    for name in plan.outputs:
        given[name + ".grad"] = known[name]
    for name in plan.mutated:
        gradient = known[name].clone() if name in known else torch.zeros_like(given[name])
        found[name] = given[name + ".grad"] = gradient
    found.update(zip(plan.inputs, launch(plan.adjoint, given), strict=True))
    return found


def check_written(kernel: Kernel, name: str, tensors: Given) -> None:
    if name in outputs_of(kernel) and tensors[name].requires_grad:
        raise LaunchError(
            f"parameter `{name}`: an `out` tensor that is given cannot require a gradient; "
            "leave it out, or declare it `mut`"
        )
    for other, tensor in tensors.items():
        if other != name and torch._C._is_alias_of(tensor, tensors[name]):
            raise LaunchError(
                f"`{name}` is written and shares its memory with `{other}`, "
                "so the call can have no gradient"
            )


def launch_with_gradients(kernel: Kernel, given: Given, tensors: Given) -> list[torch.Tensor]:
    others = {name: value for name, value in given.items() if name not in tensors}
    written = [name for name in written_by(kernel) if name in tensors]
    first = dict(tensors)
    for name in written:
        check_written(kernel, name, tensors)
        if name not in outputs_of(kernel):
            first[name] = tensors[name].clone()
    results = TileKernel.apply((kernel, others, tuple(first)), *first.values())
    if not written:
        return list(results)
    final = dict(zip(written_by(kernel), results, strict=True))
    for name in written:
        final[name] = tensors[name].copy_(final[name])
    return [final[name] for name in outputs_of(kernel)]


def call(kernel: Kernel, given: Given) -> Any:
    tensors = tensors_of(given)
    if written_by(kernel) and need_gradients(list(tensors.values())):
        outputs = launch_with_gradients(kernel, given, tensors)
    else:
        outputs = launch(kernel, given)
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None
