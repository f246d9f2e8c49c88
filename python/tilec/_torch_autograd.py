"""Calls with PyTorch's tensors that C++ cannot launch alone, and their gradients.

Autograd sees a kernel as a function without effects. A tensor that the kernel would write is
copied, the kernel runs on the copy, and `copy_` brings the result back. So PyTorch's own rules
for writing in place apply, to views and leaves too, and the adjoint has the first values.
"""

import functools
import itertools
from typing import Any, NamedTuple

import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._subclasses.fake_tensor import is_fake

from ._errors import LaunchError
from ._kernel import Kernel, adjoint_of
from ._native import need_gradients
from ._torch_op import Given, copy_of, launch, outputs_of, tensors_of, written_by
from ._values import tile_expression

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
                given[name] = copy_of(saved[name])
                if name not in outputs_of(kernel):
                    saved[name] = copy_of(saved[name])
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
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        raise LaunchError(f"`{ctx.call[0]._name}` has no forward-mode derivative: use `backward`")

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        kernel, others, names = ctx.call
        if torch.is_grad_enabled():
            raise LaunchError(
                f"`{kernel._name}` has no second derivatives: create_graph must be off"
            )
        known = {
            name: gradient if gradient.layout == torch.strided else gradient.to_dense()
            for name, gradient in zip(written_by(kernel), gradients, strict=True)
            if gradient is not None and not gradient._is_zerotensor()
        }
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
        gradient = copy_of(known[name] if name in known else torch.zeros_like(given[name]))
        found[name] = given[name + ".grad"] = gradient
    found.update(zip(plan.inputs, launch(plan.adjoint, given), strict=True))
    return found


def refuse_sharing(name: str, others: Given, tensor: torch.Tensor, consequence: str) -> None:
    for other, neighbour in others.items():
        if other != name and torch._C._is_alias_of(neighbour, tensor):
            raise LaunchError(
                f"`{name}` is written and shares its memory with `{other}`, so {consequence}"
            )


def launch_on_copies(kernel: Kernel, given: Given, tensors: Given) -> list[torch.Tensor]:
    """In a graph, whose compiler merges and parts tensors as if no op could tell."""
    written = {id(tensors[name]): name for name in written_by(kernel) if name in tensors}
    copies = {}
    for identity, name in written.items():
        others = {other: t for other, t in tensors.items() if id(t) != identity}
        refuse_sharing(name, others, tensors[name], "the call cannot be traced")
        copies[identity] = copy_of(tensors[name].detach())
    outputs = launch(kernel, given | {name: copies.get(id(t), t) for name, t in tensors.items()})
    for identity, name in written.items():
        tensors[name].copy_(copies[identity])
    return [tensors.get(name, new) for name, new in zip(outputs_of(kernel), outputs, strict=True)]


def launch_with_gradients(kernel: Kernel, given: Given, tensors: Given) -> list[torch.Tensor]:
    others = {
        name: tile_expression(value, name) if type(value) is list else value  # A list may change.
        for name, value in given.items()
        if name not in tensors
    }
    written = [name for name in written_by(kernel) if name in tensors]
    for name in written:
        if name in outputs_of(kernel) and tensors[name].requires_grad:
            raise LaunchError(
                f"parameter `{name}`: an `out` tensor that is given cannot require a gradient; "
                "leave it out, or declare it `mut`"
            )
        refuse_sharing(name, tensors, tensors[name], "the call can have no gradient")
    results = TileKernel.apply((kernel, others, tuple(tensors)), *tensors.values())
    if not written:
        return list(results)
    final = dict(zip(written_by(kernel), results, strict=True))
    for name in written:
        final[name] = tensors[name].copy_(final[name])
    return [final[name] for name in outputs_of(kernel)]


def refuse_what_cannot_launch(kernel: Kernel, tensors: Given) -> None:
    is_transformed = torch._C._are_functorch_transforms_active()
    for name, tensor in tensors.items():
        if is_transformed and (is_functorch_wrapped_tensor(tensor) or need_gradients([tensor])):
            raise LaunchError(
                f"parameter `{name}`: a kernel cannot be called inside vmap or torch.func; "
                "give it a batch axis, and use `backward` for gradients"
            )
        if name in written_by(kernel) and tensor.is_neg():
            raise LaunchError(f"parameter `{name}`: it is written, but PyTorch negates it lazily")


def call(kernel: Kernel, given: Given) -> Any:
    tensors = tensors_of(given)
    refuse_what_cannot_launch(kernel, tensors)
    if written_by(kernel) and need_gradients(list(tensors.values())):
        outputs = launch_with_gradients(kernel, given, tensors)
    elif any(map(is_fake, tensors.values())):
        outputs = launch_on_copies(kernel, given, tensors)
    else:
        outputs = launch(kernel, given)
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None
