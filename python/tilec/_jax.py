"""JAX's arrays. Every call takes a detour, on which it is a primitive that JAX can transform."""

from typing import Any

import jax

from ._arrays import TYPES
from ._errors import LaunchError
from ._jax_buffer import buffer_of  # noqa: F401 - The tools call it.
from ._jax_call import bind, name_of
from ._jax_transforms import alike_on_mesh
from ._kernel import Given, KernelHandle
from ._values import plain_value

NAME = "JAX"

copy = jax.numpy.copy


def check_array(name: str, permission: str, array: jax.Array) -> None:
    if permission != "read":
        raise LaunchError(f"parameter `{name}`: it is written, but this JAX array is read-only")
    if name_of(array.dtype) not in TYPES:
        raise LaunchError(f"parameter `{name}`: Tile has no element type for {array.dtype}")


def plain(kernel: KernelHandle, name: str, value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"parameter `{name}` takes a number, and JAX traces it; "
            "make it a static argument, or a tensor with no axes"
        )
    return plain_value(value, name, name in kernel._native.compile_time_parameters)


def detour(kernel: KernelHandle, given: Given) -> Any:
    arrays = {}
    for parameter in kernel._parameters:
        if parameter.is_tensor and parameter.name in given:
            arrays[parameter.name] = given.pop(parameter.name)
            check_array(parameter.name, parameter.permission, arrays[parameter.name])
    if any(isinstance(array, jax.core.Tracer) for array in arrays.values()):
        arrays = alike_on_mesh(arrays)
    values = {name: plain(kernel, name, value) for name, value in given.items()}
    outputs = bind(kernel, values | arrays)
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None
