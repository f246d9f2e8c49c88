"""What Dynamo sees of a call. It is apart because importing Dynamo takes seconds."""

import functools
import itertools
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, _get_closure_vars, install_guard
from torch._guards import Guard, Source, TracingContext
from torch._subclasses.fake_tensor import is_fake

from ._kernel import BY_KEY, Kernel
from ._torch_autograd import call
from ._torch_op import Given, holds_float, scalars_of, tensors_of, written_by


def inputs_behind(view: torch.Tensor) -> list[Source]:
    """Only Dynamo's own trace knows any."""
    context: Any = TracingContext.try_get()
    symbols = context and context.fake_mode and context.fake_mode.shape_env
    return [
        traced.source
        for traced in (symbols and symbols.tracked_fakes) or ()
        if isinstance(traced.fake, torch.Tensor) and torch._C._is_alias_of(traced.fake, view)
    ]


def check_apart(builder: GuardBuilder, guard: Guard, other: Source) -> None:
    code = [f"not is_alias_of({builder.arg_ref(guard)}, {builder.arg_ref(other.name)})"]
    names = {**_get_closure_vars(), "is_alias_of": torch._C._is_alias_of}
    builder.add_python_lambda_leaf_guard_to_root(code, code, names)


def keep_apart(kernel: Kernel, tensors: Given) -> None:
    """Dynamo would reuse the graph for inputs that overlap. These guards make it trace again."""
    for (name, first), (other, second) in itertools.combinations(tensors.items(), 2):
        if {name, other}.isdisjoint(written_by(kernel)) or torch._C._is_alias_of(first, second):
            continue
        for a, b in itertools.product(inputs_behind(first), inputs_behind(second)):
            install_guard(a.make_guard(functools.partial(check_apart, other=b)))


def take_numpy_scalars(kernel: Kernel, given: Given) -> None:
    """Dynamo makes tensors of them, and does not know their values."""
    for name in tensors_of(given).keys() - {p.name for p in kernel._parameters if p.is_tensor}:
        if name not in scalars_of(kernel) or not holds_float(given[name]):
            raise TypeError(
                f"parameter `{name}` takes a number, and torch.compile sees a tensor; "
                "give its `.item()`, taken outside the compiled function"
            )
        if not is_fake(given[name]):
            given[name] = given[name].item()


@torch.compiler.allow_in_graph
def call_in_graph(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kernel = BY_KEY[key]
    given = kernel._native.by_name(tuple(args), dict(kwargs))
    take_numpy_scalars(kernel, given)
    keep_apart(kernel, tensors_of(given))
    return call(kernel, given)
