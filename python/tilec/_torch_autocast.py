"""Under autocast, a call's inputs are converted to types that the kernel takes.

A kernel with a `matmul` gets autocast's own type, as `torch.matmul` does. Any other is left alone
if its arguments suit it, and otherwise gets f32, as `layer_norm` does.
"""

import torch

from ._arrays import TYPES
from ._errors import Error
from ._kernel import Given, KernelHandle
from ._torch_call import DTYPES, outline_and_symbols
from ._torch_op import constants_of

CONVERTED = ("f16", "bf16", "f32")
Types = dict[str, str]  # By parameter.

_plans: dict[tuple[object, ...], Types] = {}


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def plan(kernel: KernelHandle, outline: Given, types: Types, narrow: str) -> Types:
    """The inputs' types. If none will do, the call itself says what is wrong."""
    inputs = [name for name in types if types[name] in CONVERTED and name not in kernel._written]

    def taken(offer: str | None, for_products: bool = False) -> Types | None:
        offered = dict(outline)
        for name in inputs if offer else ():
            offered[name] = outline[name]._replace(dtype=name_of(DTYPES[str(offer)]))
        try:
            wanted = kernel._native.element_types(offered)
        except (Error, TypeError):
            return None
        fits = all(
            wanted[name] in CONVERTED if offer and name in inputs else wanted[name] == types[name]
            for name in types
        )
        if not fits or (for_products and not kernel._native.multiplies(offered, narrow)):
            return None
        return {name: wanted[name] for name in inputs}

    return taken(narrow, for_products=True) or taken(None) or taken("f32") or taken(narrow) or {}


def with_autocast(kernel: KernelHandle, tensors: Given, values: Given) -> Given:
    own = {name: tensors[name] for name in kernel._tensors if name in tensors}
    device = next((tensor.device.type for tensor in own.values()), "")
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device) or kernel._derivation:
        return tensors
    narrow = TYPES[name_of(torch.get_autocast_dtype(device))]
    types = {name: TYPES.get(name_of(tensor.dtype), "") for name, tensor in own.items()}
    constants = [repr(values.get(name)) for name in kernel._native.compile_time_parameters]
    key = kernel, narrow, *types.items(), *constants
    if key not in _plans:
        outline, _ = outline_and_symbols(kernel, constants_of(kernel, values) | tensors)
        if not (found := plan(kernel, outline, types, narrow)):
            return tensors
        _plans[key] = {name: type_ for name, type_ in found.items() if type_ != types[name]}
    return tensors | {name: tensors[name].to(DTYPES[type_]) for name, type_ in _plans[key].items()}
