"""How a call's tensors share memory, which its copies and a compiler's graph would both forget."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import _native
from ._errors import LaunchError
from ._kernel import Given

# An element's bytes, then the address, the shape, and the strides in bytes. Any may be symbolic.
View = tuple[int, Any, Sequence[Any], Sequence[Any]]


class Sharing(NamedTuple):
    # Each parameter that is the very view of a written one, and that one. They are one tensor.
    twins: dict[str, str]
    # The tensors whose memory changes once the results are copied back.
    overwritten: Sequence[str]
    # Pairs of written tensors that must share no element. The launch checks that, since a tracer
    # would have to fix their sizes to find out.
    apart: Sequence[tuple[str, View, str, View]]


NO_SHARING = Sharing({}, (), ())


def view_of(tensor: torch.Tensor, is_plain: bool) -> View:
    """Only a plain tensor has an address. Those of one storage can do with their offsets."""
    size = tensor.element_size()
    address = tensor.data_ptr() if is_plain else tensor.storage_offset() * size
    return size, address, list(tensor.shape), [stride * size for stride in tensor.stride()]


def long_axes(view: View) -> list[tuple[Any, Any]]:
    return [(extent, stride) for extent, stride in zip(*view[2:], strict=True) if extent != 1]


def are_twins(a: torch.Tensor, b: torch.Tensor, is_plain: bool) -> bool:
    if a.dtype != b.dtype or a.ndim != b.ndim or a.numel() == 0:
        return False
    first, second = view_of(a, is_plain), view_of(b, is_plain)
    return bool(first[1:3] == second[1:3] and long_axes(first) == long_axes(second))


def meet(a: torch.Tensor, b: torch.Tensor) -> bool:
    return _native.share_elements(view_of(a, True), view_of(b, True))


def sharing_among(tensors: Given, written: list[str], is_plain: bool) -> Sharing:
    """`written` names those of the tensors that the kernel writes.

    Plain tensors may share memory and no storage, as two from one NumPy array do.
    """
    twins: dict[str, str] = {}
    overwritten, apart = list(written), []
    for name in written:
        tensor = tensors[name]
        for other, rival in tensors.items():
            if other == name or name in twins or other in twins:
                continue
            is_alias = torch._C._is_alias_of(tensor, rival)
            if other not in overwritten and (is_alias or (is_plain and meet(tensor, rival))):
                overwritten.append(other)
            may_be_twin = tensor.data_ptr() == rival.data_ptr() if is_plain else is_alias
            if may_be_twin and are_twins(tensor, rival, is_plain):
                twins[other] = name
            elif (is_plain or is_alias) and other in written[written.index(name) :]:
                apart.append((name, view_of(tensor, is_plain), other, view_of(rival, is_plain)))
    return Sharing(twins, overwritten, apart)


def refuse_overlapping_writes(sharing: Sharing) -> None:
    for first, first_view, second, second_view in sharing.apart:
        if _native.share_elements(first_view, second_view):
            raise LaunchError(f"`{first}` is written, and partly overlaps `{second}`")


def refuse_overlap_within(name: str, tensor: torch.Tensor) -> None:
    if not tensor.is_contiguous() and _native.overlaps_itself(view_of(tensor, True)):
        raise LaunchError(
            f"parameter `{name}`: it is written, and some of its elements share memory"
        )
