"""A parameter [...M, N] takes an array with any axes before N. The kernel gets them as one.

The array's own library does the reshaping, so its tracers and its gradients see that too.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

from . import _native
from ._errors import LaunchError
from ._kernel import Given, KernelHandle


def have_other_ranks(kernel: KernelHandle, args: tuple[Any, ...], kwargs: Given) -> bool:
    for place, name, rank in kernel._leading:
        array = args[place] if place < len(args) else kwargs.get(name)
        if getattr(array, "ndim", rank) != rank:
            return True
    return False


def has_one_stride(array: Any, count: int) -> bool:
    """Whether reshaping its first `count` axes to one gives a view."""
    strides = array.stride() if hasattr(array, "stride") else getattr(array, "strides", ())
    axes = [(n, step) for n, step in zip(array.shape[:count], strides, strict=False) if n != 1]
    return all(outer == n * step for (_, outer), (n, step) in zip(axes, axes[1:], strict=False))


def memory_of(array: Any) -> Any:
    """As `share_elements` takes it. None for an array that has no address, such as a tracer."""
    if hasattr(array, "data_ptr"):
        from ._torch_overlap import view_of

        return view_of(array, True) if _native.are_plain([array]) else None
    if not hasattr(array, "strides"):
        return None
    address = array.ctypes.data if hasattr(array, "ctypes") else array.data.ptr
    return array.itemsize, address, list(array.shape), list(array.strides)


class Merged:
    """A call's arguments with their leading axes merged, and the way back for its results."""

    def __init__(self, kernel: KernelHandle, given: Given) -> None:
        self.given = dict(given)
        self._original = given
        self._kernel = kernel
        self._shapes: dict[str, tuple[str, Any]] = {}  # By size: a parameter, and its leading axes.
        self._copied: list[str] = []
        flat_by_identity: dict[tuple[int, int], Any] = {}
        for parameter in kernel._parameters:
            array = given.get(parameter.name)
            if not parameter.leading or array is None:
                continue
            rest = len(parameter.compile_time_axes) - 1
            leading = self._leading_shape(parameter.name, parameter.leading, array, rest)
            if (id(array), rest) not in flat_by_identity:
                flat_shape = (math.prod(leading), *array.shape[len(leading) :])
                flat_by_identity[id(array), rest] = array.reshape(flat_shape)
            self.given[parameter.name] = flat_by_identity[id(array), rest]
            if parameter.permission != "read" and not has_one_stride(array, len(leading)):
                self._copied.append(parameter.name)

    def _leading_shape(self, name: str, size: str, array: Any, rest: int) -> Any:
        if array.ndim < rest:
            raise LaunchError(f"parameter `{name}`: the rank is {array.ndim}, not {rest} or more")
        leading = tuple(array.shape[: array.ndim - rest])
        first, wanted = self._shapes.setdefault(size, (name, leading))
        if leading != wanted:
            raise LaunchError(
                f"parameter `{name}`: its leading axes are {list(leading)}, "
                f"but ...{size} is {list(wanted)}, from `{first}`"
            )
        return leading

    def refuse_shared_writes(self, calls: "list[Merged]") -> None:
        """The launch sees only a copy, which overlaps nothing. `calls` includes this one."""
        for name in self._copied:
            own = memory_of(self._original[name])
            if own is None:
                continue
            if _native.overlaps_itself(own):
                raise LaunchError(
                    f"parameter `{name}`: it is written, and some of its elements share memory"
                )
            written = [p.name for p in self._kernel._parameters if p.permission != "read"]
            for call, other in itertools.product(calls, written):
                if call.given.get(other) is self.given[name]:
                    continue
                theirs = memory_of(call._original.get(other))
                if theirs is not None and _native.share_elements(own, theirs):
                    raise LaunchError(f"`{name}` and `{other}` overlap, and both are written")

    def restore(self, results: Any) -> Any:
        for name in self._copied:
            self._original[name][...] = self.given[name].reshape(self._original[name].shape)
        outputs = [p for p in self._kernel._parameters if p.permission == "out"]
        restored = []
        for parameter, flat in zip(
            outputs, results if len(outputs) > 1 else [results], strict=False
        ):
            if parameter.name in self._original:
                restored.append(self._original[parameter.name])
            elif parameter.leading in self._shapes:
                restored.append(
                    flat.reshape((*self._shapes[parameter.leading][1], *flat.shape[1:]))
                )
            else:
                restored.append(flat)
        return tuple(restored) if len(restored) > 1 else restored[0] if restored else None


def call_merged(kernel: KernelHandle, given: Given, call: Callable[[Given], Any]) -> Any:
    merged = Merged(kernel, given)
    merged.refuse_shared_writes([merged])
    return merged.restore(call(merged.given))
