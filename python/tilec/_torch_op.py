"""The custom op `tilec::launch`, by which tracers, modes and tensor subclasses see a call.

One op serves every kernel and adjoint. It is the function of _torch_call.py, so it returns what it
allocates, and _torch_autograd.py gives it its gradient.

A compiler drops a function whose results are unused, so two ops with effects stand by what prints
or asserts: `tilec::keep` uses its results, and `tilec::observe` launches a kernel that has none.
`launch` itself must have no effects, or checkpointing could not run it again.
"""

import functools
import json
from typing import Any

import torch

from ._errors import LaunchError
from ._kernel import BY_KEY, Given, KernelHandle, kernel_for
from ._module import files_behind, kernel_from
from ._native import are_plain
from ._torch_call import Call, Tensors, compute, empty_results, has_reports, read_float, scalars_of
from ._torch_overlap import NO_SHARING, Sharing
from ._values import plain_value

LIBRARY = torch.library.Library("tilec", "DEF")


def constant(kernel: KernelHandle, name: str, value: Any) -> Any:
    """Only a run-time integer stays symbolic."""
    is_compile_time = name in kernel._native.compile_time_parameters
    if isinstance(value, torch.SymInt) and not is_compile_time:
        return value
    for symbolic, kind in (torch.SymInt, int), (torch.SymFloat, float), (torch.SymBool, bool):
        if isinstance(value, symbolic):
            value = kind(value)
    return plain_value(value, name, is_compile_time)


def encode(call: Call) -> tuple[str, list[torch.SymInt]]:
    """A graph holds the call as JSON, in which {"#": i} stands for its i-th symbolic integer.

    An exported one also holds the sources. Users store those, so the fields may only grow.
    """
    integers: list[torch.SymInt] = []

    def refer_to(integer: torch.SymInt) -> dict[str, int]:
        integers.append(integer)
        return {"#": len(integers) - 1}

    sharing = () if call.sharing is NO_SHARING else call.sharing
    fields: list[Any] = [call.kernel._key, call.names, call.values, sharing]
    if torch.compiler.is_exporting():
        fields.append(files_behind(call.kernel._key))
    return json.dumps(fields, default=refer_to), integers


def decode(text: str, integers: Any) -> Call:
    call = decode_text(text)
    if not integers:
        return call
    values = {name: filled(value, integers) for name, value in call.values.items()}
    if call.sharing.apart:
        call = call._replace(
            sharing=call.sharing._replace(apart=filled(call.sharing.apart, integers))
        )
    return call._replace(values=values)


def filled(value: Any, integers: Any) -> Any:
    if isinstance(value, list):
        return [filled(item, integers) for item in value]
    return integers[value["#"]] if isinstance(value, dict) else value


@functools.lru_cache(1024)
def decode_text(text: str) -> Call:
    key, names, values, sharing, *exported = json.loads(text)
    kernel = kernel_from(key, exported[0]) if exported and key not in BY_KEY else kernel_for(key)
    return Call(kernel, names, values, Sharing(*sharing) if sharing else NO_SHARING)


def run(text: str, tensors: Tensors, integers: list[int]) -> list[torch.Tensor]:
    call = decode(text, integers)
    arguments = list(tensors)
    for name in scalars_of(call.kernel):
        if name not in call.values:
            place = call.names.index(name)
            arguments[place] = read_float(tensors[place], name)
    return list(compute(call, arguments))


def run_fake(text: str, tensors: Tensors, integers: list[Any]) -> list[torch.Tensor]:
    return empty_results(decode(text, integers), tensors)


def define(name: str, schema: str, real: Any, fake: Any) -> Any:
    LIBRARY.define(name + schema, tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tilec::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.tilec, name).default


def observe(text: str, tensors: Tensors, integers: list[int]) -> None:
    run(text, tensors, integers)


def nothing(*arguments: Any) -> None:
    pass


ARGUMENTS = "(str call, Tensor[] tensors, SymInt[] integers)"
LAUNCH = define("launch", f"{ARGUMENTS} -> Tensor[]", run, run_fake)
OBSERVE = define("observe", f"{ARGUMENTS} -> ()", observe, nothing)
KEEP = define("keep", "(Tensor[] results) -> ()", nothing, nothing)
COPY = define("copy", "(Tensor source) -> Tensor", torch.clone, torch.empty_like)
torch.library.register_autograd(COPY, lambda ctx, gradient: gradient, lib=LIBRARY)
for op in OBSERVE, KEEP:
    torch.library._register_effectful_op(op, torch.library.EffectType.ORDERED)
    torch.fx.has_side_effect(op)


def constants_of(kernel: KernelHandle, values: Given) -> Given:
    return {name: constant(kernel, name, value) for name, value in values.items()}


def dispatch(call: Call, tensors: Tensors) -> list[torch.Tensor]:
    if all(name in scalars_of(call.kernel) for name in call.names):
        raise LaunchError(f"under torch.compile, `{call.kernel._name}` must be given a tensor")
    call = call._replace(values=constants_of(call.kernel, call.values))
    text, integers = encode(call)
    if not call.results():
        OBSERVE(text, list(tensors), integers)
        return []
    results = LAUNCH(text, list(tensors), integers)
    if has_reports(call, tensors):
        KEEP(results)
    return results


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """A compiler would take a `clone` from its source again, after that has been overwritten."""
    return tensor.clone() if are_plain([tensor]) else COPY(tensor)
