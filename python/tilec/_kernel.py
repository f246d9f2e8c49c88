from collections.abc import Callable
from typing import Any, NamedTuple

from . import _native
from ._errors import LaunchError

Given = dict[str, Any]  # A call's arguments by name.

SAVED = "saved values"  # The parameter that a forward launch fills for its backward one.
FIXED_SUMS = "fixed"  # After an adjoint's lists: its sums must be the same at every launch.

# PyTorch's graphs can hold only plain values, so they name a kernel by its key.
BY_KEY: dict[str, "KernelHandle"] = {}


class Derivation(NamedTuple):
    """How a kernel is made from `source`. The lists are as in native/derivations.h."""

    source: "KernelHandle"
    kind: str
    tensors: list[str]
    allocated: list[str]
    kept: list[str]


class KernelHandle:
    """What the adapters of PyTorch and JAX need of a kernel, or of what is derived from one."""

    def __init__(
        self, name: str, key: str, native: _native.Kernel, derivation: Derivation | None = None
    ) -> None:
        self._name = name
        self._key = key
        self._native = native
        self._may_have_written_adjoint = native.may_have_written_adjoint
        self._adjoint_may_read_outputs = native.may_have_written_adjoint or native.is_pipeline
        self._parameters = native.parameters
        self._names = [p.name for p in self._parameters]
        self._tensors = [p.name for p in self._parameters if p.is_tensor]
        self._outputs = [p.name for p in self._parameters if p.permission == "out"]
        self._written = [p.name for p in self._parameters if p.permission != "read"]
        self._whole_names = list(dict.fromkeys(name.partition(".")[0] for name in self._names))
        self._structs = [name for name in self._whole_names if name not in self._names]
        self._leading = [  # The place, name and rank of each parameter that has `...`.
            (i, p.name, len(p.compile_time_axes))
            for i, p in enumerate(self._parameters)
            if p.leading
        ]
        self._derivation = derivation
        self._derivatives: dict[str, str] = {}  # The parameters that this adds, by whose they are.
        if derivation and derivation.kind != "forward":
            inherited = derivation.source._names
            owners = [name for name in inherited if name in derivation.tensors]
            added = [name for name in self._names[len(inherited) :] if name != SAVED]
            self._derivatives = dict(zip(owners, added, strict=True))
        BY_KEY.setdefault(key, self)

    def _outputs_for_adjoint(self, outline: Callable[[], Given]) -> list[str]:
        """Those that it needs as a call leaves them. Of the others it takes the type and shape."""
        if self._may_have_written_adjoint:
            return self._outputs
        return self._native.outputs_read_back(outline()) if self._adjoint_may_read_outputs else []

    def _relatives(self) -> list["KernelHandle"]:
        """Itself, and all that has been made of it, such as its adjoints."""
        return [other for key, other in list(BY_KEY.items()) if key.startswith(self._key)]


def derived(kernel: KernelHandle, kind: str, *lists: list[str]) -> KernelHandle:
    return kernel_for(f"{kernel._key}/{';'.join([kind, *map(' '.join, lists)])}")


def adjoint_of(kernel: KernelHandle, *lists: list[str]) -> KernelHandle:
    return derived(kernel, "grad", *lists)


def tangent_of(kernel: KernelHandle, *lists: list[str]) -> KernelHandle:
    return derived(kernel, "tangent", *lists)


def kernel_for(key: str) -> KernelHandle:
    """A derived kernel's key says how to make it, since a graph may come from another process."""
    if key in BY_KEY:
        return BY_KEY[key]
    if "/" not in key:
        raise LaunchError(f"this graph calls `{key.partition(':')[0]}`: load its source first")
    source_key, _, step = key.rpartition("/")
    source, (kind, *lists) = kernel_for(source_key), step.split(";")
    tensors, allocated, kept, *options = (names.split() for names in lists)
    native = source._native.derive(kind, tensors, allocated, kept, [FIXED_SUMS] in options)
    derivation = Derivation(source, kind, tensors, allocated, kept)
    return KernelHandle(f"{source._name}.{kind}", key, native, derivation)
