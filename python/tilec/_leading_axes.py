"""A parameter [...M, N] takes an array with any axes before N. The kernel gets them as one.

The array's own library does the reshaping, so its tracers and its gradients see that too.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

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


def byte_range(memory: Any) -> tuple[int, int]:
    size, address, shape, strides = memory
    steps = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    below = sum(step for step in steps if step < 0)
    return address + below, address + sum(steps) - below + size


class Write(NamedTuple):
    """An array that was given to be written, and what the kernel gets in its place."""

    begin: int
    end: int
    memory: Any
    name: str
    merged: Any
    is_copied: bool


class Merged:
    """A call's arguments with their leading axes merged, and the way back for its results."""

    def __init__(self, kernel: KernelHandle, given: Given) -> None:
        self.given = dict(given)
        self._original = given
        self._kernel = kernel
        self._shapes: dict[str, tuple[str, Any]] = {}  # By size: a parameter, and its leading axes.
        self.copied: list[str] = []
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
                self.copied.append(parameter.name)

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

    def writes(self) -> list[Write]:
        return [
            Write(*byte_range(memory), memory, name, self.given[name], name in self.copied)
            for name in self._kernel._written
            if (memory := memory_of(self._original.get(name))) is not None
        ]

    def restore(self, results: Any) -> Any:
        for name in self.copied:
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


def refuse_shared_writes(calls: list[Merged]) -> None:
    """The launch sees only a copy, which overlaps nothing."""
    if not any(call.copied for call in calls):
        return
    writes = [write for call in calls for write in call.writes()]
    rivals: list[Write] = []  # In order of address, those whose ranges are still open.
    for write in sorted(writes, key=lambda each: each.begin):
        if write.is_copied and _native.overlaps_itself(write.memory):
            raise LaunchError(
                f"parameter `{write.name}`: it is written, and some of its elements share memory"
            )
        rivals = [rival for rival in rivals if rival.end > write.begin]
        for rival in rivals:
            is_hidden = (write.is_copied or rival.is_copied) and write.merged is not rival.merged
            if is_hidden and _native.share_elements(rival.memory, write.memory):
                raise LaunchError(
                    f"`{rival.name}` and `{write.name}` overlap, and both are written"
                )
        rivals.append(write)


def call_merged(kernel: KernelHandle, given: Given, call: Callable[[Given], Any]) -> Any:
    merged = Merged(kernel, given)
    refuse_shared_writes([merged])
    return merged.restore(call(merged.given))
