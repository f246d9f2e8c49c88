"""The memory of JAX's arrays, for the tools, which launch by themselves and not through XLA."""

import math
from typing import NamedTuple

import jax

from ._arrays import TYPES, Description, Shape
from ._errors import LaunchError
from ._jax_call import gpu_of, held_dtype, name_of

NAME = "JAX"


class Buffer(NamedTuple):
    """A row-major array that is ready, and that nobody else holds."""

    array: jax.Array

    @property
    def dtype(self) -> object:
        return self.array.dtype


def buffer_of(array: jax.Array, name: str) -> Buffer:
    if isinstance(array, jax.core.Tracer):
        raise TypeError(f"parameter `{name}`: this needs the array itself, and JAX traces it")
    if len(array.devices()) != 1:
        raise LaunchError(f"a kernel runs on one device, but `{name}` is on several")
    return Buffer(jax.numpy.copy(array).block_until_ready())


def describe(buffer: Buffer) -> Description:
    array, shape = buffer.array, buffer.array.shape
    strides = tuple(array.itemsize * math.prod(shape[axis + 1 :]) for axis in range(array.ndim))
    (device,) = array.devices()
    element = TYPES.get(name_of(array.dtype))
    return element, array.unsafe_buffer_pointer(), shape, strides, gpu_of(device), True


def empty(like: Buffer, element: str, shape: Shape) -> Buffer:
    (device,) = like.array.devices()
    return Buffer(jax.numpy.zeros(shape, held_dtype(element), device=device).block_until_ready())
