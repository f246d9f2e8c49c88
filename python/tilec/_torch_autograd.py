"""The gradient of a call, which is the same for the op and for a call that needs no op."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ._errors import LaunchError
from ._kernel import Given, KernelHandle, adjoint_of
from ._native import are_plain, need_gradients
from ._torch_call import Call, Tensors, compute, outputs_of, written_by
from ._torch_op import LAUNCH, LIBRARY, copy_of, decode, dispatch, run

Names = tuple[str, ...]
Forward = Callable[[Call, Tensors], Tensors]


class Backward(NamedTuple):
    """An adjoint, and whose gradients it takes and gives."""

    adjoint: KernelHandle
    taken: list[str]
    given: list[str]


@functools.cache
def plan_backward(
    kernel: KernelHandle, given: Names, needed: tuple[bool, ...], known: Names
) -> Backward:
    """Some of the given tensors need a gradient, and that of some written ones is known."""
    wanted = list(itertools.compress(given, needed))
    involved = [p for p in kernel._parameters if p.name in wanted or p.name in known]
    allocated = [name for name in outputs_of(kernel) if name not in given]
    kept = [name for name in outputs_of(kernel) if name in wanted]
    return Backward(
        adjoint_of(kernel, [p.name for p in involved], allocated, kept),
        [p.name for p in involved if p.permission != "read"],
        [p.name for p in involved if p.permission != "out" or p.name in kept],
    )


class TileKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, how: tuple[Forward, Call], *tensors: torch.Tensor) -> Any:
        forward, call = how
        kernel, outputs = call.kernel, outputs_of(call.kernel)
        saved = dict(zip(call.names, tensors, strict=True))
        for name in call.sharing.overwritten:
            if ctx.needs_input_grad[1 + call.names.index(name)]:
                outputs = [other for other in outputs if other != name]  # It is as if `mut`.
            if name not in outputs:
                saved[name] = copy_of(saved[name])
        results = forward(call, tensors)
        ctx.call, ctx.forms = call, {}
        for name, result in zip(written_by(kernel), results, strict=True):
            if name not in outputs:
                continue
            if kernel._adjoint_may_read_outputs:
                saved[name] = result
            else:
                saved.pop(name, None)
                ctx.forms[name] = result.shape, result.dtype
        ctx.saved_names = tuple(saved)
        ctx.save_for_backward(*saved.values())
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        name = ctx.call.kernel._name
        raise LaunchError(f"`{name}` has no forward-mode derivative: use `backward`")

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        kernel, names, values, _ = ctx.call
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
            tensors = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
            for name, (shape, dtype) in ctx.forms.items():
                tensors[name] = known[name] if name in known else stand_in(shape, dtype, known)
            plan = plan_backward(kernel, tuple(names), ctx.needs_input_grad[1:], tuple(known))
            found = run_adjoint(plan, values, tensors, known)
        return None, *map(found.get, names)


def stand_in(shape: torch.Size, dtype: torch.dtype, neighbours: Given) -> torch.Tensor:
    """A derived adjoint takes only the type and shape of an `out` tensor."""
    return next(iter(neighbours.values())).new_empty((), dtype=dtype).expand(shape)


def run_adjoint(plan: Backward, values: Given, tensors: Given, known: Given) -> Given:
    for name in plan.taken:
        tensors[name + ".grad"] = known[name] if name in known else torch.zeros_like(tensors[name])
    call, arguments = Call(plan.adjoint, tuple(tensors), values), list(tensors.values())
    gradients = (compute if are_plain(arguments) else dispatch)(call, arguments)
    return dict(zip(plan.given, gradients, strict=True))


def refuse_what_has_no_gradient(call: Call, tensors: Tensors) -> None:
    for twin, name in call.sharing.twins.items():
        raise LaunchError(
            f"`{name}` is written and then used as `{twin}`, the same view, so the call can have "
            "no gradient; give a `clone()` as one of them"
        )
    for name in outputs_of(call.kernel) if call.kernel._adjoint_may_read_outputs else ():
        if name in call.names and tensors[call.names.index(name)].requires_grad:
            raise LaunchError(
                f"parameter `{name}`: with a `grad` clause, an `out` tensor that is given cannot "
                "require a gradient; leave it out, or declare it `mut`"
            )


# `TileKernel.apply`, less the microseconds in which that looks for torch.func's transforms.
apply_to_plain = super(torch.autograd.Function, TileKernel).apply


def record(forward: Forward, call: Call, tensors: Tensors) -> Tensors:
    if call.sharing.overwritten:
        refuse_what_has_no_gradient(call, tensors)
    return (apply_to_plain if forward is compute else TileKernel.apply)((forward, call), *tensors)


def launch_with_autograd(keys: Any, text: str, tensors: list[Any], integers: Any) -> Tensors:
    def forward(call: Call | None, tensors: Tensors) -> list[torch.Tensor]:
        with torch._C._AutoDispatchBelowAutograd():
            below = keys & torch._C._after_autograd_keyset
            return LAUNCH.redispatch(below, text, tensors, integers)

    if need_gradients(tensors):
        return list(record(forward, decode(text, integers), tensors))
    # A compiled graph comes this way, and a second trip through the dispatcher takes microseconds.
    return run(text, tensors, integers) if are_plain(tensors) else forward(None, tensors)


LIBRARY.impl(LAUNCH, launch_with_autograd, "Autograd", with_keyset=True)
