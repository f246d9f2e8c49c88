"""`Kernel.each`: what a call for each position of some lists would do, in one launch."""

import sys
from collections.abc import Callable
from typing import Any

from ._errors import LaunchError
from ._kernel import Given, KernelHandle
from ._leading_axes import Merged, have_other_ranks, refuse_shared_writes
from ._structs import by_whole_name


def calls_of(kernel: KernelHandle, args: tuple[Any, ...], kwargs: Given) -> list[Given]:
    given = by_whole_name(kernel, args, kwargs)
    lists = {
        name: value
        for name, value in given.items()
        if (name in kernel._tensors and isinstance(value, list | tuple))
        or (name in kernel._structs and isinstance(value, list))
    }
    if not lists:
        raise TypeError(f"`{kernel._name}.each` takes a list of arrays for at least one tensor")
    first = next(iter(lists))
    for name, arrays in lists.items():
        if len(arrays) != len(lists[first]):
            raise LaunchError(
                f"`{first}` has {len(lists[first])} arrays, but `{name}` has {len(arrays)}"
            )
    return [
        {**given, **{name: arrays[i] for name, arrays in lists.items()}}
        for i in range(len(lists[first]))
    ]


def launch_together(kernel: KernelHandle, calls: list[Given]) -> list[Any] | None:
    """None if a tracer or a gradient must see each call."""
    compiler = sys.modules.get("torch.compiler")
    if kernel._structs or (compiler is not None and compiler.is_dynamo_compiling()):
        return None
    if not any(have_other_ranks(kernel, (), call) for call in calls):
        return kernel._native.launch_each(calls)
    merged = [Merged(kernel, kernel._native.by_name((), call)) for call in calls]
    refuse_shared_writes(merged)
    results = kernel._native.launch_each([call.given for call in merged])
    return results and [call.restore(result) for call, result in zip(merged, results, strict=True)]


def call_each(
    kernel: KernelHandle, call: Callable[..., Any], args: tuple[Any, ...], kwargs: Given
) -> Any:
    calls = calls_of(kernel, args, kwargs)
    results = launch_together(kernel, calls)
    if results is None:
        results = [call(**given) for given in calls]
    count = len({name.partition(".")[0] for name in kernel._outputs})
    if count > 1:
        return tuple([result[i] for result in results] for i in range(count))
    return results if kernel._outputs else None
