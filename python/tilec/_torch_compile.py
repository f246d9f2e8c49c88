"""What Dynamo sees of a call. It is apart because importing Dynamo takes seconds."""

import functools
import itertools
import math
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, _get_closure_vars, install_guard
from torch._guards import Guard, Source, TracingContext
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad

from ._kernel import BY_KEY, Given, KernelHandle
from ._leading_axes import call_merged, have_other_ranks
from ._torch_call import scalars_of, tensors_of
from ._torch_detour import detour


def add_check(builder: GuardBuilder, code: str, **names: Any) -> None:
    builder.add_python_lambda_leaf_guard_to_root([code], [code], {**_get_closure_vars(), **names})


def traced_inputs() -> list[Any]:
    """Only Dynamo's own trace knows any."""
    context: Any = TracingContext.try_get()
    symbols = context and context.fake_mode and context.fake_mode.shape_env
    return (symbols and symbols.tracked_fakes) or []


def inputs_behind(view: torch.Tensor) -> list[Source]:
    return [
        traced.source
        for traced in traced_inputs()
        if isinstance(traced.fake, torch.Tensor) and torch._C._is_alias_of(traced.fake, view)
    ]


def placement(a: torch.Tensor, b: torch.Tensor) -> Any:
    return torch._C._is_alias_of(a, b) and (a.storage_offset(), b.storage_offset())


def check_placement(builder: GuardBuilder, guard: Guard, other: Guard) -> None:
    now = placement(builder.get(guard), builder.get(other))
    code = f"placement({builder.arg_ref(guard)}, {builder.arg_ref(other)}) == {now}"
    add_check(builder, code, placement=placement)


def keep_placement(kernel: KernelHandle, tensors: Given) -> None:
    """Dynamo would reuse the graph for inputs that overlap otherwise, unless guards stop it."""
    for (name, first), (other, second) in itertools.combinations(tensors.items(), 2):
        if {name, other}.isdisjoint(kernel._written):
            continue
        for a, b in itertools.product(inputs_behind(first), inputs_behind(second)):
            if a != b:
                check = functools.partial(check_placement, other=b.make_guard(check_placement))
                install_guard(a.make_guard(check))


def check_sign(builder: GuardBuilder, guard: Guard) -> None:
    value = builder.get(guard)
    if type(value) is float and value == 0:
        code = f"copysign(1, {builder.arg_ref(guard)}) == {math.copysign(1, value)}"
        add_check(builder, code, copysign=math.copysign)


def fix_symbolic_zeros(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A symbol's zero has no sign, so the graph gets the number that the symbol stands for."""

    def fixed(value: Any, argument: Any) -> Any:
        is_zero = isinstance(value, torch.SymFloat) and float(value) == 0
        return value.node.hint if is_zero else argument

    if node := torch._dynamo.utils.get_current_node():
        key, positional, named, level = node.args
        node.args = (
            key,
            tuple(map(fixed, args, positional)),
            {name: fixed(kwargs[name], argument) for name, argument in named.items()},
            level,
        )


def keep_signs_of_zeros() -> None:
    """Dynamo's guards take -0.0 for 0.0, and a zero may come from any of the graph's floats."""
    for guard in list(TracingContext.get().guards_context.dynamo_guards):
        if guard.create_fn_name() in ("CONSTANT_MATCH", "EQUALS_MATCH"):
            install_guard(guard.originating_source.make_guard(check_sign))
    for traced in traced_inputs():
        if isinstance(traced.fake, torch.SymFloat):
            install_guard(traced.source.make_guard(check_sign))


def holds_float(tensor: torch.Tensor) -> bool:
    """What Dynamo makes of a NumPy float. The graph reads it at each launch."""
    facts = tensor.ndim, tensor.device.type, tensor.requires_grad, tensor.is_floating_point()
    return facts == (0, "cpu", False, True)


def take_numpy_scalars(kernel: KernelHandle, given: Given) -> None:
    """Dynamo makes tensors of them, and does not know their values."""
    for name in tensors_of(given).keys() - {p.name for p in kernel._parameters if p.is_tensor}:
        if name not in scalars_of(kernel) or not holds_float(given[name]):
            raise TypeError(
                f"parameter `{name}` takes a number, and torch.compile sees a tensor; "
                "give its `.item()`, taken outside the compiled function"
            )
        if not is_fake(given[name]):
            given[name] = given[name].item()


def call_in_graph(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return call_at_level(key, args, kwargs, forward_ad._current_level)


@torch.compiler.allow_in_graph
def call_at_level(key: str, args: tuple[Any, ...], kwargs: dict[str, Any], level: int) -> Any:
    """A graph enters a `dual_level` without telling Python, so the call would see no tangents."""
    outer = forward_ad._current_level
    if level <= outer:
        return call(BY_KEY[key], args, kwargs)
    forward_ad._current_level = level
    try:
        return call(BY_KEY[key], args, kwargs)
    finally:
        forward_ad._current_level = outer


def call(kernel: KernelHandle, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = kernel._native.by_name(tuple(args), dict(kwargs))
    take_numpy_scalars(kernel, given)
    keep_placement(kernel, tensors_of(given))
    floats = [value for value in given.values() if isinstance(value, float | torch.SymFloat)]
    if TracingContext.try_get() and 0 in map(float, floats):
        fix_symbolic_zeros(args, kwargs)
        keep_signs_of_zeros()
    if have_other_ranks(kernel, (), given):
        return call_merged(kernel, given, functools.partial(detour, kernel))
    return detour(kernel, given)
