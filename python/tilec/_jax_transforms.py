"""JAX's transformations of a call.

A call's derivative is a second primitive, which is linear in the inputs' tangents. Run forwards it
is the kernel's tangent, and transposed it is the adjoint.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ._derivatives import (
    AdjointCall,
    Names,
    Operations,
    Point,
    adjoint_in,
    gradients_at,
    half_that_saves,
    tangents_at,
)
from ._jax_call import Call, bind, gpu_of, launch, trace
from ._kernel import SAVED, Given, adjoint_of

# Its operands are the call's arrays, the outputs if the adjoint may read them, the saved values if
# it `saves`, and the tangents of the inputs in `moving`. It gives those of the float outputs.
derivative = Primitive("tilec_derivative")
derivative.multiple_results = True


def is_float(array: Any) -> bool:
    return jax.numpy.issubdtype(array.dtype, jax.numpy.floating)


def results_at(point: Point) -> Given:
    outputs = bind(point.kernel, point.values | point.tensors)
    return dict(zip(point.kernel._outputs, outputs, strict=True))


OPERATIONS = Operations(
    results_at, jax.numpy.zeros_like, jax.numpy.ones_like, jax.lax.stop_gradient, is_float
)


def without_saved_values(call: Call) -> Call:
    """The pair for training has no derivatives of its own, but its kernel and the adjoint do."""
    step = call.kernel._derivation
    if not step or step.kind not in ("forward", "backward"):
        return call
    lists = step.tensors, step.allocated, step.kept
    kernel = step.source if step.kind == "forward" else adjoint_of(step.source, *lists)
    names = tuple(name for name in call.names if name != SAVED)
    return dataclasses.replace(call, kernel=kernel, names=names)


def saving_call(call: Call, arrays: Sequence[Any], moving: Names) -> Call | None:
    """Not for symbolic shapes, from which the size of the saved values does not follow."""
    if not all(isinstance(extent, int) for array in arrays for extent in array.shape):
        return None
    outline = call.outline(arrays, gpu_of(jax.local_devices()[0]))
    forward = half_that_saves(call.kernel, call.names, moving, lambda _: outline, True)
    return dataclasses.replace(call, kernel=forward) if forward else None


def differentiate(arrays: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> Any:
    moving = {
        name: tangent
        for name, array, tangent in zip(call.names, arrays, tangents, strict=True)
        if is_float(array) and not isinstance(tangent, ad.Zero)
    }
    saving = saving_call(call, arrays, tuple(moving))
    results = launch.bind(*arrays, call=saving or call)
    outputs, saved = results[: len(call.kernel._outputs)], results[len(call.kernel._outputs) :]
    moved = []
    if moving and any(map(is_float, outputs)):
        call = without_saved_values(call)
        arrays, kernel = arrays[: len(call.names)], call.kernel
        outline = functools.partial(call.outline, arrays, gpu_of(jax.local_devices()[0]))
        kept = outputs[: len(kernel._outputs)] if kernel._outputs_for_adjoint(outline) else []
        operands = *arrays, *kept, *saved, *moving.values()
        moved = derivative.bind(*operands, call=call, moving=tuple(moving), saves=bool(saved))
    return outputs, [
        moved.pop(0) if moved and is_float(y) else ad.Zero(jax.typeof(y).to_tangent_aval())
        for y in outputs
    ]


def output_types(call: Call, operands: Sequence[Any]) -> Given:
    types, _ = trace(*operands[: len(call.names)], call=call)
    return dict(zip(call.kernel._outputs, types, strict=True))


def trace_derivative(*operands: Any, call: Call, moving: Names, saves: bool) -> list[Any]:
    return list(filter(is_float, output_types(call, operands).values()))


def push_forward(*operands: Any, call: Call, moving: Names, saves: bool) -> list[Any]:
    types = output_types(call, list(map(jax.typeof, operands)))
    floats = [name for name in types if is_float(types[name])]
    point = Point(call.kernel, call.values, dict(zip(call.names, operands, strict=False)))
    tangents = dict(zip(moving, operands[-len(moving) :], strict=True))
    found = tangents_at(OPERATIONS, point, floats, tangents)
    return [found[name] for name in floats]


def differentiate_again(operands: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    moved = {i: each for i, each in enumerate(tangents) if not isinstance(each, ad.Zero)}

    def push(own: dict[int, Any]) -> list[Any]:
        return push_forward(*map(own.get, range(len(operands)), operands), **parameters)

    return jax.jvp(push, ({i: operands[i] for i in moved},), (moved,))


def pull_back(
    gradients: Sequence[Any], *operands: Any, call: Call, moving: Names, saves: bool
) -> list[Any]:
    kernel, values = call.kernel, operands[: -len(moving)]
    types = output_types(call, list(map(jax.typeof, values)))
    floats = [name for name in types if is_float(types[name])]
    known = {
        name: gradient
        for name, gradient in zip(floats, gradients, strict=True)
        if not isinstance(gradient, ad.Zero)
    }
    if not known:
        return [None] * len(operands)
    arrays = dict(zip(call.names, values, strict=False))
    if step := adjoint_in(kernel):
        adjoint = AdjointCall(OPERATIONS, Point(kernel, call.values, arrays), step)
        found = adjoint.gradients(moving, known)
    else:
        arrays.update(zip(types, values[len(call.names) : len(values) - saves], strict=False))
        if saves and len(known) == len(floats):  # They were saved for all of the gradients.
            arrays[SAVED] = values[-1]
        for name in types.keys() - arrays:  # A derived adjoint takes only their types and shapes.
            arrays[name] = known[name] if name in known else ad.zeros_like_aval(types[name])
        point = Point(kernel, call.values, arrays)
        found = gradients_at(OPERATIONS, point, call.names, moving, known)
    return [None] * len(values) + list(map(found.get, moving))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def in_turn(primitive: Primitive, parameters: Any, axes: Any, arrays: Sequence[Any]) -> list[Any]:
    """A kernel may mix its rows, so a batch is one launch for each member."""

    def member(own: dict[int, Any]) -> list[Any]:
        return primitive.bind(*map(own.get, range(len(arrays)), arrays), **dict(parameters))

    batched = {i: axis for i, axis in enumerate(axes) if axis is not None}
    return jax.lax.map(member, {i: jax.numpy.moveaxis(arrays[i], batched[i], 0) for i in batched})


def batch(primitive: Primitive, arrays: Sequence[Any], axes: Any, **parameters: Any) -> Any:
    outputs = in_turn(primitive, tuple(parameters.items()), tuple(axes), list(arrays))
    return outputs, [0] * len(outputs)


def alike_on_mesh(arrays: Given) -> Given:
    """Gathers what is sharded in its type, and lets all vary over the same axes of a `shard_map`.

    JAX transposes both steps, so a gradient is sharded and summed as its input needs.
    """
    types = {name: jax.typeof(array) for name, array in arrays.items()}
    varying = set().union(*(type_.manual_axis_type.varying for type_ in types.values()))
    alike = {}
    for name, array in arrays.items():
        if any(types[name].sharding.spec):
            array = jax.sharding.reshard(array, types[name].sharding.update(spec=jax.P()))
        missing = varying - types[name].manual_axis_type.varying
        alike[name] = jax.lax.pcast(array, tuple(missing), to="varying")
    return alike


derivative.def_impl(push_forward)
derivative.def_abstract_eval(trace_derivative)
mlir.register_lowering(derivative, mlir.lower_fun(push_forward))
ad.primitive_jvps[launch] = differentiate
ad.primitive_jvps[derivative] = differentiate_again
ad.primitive_transposes[derivative] = pull_back
for each in launch, derivative:
    batching.primitive_batchers[each] = functools.partial(batch, each)
