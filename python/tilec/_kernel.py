from typing import Any

from . import _native
from ._errors import LaunchError

Given = dict[str, Any]  # A call's arguments by name.

# PyTorch's graphs can hold only plain values, so they name a kernel by its key.
BY_KEY: dict[str, "KernelHandle"] = {}


class KernelHandle:
    """What the adapters of PyTorch and JAX need of a kernel, a pipeline or an adjoint."""

    def __init__(self, name: str, key: str, native: _native.Kernel) -> None:
        self._name = name
        self._key = key
        self._native = native
        self._is_derived = "/" in key
        self._adjoint_may_read_outputs = native.adjoint_may_read_outputs
        self._parameters = native.parameters
        self._names = [p.name for p in self._parameters]
        self._tensors = [p.name for p in self._parameters if p.is_tensor]
        self._outputs = [p.name for p in self._parameters if p.permission == "out"]
        self._whole_names = list(dict.fromkeys(name.partition(".")[0] for name in self._names))
        self._structs = [name for name in self._whole_names if name not in self._names]
        self._leading = [  # The place, name and rank of each parameter that has `...`.
            (i, p.name, len(p.compile_time_axes))
            for i, p in enumerate(self._parameters)
            if p.leading
        ]
        BY_KEY.setdefault(key, self)

    def _relatives(self) -> list["KernelHandle"]:
        """Itself, and all that has been made of it, such as its adjoints."""
        return [other for key, other in list(BY_KEY.items()) if key.startswith(self._key)]


def adjoint_of(kernel: KernelHandle, *form: list[str]) -> KernelHandle:
    """The lists are those of AdjointForm, in native/jit_kernel.h."""
    return kernel_for("/".join([kernel._key, *map(" ".join, form)]))


def kernel_for(key: str) -> KernelHandle:
    """An adjoint's key says how to make it, since a graph may come from another process's cache."""
    if key in BY_KEY:
        return BY_KEY[key]
    if "/" not in key:
        raise LaunchError(f"this graph calls `{key.partition(':')[0]}`: load its source first")
    forward, *form = key.split("/")
    kernel = kernel_for(forward)
    native = kernel._native.adjoint(*(names.split() for names in form))
    return KernelHandle(f"{kernel._name}.grad", key, native)
