"""A call under autograd and torch.func. It is the same with the op and without."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch._C._functorch import TransformType, peek_interpreter_stack, unwrap_if_dead

from ._derivatives import AdjointCall, Operations, Point, adjoint_in, gradients_at, tangents_at
from ._errors import LaunchError
from ._kernel import SAVED, Given
from ._native import are_plain, need_gradients
from ._torch_batches import over_batch
from ._torch_call import Call, Run, Tensors, compute, outline_and_symbols
from ._torch_op import LAUNCH, LIBRARY, constants_of, copy_of, decode, dispatch, encode, run
from ._torch_saving import saving_call

are_transforms_active = torch._C._are_functorch_transforms_active


@dataclasses.dataclass(slots=True)
class How:
    """It is no tuple, since torch.func would look inside one."""

    forward: Run
    call: Call
    # The tensors that will be overwritten. Their copies follow the call's own tensors: made outside
    # the Function, they have the history that second derivatives need.
    copied: list[str]
    saving: Call | None  # What runs in the call's place, and has one more result.


def nonzero(names: Iterable[str], derivatives: Iterable[torch.Tensor | None]) -> Given:
    return {
        name: each if each.layout == torch.strided else each.to_dense()
        for name, each in zip(names, derivatives, strict=False)
        if each is not None and not each._is_zerotensor()
    }


class TileKernel(torch.autograd.Function):
    @staticmethod
    def forward(how: How, *tensors: torch.Tensor) -> Any:
        return tuple(how.forward(how.saving or how.call, tensors[: len(how.call.names)]))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        how, *tensors = inputs
        call = how.call
        kernel, names = call.kernel, call.names
        ctx.wanted = wanted = tuple(itertools.compress(names, ctx.needs_input_grad[1:]))
        if call.sharing.overwritten:
            refuse_what_has_no_gradient(call, wanted)
        saved = dict(zip([*names, *how.copied], tensors, strict=True))
        ctx.save_for_forward(*saved.values())
        ctx.how, ctx.forms, ctx.floats = how, {}, []
        needed = outputs_for_adjoint(call, tensors)
        # An `out` tensor whose first values need a gradient is as if `mut`.
        outputs = () if adjoint_in(kernel) else kernel._outputs
        if how.saving:
            *output, saved[SAVED] = output
        for name, result in zip(kernel._written, output, strict=True):
            if result.is_floating_point():
                ctx.floats.append(name)
            if name not in outputs or name in wanted:
                continue
            if name in needed:
                saved[name] = result
            else:
                saved.pop(name, None)
                ctx.forms[name] = result.shape, result.dtype
        ctx.saved_names = tuple(saved)
        ctx.save_for_backward(*saved.values())
        ctx.set_materialize_grads(False)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> Any:
        kernel, names, values, _sharing = ctx.how.call
        point = Point(kernel, values, dict(zip(names, ctx.saved_tensors, strict=True)))
        found = tangents_at(OPERATIONS, point, ctx.floats, nonzero(names, tangents))
        return tuple(map(found.get, (ctx.how.saving or ctx.how.call).kernel._written))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        how = ctx.how
        kernel, names, values, _ = how.call
        found = {}
        if known := nonzero(kernel._written, gradients):
            tensors = dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
            if how.forward is beneath_transforms:  # `vjp` runs this after its transform has ended.
                tensors, known = (
                    {name: unwrap_if_dead(tensor) for name, tensor in each.items()}
                    for each in (tensors, known)
                )
            # The values were saved for all of the gradients, and have no derivatives of their own.
            if len(known) < len(ctx.floats) or need_gradients([*tensors.values(), *known.values()]):
                tensors.pop(SAVED, None)
            for name, (shape, dtype) in ctx.forms.items():
                tensors[name] = known[name] if name in known else stand_in(shape, dtype, known)
            point = Point(kernel, values, tensors)
            if step := adjoint_in(kernel):
                found = AdjointCall(OPERATIONS, point, step).gradients(ctx.wanted, known)
            else:
                found = gradients_at(OPERATIONS, point, tuple(names), ctx.wanted, known)
        return None, *map(found.get, names), *[None] * len(how.copied)

    @staticmethod
    def vmap(info: Any, in_dims: Any, how: How, *tensors: torch.Tensor) -> Any:
        count = len(how.call.names)
        axes = in_dims[1 : 1 + count]
        results = over_batch(differentiable, how.call, tensors[:count], axes, info.batch_size)
        return results, (0,) * len(results)


def outputs_for_adjoint(call: Call, tensors: Tensors) -> list[str]:
    def outline() -> Given:
        given = constants_of(call.kernel, call.values) | dict(
            zip(call.names, tensors, strict=False)
        )
        return outline_and_symbols(call.kernel, given)[0]

    return [] if adjoint_in(call.kernel) else call.kernel._outputs_for_adjoint(outline)


def stand_in(shape: torch.Size, dtype: torch.dtype, neighbours: Given) -> torch.Tensor:
    """A derived adjoint takes only the type and shape of an `out` tensor."""
    return next(iter(neighbours.values())).new_empty((), dtype=dtype).expand(shape)


def refuse_what_has_no_gradient(call: Call, wanted: tuple[str, ...]) -> None:
    for twin, name in call.sharing.twins.items():
        raise LaunchError(
            f"`{name}` is written and then used as `{twin}`, the same view, so the call can have "
            "no gradient; give a `clone()` as one of them"
        )
    for name in call.kernel._outputs if call.kernel._may_have_written_adjoint else ():
        if name in wanted:
            raise LaunchError(
                f"parameter `{name}`: with a `grad` clause, an `out` tensor that is given cannot "
                "require a gradient; leave it out, or declare it `mut`"
            )


# `TileKernel.apply`, less the microseconds in which that looks for torch.func's transforms.
apply_to_plain = super(torch.autograd.Function, TileKernel).apply


def record(forward: Run, call: Call, tensors: Tensors) -> Tensors:
    copies = {}
    if call.sharing.overwritten:
        # A transform's tensor does not tell whether one further out wants its gradient.
        unread = () if forward is beneath_transforms else call.kernel._outputs
        copies = {
            name: tensor.clone() if forward is beneath_transforms else copy_of(tensor)
            for name, tensor in zip(call.names, tensors, strict=True)
            if name in call.sharing.overwritten and (name not in unread or tensor.requires_grad)
        }
    apply = apply_to_plain if forward is compute else TileKernel.apply
    saving = None if forward is beneath_transforms else saving_call(call, tensors)
    results = apply(How(forward, call, list(copies), saving), *tensors, *copies.values())
    return results[:-1] if saving else results


def beneath_transforms(call: Call, tensors: Tensors) -> Tensors:
    return (compute if are_plain(list(tensors)) else dispatch)(call, tensors)


def differentiable(call: Call, tensors: Tensors) -> Tensors:
    """The call's results, as whatever watches its tensors must see them."""
    arguments = list(tensors)
    if are_plain(arguments):
        return (
            record(compute, call, tensors) if need_gradients(arguments) else compute(call, tensors)
        )
    # Only the op can be functionalized.
    if are_transforms_active() and peek_interpreter_stack().key() != TransformType.Functionalize:
        return record(beneath_transforms, call, tensors)
    return dispatch(call, tensors)


def results_at(point: Point) -> Given:
    kernel, values, tensors = point
    results = differentiable(Call(kernel, tuple(tensors), values), list(tensors.values()))
    return dict(zip(kernel._written, results, strict=True))


OPERATIONS = Operations(
    results_at,
    torch.zeros_like,
    torch.ones_like,
    torch.detach,
    torch.is_floating_point,
    torch.are_deterministic_algorithms_enabled,
)


def launch_with_autograd(keys: Any, text: str, tensors: list[Any], integers: Any) -> Tensors:
    def forward(call: Call | None, tensors: Tensors) -> list[torch.Tensor]:
        own, numbers = encode(call) if call and SAVED in call.kernel._outputs else (text, integers)
        with torch._C._AutoDispatchBelowAutograd():
            below = keys & torch._C._after_autograd_keyset
            return LAUNCH.redispatch(below, own, tensors, numbers)

    if need_gradients(tensors):
        return list(record(forward, decode(text, integers), tensors))
    # A compiled graph comes this way, and a second trip through the dispatcher takes microseconds.
    return run(text, tensors, integers) if are_plain(tensors) else forward(None, tensors)


LIBRARY.impl(LAUNCH, launch_with_autograd, "Autograd", with_keyset=True)
