"""JAX does not share its streams, so a call waits for its inputs and then for its kernel."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from ._arrays import CPU, Description, Shape, dtype_of, element_of
from ._errors import LaunchError

NAME = "JAX"
WAITS = True


def describe(array: jax.Array) -> Description:
    if isinstance(array, jax.core.Tracer):
        raise LaunchError("a kernel takes concrete JAX arrays: call it outside jit, grad and vmap")
    if len(array.devices()) != 1:
        raise LaunchError("a kernel runs on one device, but this JAX array is on several")
    (device,) = array.devices()
    if device.platform != "cpu" and "cuda" not in device.client.platform_version.lower():
        raise LaunchError(f"this JAX array is on {device}, neither the CPU nor an NVIDIA GPU")
    if not isinstance(array.dtype, jnp.dtype):  # A random key, for one.
        return None, 0, (), (), CPU, False
    array.block_until_ready()
    strides = [0] * array.ndim
    stride = array.dtype.itemsize
    for axis in reversed(array.format.layout.major_to_minor):
        strides[axis] = stride
        stride *= array.shape[axis]
    gpu = CPU if device.platform == "cpu" else device.local_hardware_id
    address = array.unsafe_buffer_pointer()
    return element_of(array.dtype), address, array.shape, tuple(strides), gpu, False


@functools.cache
def allocator(device: jax.Device) -> Callable[..., jax.Array]:
    """Only a compiled function's result is sure to share its memory with no other array."""
    place = jax.sharding.SingleDeviceSharding(device)
    return jax.jit(jnp.empty, static_argnums=(0, 1), out_shardings=place)


def empty(like: jax.Array, element: str, shape: Shape) -> jax.Array:
    dtype = dtype_of(element)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise LaunchError(f"JAX holds {element} only with its option jax_enable_x64")
    (device,) = like.devices()
    with jax.ensure_compile_time_eval():
        return allocator(device)(shape, dtype)


def stream(gpu: int) -> int:
    return 0
