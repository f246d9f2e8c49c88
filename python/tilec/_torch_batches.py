"""A call under `vmap`. A kernel may mix its rows, so each example is a call."""

from collections.abc import Sequence

import torch

from ._torch_call import Call, Run, Tensors, empty_results


def launch_together(call: Call, examples: Sequence[Tensors]) -> Sequence[Tensors] | None:
    """None if a tracer or a gradient must see each call, or if one writes what it is given."""
    if not set(call.names).isdisjoint(call.kernel._written):
        return None
    results = call.kernel._native.launch_each([call.given(example) for example in examples])
    if results is None:
        return None
    return [() if each is None else each if type(each) is tuple else (each,) for each in results]


def over_batch(
    run: Run, call: Call, tensors: Tensors, axes: Sequence[int | None], count: int
) -> tuple[torch.Tensor, ...]:
    """Each tensor has its examples along an axis, or is shared. The results have them first."""
    pairs = list(zip(tensors, axes, strict=True))
    if count == 0:
        example = [
            t if axis is None else t.new_empty(t.movedim(axis, 0).shape[1:]) for t, axis in pairs
        ]
        return tuple(each.new_empty((0, *each.shape)) for each in empty_results(call, example))
    columns = [[t] * count if axis is None else t.unbind(axis) for t, axis in pairs]
    examples = list(zip(*columns, strict=True))
    results = launch_together(call, examples) or [run(call, example) for example in examples]
    return tuple(torch.stack(each) for each in zip(*results, strict=True))
