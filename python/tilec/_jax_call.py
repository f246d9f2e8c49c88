"""The primitive that a call on JAX's arrays binds. It becomes a custom call (native/xla_call.h).

Outside `jit` it runs that call alone, on its arrays' device.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from . import _native
from ._arrays import CPU, Shape, dtype_of
from ._errors import LaunchError
from ._kernel import Given, KernelHandle
from ._outline import Outline

TARGET = "tilec_launch"
FIRST_SCALARS: dict[KernelHandle, str] = {}
Forms = tuple[tuple[str, Shape], ...]  # Element types and shapes.

for platform, handler in _native.xla_handlers().items():
    jax.ffi.register_ffi_target(TARGET, handler, platform=platform)


@functools.cache
def name_of(dtype: Any) -> str:
    """NumPy takes microseconds to find it."""
    return dtype.name


@dataclasses.dataclass(frozen=True, repr=False)
class Call:
    """All of a call but its arrays. Texts are compared, since 0.0 equals -0.0, and 1 equals 1.0."""

    kernel: KernelHandle
    names: tuple[str, ...]
    constants_text: str
    scalars_text: str
    values: Given = dataclasses.field(compare=False)

    def __repr__(self) -> str:
        return f"{self.kernel._key} {self.constants_text} {self.scalars_text}"

    def outline(self, arrays: Sequence[Any], gpu: int) -> Given:
        outlines = (Outline(name_of(array.dtype), array.shape, gpu) for array in arrays)
        return self.values | dict(zip(self.names, outlines, strict=True))

    def stage(self, arrays: Sequence[Any], gpu: int, label: str) -> _native.StagedCall:
        label += f" {[(name_of(array.dtype), array.shape) for array in arrays]}"
        return _native.stage_for_xla(self.kernel._native, self.outline(arrays, gpu), label)


def held_dtype(element: str) -> np.dtype[Any]:
    dtype = dtype_of(element)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise LaunchError(f"JAX holds {element} only with its option jax_enable_x64")
    return dtype


def results_of(staged: _native.StagedCall) -> Forms:
    """The last is never empty, so that there is always something to wait for."""
    outputs = [(element, tuple(shape)) for element, shape in staged.outputs]
    return *outputs, ("u8", (staged.workspace_bytes,)), ("u8", (max(staged.report_bytes, 1),))


def custom_call(site: str, results: Forms, has_side_effect: bool) -> Callable[..., Any]:
    forms = [jax.ShapeDtypeStruct(shape, held_dtype(element)) for element, shape in results]
    call = jax.ffi.ffi_call(TARGET, forms, has_side_effect=has_side_effect)
    return functools.partial(call, site=site)


def gpu_of(device: jax.Device) -> int:
    if device.platform == "cpu":
        return CPU
    if "cuda" not in device.client.platform_version.lower():
        raise LaunchError(f"this JAX array is on {device}, neither the CPU nor an NVIDIA GPU")
    return device.local_hardware_id


def device_of(call: Call, arrays: Sequence[jax.Array]) -> jax.Device:
    """As in JAX's own operations, an array that is not committed follows those that are."""
    committed: dict[jax.Device, str] = {}
    for name, array in zip(call.names, arrays, strict=True):
        if len(array.devices()) != 1:
            raise LaunchError(f"a kernel runs on one device, but `{name}` is on several")
        if array.committed:
            committed.setdefault(next(iter(array.devices())), name)
    if len(committed) > 1:
        (here, first), (there, second), *_ = committed.items()
        raise LaunchError(f"`{first}` is on {here}, but `{second}` is on {there}")
    return next(iter(committed or arrays[0].devices()))


@functools.lru_cache(4096)
def compiled(site: str, results: Forms, device: jax.Device) -> Callable[..., Any]:
    place = jax.device_put(False, device).sharding  # JAX 0.12 deprecates naming its class.
    return jax.jit(custom_call(site, results, False), out_shardings=place)


def run(*arrays: jax.Array, call: Call) -> list[jax.Array]:
    """Scalars that have changed are an operand, or XLA would compile a program for each value."""
    if jax.config.jax_disable_jit:
        with jax.disable_jit(False):
            return run(*arrays, call=call)
    # A transformation passes on the NumPy arrays and numbers that it was given.
    arrays = tuple(a if hasattr(a, "devices") else jax.numpy.asarray(a) for a in arrays)
    device = device_of(call, arrays)
    vary = FIRST_SCALARS.setdefault(call.kernel, call.scalars_text) != call.scalars_text
    label = f"{call.kernel._key} {call.constants_text}" if vary else repr(call)
    staged = call.stage(arrays, gpu_of(device), label)
    if vary:
        arrays += (jax.device_put(np.frombuffer(staged.scalars, np.uint8), device),)
    try:
        *outputs, _, report = compiled(staged.site, results_of(staged), device)(*arrays)
        if staged.has_reports or device.platform == "cpu":
            report.block_until_ready()
    except KeyboardInterrupt:
        _native.interrupt_xla()
        raise
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        _, is_ours, text = str(error).partition("FAILED_PRECONDITION: Tile: ")
        if is_ours:
            raise (
                KeyboardInterrupt if text == "KeyboardInterrupt" else LaunchError(text)
            ) from None
        raise
    return outputs


@functools.cache
def side_effects() -> Any:
    """Those of a custom call that must not be dropped."""
    return jax.make_jaxpr(custom_call("", (), True))().effects


def trace(*arrays: Any, call: Call) -> tuple[list[Any], Any]:
    outline = call.outline(arrays, gpu_of(jax.local_devices()[0]))
    symbols = call.values | {name: outline[name].shape for name in call.names}
    # Inside `shard_map`, results vary over the axes that the arguments do.
    whole = arrays[0].sharding.update(spec=jax.P())
    outputs = [
        arrays[0].update(shape, held_dtype(element), weak_type=False, sharding=whole)
        for _, element, shape in call.kernel._native.missing_outputs(outline, symbols)
    ]
    return outputs, side_effects() if call.kernel._native.has_reports(outline) else set()


def lower(platform: str, context: Any, *operands: Any, call: Call) -> Any:
    staged = call.stage(
        context.avals_in, gpu_of(jax.local_devices(backend=platform)[0]), repr(call)
    )
    if staged.has_reports and getattr(context.module_context.axis_context, "num_devices", 1) > 1:
        raise LaunchError(
            f"`{call.kernel._name}` prints or asserts, so its `jit` must run on one device"
        )
    whole = custom_call(staged.site, results_of(staged), staged.has_reports)
    return mlir.lower_fun(lambda *arrays: whole(*arrays)[:-2])(context, *operands)


launch = Primitive("tilec_launch")
launch.multiple_results = True
launch.def_impl(run)
launch.def_effectful_abstract_eval(trace)
for platform in "cpu", "cuda":
    mlir.register_lowering(launch, functools.partial(lower, platform), platform=platform)


def bind(kernel: KernelHandle, given: Given) -> list[Any]:
    """Its arrays are in the same state on a mesh, and its other values are plain."""
    values = {name: value for name, value in given.items() if name not in kernel._tensors}
    names = tuple(name for name in kernel._tensors if name in given)
    scalars = {p.name: values[p.name] for p in kernel._parameters if not p.is_tensor}
    constants = {name: value for name, value in values.items() if name not in scalars}
    call = Call(kernel, names, repr(constants), repr(scalars), values)
    return launch.bind(*map(given.get, names), call=call)
